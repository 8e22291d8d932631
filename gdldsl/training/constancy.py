"""Finds outputs that are the same for all training samples, whatever the weights.

Such an output may be zero but for rounding, so no fixed threshold tells it from a small one. The
rounding is measured instead, by a second model whose weights differ in their last bits.
"""

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import External
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.feed import EVALUATED_ELEMENTS, Batch, Feed

FEW_SAMPLES = 8
DRAWS = 8  # a narrow ReLU network can be dead by chance
MARGIN = 30  # a change must be this many times the rounding
ZERO_SPREAD = 0.1  # of weights that start at 0
JITTER = 0.01
LOWEST_LOG = -1e4  # stands for the log probability of a masked class


@torch.no_grad()
def check_outputs_vary(model: nn.Module, feed: Feed) -> list[str]:
    """Refuses a constant output. Returns notes on those that are constant for a good reason.

    An ordinary model costs two passes of a few samples. It and the random state stay as they are.
    """

    def few() -> Iterator[Batch]:
        return map(feed.batch, feed.passes(feed.samples[:FEW_SAMPLES], EVALUATED_ELEMENTS))

    blueprint, outputs = feed.dataset.blueprint, feed.dataset.outputs
    constant = _Probe(model, 0, feed.device, feed.dtype).constant(outputs, few())
    if not constant or _are_copies(feed):
        return []
    # Float64 shows a faint signal, but a user's block need not take it.
    has_blocks = any(isinstance(stage.operation, External) for stage in blueprint.stages)
    dtype = feed.dtype if has_blocks else torch.float64
    device = torch.device("cpu") if feed.device.type == "mps" else feed.device
    for seed in range(DRAWS):
        probe = _Probe(model, seed, device, dtype)
        if not (constant := probe.constant(constant, few())):
            return []
    if not (constant := probe.constant(constant, feed.in_order())):
        return []

    # A baseline on graphs that messages cannot tell apart is worth its score. And where other
    # outputs learn, one that vanishes on this data does no harm, as forces in perfect crystals.
    disturbed: Iterable[Batch] = (_with_fewer_edges(batch, blueprint) for batch in few())
    if len(constant) < len(outputs):
        disturbed = chain(disturbed, (_jittered(batch, blueprint) for batch in few()))
    if refused := probe.constant(constant, chain(few(), disturbed)):
        raise error(
            Code.TRAINING,
            f"the model's `{refused[0].name}` is the same for all training samples, whatever its "
            "weights, so it cannot be learned",
            Span(feed.dataset.path),
            "look for a symmetry that forces it to be constant or makes the samples alike, and "
            "for a locality that finds no neighbours; `gdlc check SPEC` audits the model",
        )
    return [
        f"the model's `{output.name}` is the same for all training samples, whatever its weights, "
        "so it can learn only their mean"
        for output in constant
    ]


class _Probe:
    """Two copies of a model, with drawn weights that are equal up to rounding."""

    def __init__(
        self, model: nn.Module, seed: int, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.device, self.dtype, self.eps = device, dtype, torch.finfo(dtype).eps
        self.models = [deepcopy(model).to(device).to(dtype).eval() for _ in range(2)]
        random = torch.Generator().manual_seed(seed)
        for weight, twin in zip(*(each.parameters() for each in self.models), strict=True):
            if weight.requires_grad:
                spread = float(weight.abs().square().mean().sqrt()) or ZERO_SPREAD
                noise = torch.randn(weight.shape, generator=random).to(weight)
                weight.add_(noise, alpha=spread).mul_(0.5**0.5)
                twin.copy_(weight * (1 + 4 * self.eps * noise))

    def constant(self, outputs: Collection[Field], batches: Iterable[Batch]) -> list[Field]:
        """Those of `outputs` that have several rows in `batches`, all equal."""
        left = {output.name: output for output in outputs}
        firsts: dict[str, Tensor] = {}
        rounding, rows = dict.fromkeys(left, 0.0), dict.fromkeys(left, 0)
        for batch in batches:
            results = [self._moved(batch).results(model) for model in self.models]
            for name, output in list(left.items()):
                values, twins = (_comparable(output, each[name]) for each in results)
                if not values.numel():
                    continue
                rows[name] += len(values)
                first = firsts.setdefault(name, values[0])
                noise = (values - twins).abs().max() + self.eps * values.abs().max()
                rounding[name] = max(rounding[name], float(noise))
                limit = MARGIN * rounding[name]
                if first.shape != values.shape[1:] or not (values - first).abs().max() <= limit:
                    del left[name]
            if not left:
                break
        return [output for name, output in left.items() if rows[name] > 1]

    def _moved(self, batch: Batch) -> Batch:
        arguments = dict(batch.arguments)
        for name, value in batch.arguments.items():
            if isinstance(value, Tensor):
                is_narrow = value.dtype == torch.float32
                arguments[name] = value.to(self.device).to(self.dtype if is_narrow else value.dtype)
        return replace(batch, arguments=arguments, ends={}, graphs={})


def _comparable(output: Field, values: Tensor) -> Tensor:
    """Logits mean the same if all move together."""
    if not output.classes:
        return values
    return values.log_softmax(output.class_axis).clamp(min=LOWEST_LOG)


def _tensors(batch: Batch) -> dict[str, Tensor]:
    return {name: value for name, value in batch.arguments.items() if isinstance(value, Tensor)}


def _are_copies(feed: Feed) -> bool:
    """Whether the few samples are all one input, and so show nothing about the model."""
    samples = feed.samples[:FEW_SAMPLES, None]
    first, *others = (_tensors(feed.batch(sample)).values() for sample in samples)
    return bool(others) and all(all(map(torch.equal, first, other)) for other in others)


def _with_fewer_edges(batch: Batch, blueprint: Blueprint) -> Batch:
    """Without a third of the edges. An edge and its reverse go together."""
    tensors = _tensors(batch)
    for name in blueprint.edges:
        kept = tensors[name].sum(0) % 3 > 0
        tensors[name] = tensors[name][:, kept]
        tensors |= {f.name: tensors[f.name][kept] for f in blueprint.inputs if f.site.rows == name}
    return replace(batch, arguments=batch.arguments | tensors)


def _jittered(batch: Batch, blueprint: Blueprint) -> Batch:
    """With a little noise on all real inputs but those of a Laplacian, which has its demands."""
    tensors, random = _tensors(batch), torch.Generator().manual_seed(0)
    fixed = {name for spectrum in blueprint.spectra for name in spectrum.inputs}
    for name, values in tensors.items():
        if values.is_floating_point() and values.numel() and name not in fixed:
            size = JITTER * (float(values.std(correction=0)) or 1.0)
            tensors[name] = values + size * torch.randn(values.shape, generator=random).to(values)
    return replace(batch, arguments=batch.arguments | tensors)
