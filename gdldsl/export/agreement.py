"""Compares an exported model's results with those of the model that was trained."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.diagnostics import Code, Refusal
from gdldsl.export.formats import Runner
from gdldsl.export.traceable import results
from gdldsl.export.trials import Trial
from gdldsl.training.scaling.offsets import keep_float64

# A result may be off by this share of its size, and by so many times the model's own rounding.
TOLERANCE = 1e-4
ROUNDINGS = 10

Outputs = dict[str, Tensor]


def _unmasked(values: Tensor) -> Tensor:
    """In float64, with -1 for the lowest logit of each dtype, which a mask gives."""
    return values.double().masked_fill(values == torch.finfo(values.dtype).min, -1)


def _largest(values: Tensor) -> float:
    return float(values.abs().max()) if values.numel() else 0.0


@torch.no_grad()
def eager_results(
    blueprint: Blueprint, model: nn.Module, trials: Sequence[Trial], dtype: torch.dtype
) -> list[Outputs]:
    model = copy.deepcopy(model).eval().to(dtype)
    keep_float64(model)

    def cast(value: object) -> object:
        if isinstance(value, Tensor) and value.dtype == torch.float32:
            return value.to(dtype)
        return value

    given = ({name: cast(value) for name, value in trial.arguments.items()} for trial in trials)
    return [results(blueprint, model, arguments) for arguments in given]


def deviations(found: Sequence[Outputs], exact: Sequence[Outputs]) -> list[dict[str, float]]:
    """For each trial and output, the largest difference as a share of the largest value.

    The values of the first trial count too, since an awkward one may give nothing but rounding.
    """

    def share(name: str, values: Tensor, expected: Tensor) -> float:
        size = max(_largest(_unmasked(each)) for each in (expected, exact[0][name]))
        return _largest(_unmasked(values) - _unmasked(expected)) / (size or 1.0)

    return [
        {name: share(name, own[name], values) for name, values in expected.items()}
        for own, expected in zip(found, exact, strict=True)
    ]


def check_agreement(
    blueprint: Blueprint, model: nn.Module, run: Runner, trials: Sequence[Trial]
) -> float:
    """The largest deviation of `run` from `model`. Raises Refusal if that is more than rounding."""
    rounded, exact = (
        eager_results(blueprint, model, trials, dtype) for dtype in (torch.float32, torch.float64)
    )

    def refusal(name: str, fault: str, trial: Trial) -> Refusal:
        message = f"the exported `{name}` {fault}, on {trial.name}"
        return Refusal(Code.EXPORT, message, "try the other format", about=name)

    found = []
    for trial, expected in zip(trials, rounded, strict=True):
        found.append(run(trial.arguments))
        for name, values in expected.items():
            if (shape := list(found[-1][name].shape)) != list(values.shape):
                raise refusal(name, f"has the shape {shape}, not {list(values.shape)}", trial)
            if not values.isfinite().all():
                message = f"the model's own `{name}` is not finite on {trial.name}"
                raise Refusal(Code.EXPORT, message, "check it with `gdlc check --weights`", name)
    errors = deviations(found, rounded)
    for trial, own, noise in zip(trials, errors, deviations(rounded, exact), strict=True):
        for name, error in own.items():
            if not error <= TOLERANCE + ROUNDINGS * noise[name]:
                raise refusal(name, f"is off by {error:.1e} of its size", trial)
    return max(error for own in errors for error in own.values())
