"""Finds outputs that are the same for all training samples, whatever the weights.

Such an output may be zero but for rounding, so no fixed threshold tells it from a small one. The
rounding is measured instead, by a second model whose weights differ in their last bits. A change
that is well below float32's rounding counts as none.
"""

from collections.abc import Collection, Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import External
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed

FEW_SAMPLES = 8
DRAWS = 8  # a narrow ReLU network can be dead by chance
CLEAR, FAINT = 100, 0.2  # the sizes of a change, in float32's rounding
LAST_BITS = 8  # in epsilons: what adding a large shift rounds away, which says nothing of the rest
ZERO_SPREAD = 0.1  # of weights that start at 0
JITTER = 0.01
LOWEST_LOG = -1e4  # stands for the log probability of a masked class


@torch.no_grad()
def check_outputs_vary(model: nn.Module, feed: Feed) -> list[str]:
    """Refuses a constant output. Returns notes on those that are constant for a good reason.

    An ordinary model costs two passes of two samples. It and the random state stay as they are.
    """

    def first(count: int) -> Iterator[DeviceBatch]:
        return map(feed.batch, feed.passes(feed.samples[:count], EVALUATED_ELEMENTS))

    def plain(seed: int) -> _Probe:
        return _Probe(model, seed, feed.device, feed.dtype, CLEAR)

    blueprint, outputs = feed.dataset.blueprint, feed.dataset.outputs
    constant = plain(0).constant(outputs, first(2))
    if not constant or _are_copies(feed):
        return []
    # Float64 shows a faint signal, but a user's block need not take it.
    if any(isinstance(stage.operation, External) for stage in blueprint.stages):
        fine = plain(0)
    else:
        device = torch.device("cpu") if feed.device.type == "mps" else feed.device
        fine = _Probe(model, 0, device, torch.float64, FAINT)
    constant = fine.constant(constant, first(FEW_SAMPLES))
    for seed in range(1, DRAWS):
        constant = constant and plain(seed).constant(constant, first(FEW_SAMPLES))
    if not (constant := constant and plain(0).constant(constant, feed.in_order())):
        return []

    # A baseline on graphs that messages cannot tell apart is worth its score. And where other
    # outputs learn, one that vanishes on this data does no harm, as forces in perfect crystals.
    disturbed: Iterable[DeviceBatch] = (_with_fewer_edges(b, blueprint) for b in first(FEW_SAMPLES))
    if len(constant) < len(outputs):
        disturbed = chain(disturbed, (_jittered(b, blueprint) for b in first(FEW_SAMPLES)))
    refused = fine.constant(constant, chain(first(FEW_SAMPLES), disturbed))
    # No move gives the only atom of a cell a force, though the energy heeds where its images are.
    (one,) = first(1)
    rigid = {o.name for o in fine.constant(outputs, [one, _jittered(one, blueprint)])}
    slopes = {each.name for each in derived_outputs(blueprint) if each.of not in rigid}
    if refused := [output for output in refused if output.name not in slopes]:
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
    """Two copies of a model, with drawn weights that are equal up to rounding.

    A change counts from `margin` times the rounding that float32 would have.
    """

    def __init__(
        self, model: nn.Module, seed: int, device: torch.device, dtype: torch.dtype, margin: float
    ) -> None:
        self.device, self.dtype, self.eps = device, dtype, torch.finfo(dtype).eps
        self.margin = margin * torch.finfo(torch.float32).eps / self.eps
        self.models = [deepcopy(model).to(device).to(dtype).eval() for _ in range(2)]
        random = torch.Generator().manual_seed(seed)
        for weight, twin in zip(*(each.parameters() for each in self.models), strict=True):
            if weight.requires_grad:
                spread = float(weight.abs().square().mean().sqrt()) or ZERO_SPREAD
                noise = torch.randn(weight.shape, generator=random).to(weight)
                weight.add_(noise, alpha=spread).mul_(0.5**0.5)
                twin.copy_(weight * (1 + 4 * self.eps * noise))

    def constant(self, outputs: Collection[Field], batches: Iterable[DeviceBatch]) -> list[Field]:
        """Those of `outputs` that have several rows in `batches`, all equal."""
        left = {output.name: output for output in outputs}
        firsts: dict[str, Tensor] = {}
        limits, rows = dict.fromkeys(left, 0.0), dict.fromkeys(left, 0)
        for batch in batches:
            results = [self._moved(batch).results(model) for model in self.models]
            for name, output in list(left.items()):
                values, twins = (_comparable(output, each[name]) for each in results)
                if not values.numel():
                    continue
                rows[name] += len(values)
                first = firsts.setdefault(name, values[0])
                floor = LAST_BITS * self.eps * float(values.abs().max())
                rounding = max(float((values - twins).abs().max()) - floor, 0)
                limit = limits[name] = max(limits[name], self.margin * rounding + floor)
                if first.shape != values.shape[1:] or not (values - first).abs().max() <= limit:
                    del left[name]
            if not left:
                break
        return [output for name, output in left.items() if rows[name] > 1]

    def _moved(self, batch: DeviceBatch) -> DeviceBatch:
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


def _are_copies(feed: Feed) -> bool:
    """Whether the few samples are all one input, and so show nothing about the model."""
    samples = feed.samples[:FEW_SAMPLES, None]
    first, *others = (feed.batch(sample).tensors.values() for sample in samples)
    return bool(others) and all(all(map(torch.equal, first, other)) for other in others)


def _with_fewer_edges(batch: DeviceBatch, blueprint: Blueprint) -> DeviceBatch:
    """Without a third of the edges. An edge and its reverse go together."""
    tensors = batch.tensors
    for name in blueprint.edges:
        kept = tensors[name].sum(0) % 3 > 0
        tensors[name] = tensors[name][:, kept]
        tensors |= {f.name: tensors[f.name][kept] for f in blueprint.inputs if f.site.rows == name}
    return replace(batch, arguments=batch.arguments | tensors, run=None)


def _jittered(batch: DeviceBatch, blueprint: Blueprint) -> DeviceBatch:
    """With a little noise on all real inputs but masks and those of a Laplacian."""
    tensors, random = batch.tensors, torch.Generator().manual_seed(0)
    fixed = {name for spectrum in blueprint.spectra for name in spectrum.inputs}
    kinds = (output.typed.type for output in blueprint.outputs)
    fixed |= {kind.mask for kind in kinds if isinstance(kind, Category) and kind.mask}
    cells = {search.cell for search in blueprint.searches if isinstance(search, Radius)}
    for name, values in tensors.items():
        if values.is_floating_point() and values.numel() and name not in fixed:
            # A lattice vector of zero marks an open axis, and must stay so.
            size = values if name in cells else float(values.nan_to_num().std(correction=0)) or 1.0
            noise = torch.randn(values.shape, generator=random).to(values)
            tensors[name] = values + JITTER * size * noise
    return replace(batch, arguments=batch.arguments | tensors)
