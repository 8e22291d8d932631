"""Builds the module under test and gives it weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from gdldsl.diagnostics import Code, Span, error, listing

Build = Callable[..., nn.Module]
BIAS_SPREAD = 0.3


class StandIn(nn.Sequential):
    """Takes the place of an `external` block. It is nonlinear and respects no symmetry."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__(nn.Linear(features, 16), nn.Tanh(), nn.Linear(16, width))


def instantiate(build: Build) -> nn.Module:
    """Calls `build`, with a stand-in for each `external` block that a generated class takes."""
    features: Mapping[str, int] = getattr(build, "external_features", {})
    widths: Mapping[str, int] = getattr(build, "external_widths", {})
    return build(**{block: StandIn(size, widths[block]) for block, size in features.items()})


def load(module: nn.Module, weights: Mapping[str, Tensor], where: Span) -> None:
    """Loads saved weights, except those of `external` blocks, whose stand-ins keep their own."""
    named = module.named_modules(remove_duplicate=False)
    blocks = tuple(f"{name}." for name, child in named if isinstance(child, StandIn))
    given = {key: value for key, value in weights.items() if not key.startswith(blocks)}
    # Fitted scalings take their shapes from what they load. Any misfit is named below.
    with suppress(RuntimeError):
        module.load_state_dict(given, strict=False)
    own = module.state_dict()
    given |= {key: value for key, value in own.items() if key.startswith(blocks)}
    faults = {
        "lack": [key for key in own if key not in given],
        "have the unknown": [key for key in given if key not in own],
        "have another shape for": [k for k in own if k in given and own[k].shape != given[k].shape],
    }
    for fault, keys in faults.items():
        if keys:
            message = f"the weights do not fit the model: they {fault} {listing(keys)}"
            remedy = "use weights that were saved from this model, with the same `--set` values"
            raise error(Code.ARGUMENT, message, where, remedy)
    module.load_state_dict(given)


def move_origins_to_zero(module: nn.Module) -> None:
    """Inputs are drawn near 0, which a model of Unix times could not tell apart."""
    for scaling in (each for each in module.modules() if hasattr(each, "orbits")):
        if "remainder" in (buffers := dict(scaling.named_buffers())):
            buffers["shift"].zero_()
            buffers["remainder"].zero_()


class Redraw:
    """Draws all parameters anew, since zero biases and unit gains hide faults.

    Dense and convolution weights get the variance `gain^2 / fan_in`. The fan-in of a shared weight
    cannot be read off its shape, so other parameters keep the spread of their initialization.
    """

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        # Among weights that learn, a frozen one is a constant such as a stencil.
        learns = any(parameter.requires_grad for parameter in module.parameters())
        self.laws = [
            (parameter, *_law(owner, parameter.detach()))
            for owner in module.modules()
            for parameter in owner.parameters(recurse=False)
            if parameter.numel() and (parameter.is_floating_point() or parameter.is_complex())
            if parameter.requires_grad or not learns
        ]

    @torch.no_grad()
    def __call__(self, gain: float) -> None:
        self.module.train()  # some layers freeze their weights on entering evaluation mode
        for parameter, centre, spread in self.laws:
            # Uniform numbers are several times cheaper to draw than normal ones in float64.
            reach = gain * spread * 3**0.5
            _draw(parameter, centre - reach, centre + reach)
        for name, buffer in self.module.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                _draw(buffer, 0.5, 1.5)


def _draw(values: Tensor, low: float, high: float) -> None:
    """On the CPU, so that a seed means the same on every device."""
    values.copy_(values.cpu().uniform_(low, high))


def _law(owner: nn.Module, values: Tensor) -> tuple[float, float]:
    """The mean and the standard deviation to draw a parameter with."""
    values = values.real.nan_to_num()
    if values.ndim > 1 and isinstance(owner, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return 0.0, values[0].numel() ** -0.5
    if values.min() == values.max():
        return float(values.min()), values.shape[-1] ** -0.5 if values.ndim > 1 else BIAS_SPREAD
    return 0.0, max(float(values.square().mean().sqrt()), BIAS_SPREAD * values.numel() ** -0.5)


@contextmanager
def kept(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Puts their values back afterwards."""
    saved = [(t, t.detach().clone()) for t in tensors if t.layout == torch.strided]
    try:
        yield
    finally:
        for tensor, values in saved:
            if not torch.equal(tensor, values):  # a constant may be a view that takes no writes
                tensor.detach().copy_(values)
