"""Lower bounds on a Lipschitz constant. Each is the slope between two inputs that were run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.check import measures
from gdldsl.check.audit import changes
from gdldsl.check.audit.probe import Probe, Untestable
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import symmetrized
from gdldsl.check.samples.lookups import free_reals

STEP = 1e-4  # between the two inputs
STRIDE = 0.15  # of an ascent, as a share of the input's length
ROUNDING = 1e-13  # of a result's length, which is taken off each difference


@dataclass(frozen=True)
class Differentiable:
    """A function of tensors `[rows, ...]`, and the sample that each row in and out belongs to."""

    function: Callable[[Sequence[Tensor]], Sequence[Tensor]]
    point: Sequence[Tensor]
    sources: Sequence[Tensor]
    targets: Sequence[Tensor]
    samples: int
    allowed: Callable[[Sequence[Tensor]], Sequence[Tensor]] = list  # projects a direction
    weights: Sequence[Tensor] = ()  # that a search may change

    def lengths(self, tensors: Sequence[Tensor], owners: Sequence[Tensor]) -> Tensor:
        total = torch.zeros(self.samples, dtype=torch.float64)
        for values, owner in zip(tensors, owners, strict=True):
            total = total.index_add(0, owner, values.detach()[..., None].flatten(1).square().sum(1))
        return total.sqrt()

    def resized(self, direction: Sequence[Tensor], lengths: Tensor | float) -> list[Tensor]:
        """`direction`, with these lengths in each sample."""
        direction = self.allowed([measures.zeroed(values) for values in direction])
        factors = measures.zeroed(lengths / self.lengths(direction, self.sources))
        return [
            values * factors[owner].reshape(-1, *[1] * (values.ndim - 1))
            for values, owner in zip(direction, self.sources, strict=True)
        ]


def steepest(f: Differentiable, steps: int, climbs: bool = True) -> Tensor:
    """The largest `|f(x + d) - f(x)| / |d|` that was seen in each sample, `[samples]`.

    The gradient of the squared difference by `d` is `J^T J d`, a step of the power iteration on the
    Jacobian. Those by `x` and `f.weights` lead to steeper places, and are followed in mid-search.
    """
    point = [values.detach() for values in f.point]
    direction = [torch.randn_like(values) for values in point]
    best = torch.zeros(f.samples, dtype=torch.float64)
    start: Sequence[Tensor] = ()
    for step in range(steps):
        is_climbing = climbs and steps <= 4 * step < 3 * steps
        here = [values.clone().requires_grad_(is_climbing) for values in point]
        apart = [values.requires_grad_() for values in f.resized(direction, STEP)]
        with torch.enable_grad():
            if is_climbing or not start:
                start = f.function([x.clone() for x in here])
            start = start if is_climbing else [values.detach() for values in start]
            end = f.function([x + d for x, d in zip(here, apart, strict=True)])
            gaps = [b - a for a, b in zip(start, end, strict=True)]
            squares = torch.stack([gap.square().sum() for gap in gaps]).sum()
        rise = f.lengths(gaps, f.targets) - ROUNDING * f.lengths(start, f.targets)
        best = best.maximum(measures.zeroed(rise) / STEP)
        if not squares.requires_grad:
            direction = [torch.randn_like(values) for values in point]
            continue
        wanted = [*apart, *here, *f.weights] if is_climbing else apart
        found = torch.autograd.grad(squares, wanted, materialize_grads=True)
        direction = list(found[: len(point)])
        if is_climbing:
            by_point, by_weights = found[len(point) : 2 * len(point)], found[2 * len(point) :]
            uphill = f.resized(by_point, STRIDE * f.lengths(point, f.sources))
            point, start = [x + d for x, d in zip(point, uphill, strict=True)], ()
            for weight, pull in zip(f.weights, by_weights, strict=True):
                weight.detach().add_(measures.zeroed(pull * weight.detach().norm() / pull.norm()))
    return best


def of_model(probe: Probe, batch: Batch, outputs: Sequence[str] | None = None) -> Differentiable:
    """The model's `outputs`, or all, as a function of its free real inputs."""
    fields, domains = free_reals(batch.blueprint), batch.blueprint.lookup
    results = [o for o in batch.blueprint.outputs if outputs is None or o.name in outputs]

    def function(values: Sequence[Tensor]) -> list[Tensor]:
        named = {field.name: x for field, x in zip(fields, values, strict=True)}
        found = probe.differentiable(batch.with_fields(named))
        return [found[output.name] for output in results]

    def allowed(direction: Sequence[Tensor]) -> list[Tensor]:
        return [symmetrized(domains, f, d) for f, d in zip(fields, direction, strict=True)]

    return Differentiable(
        function,
        [batch.fields[field.name] for field in fields],
        [batch.sample_of(field.site.rows) for field in fields],
        [batch.sample_of(output.site.rows) for output in results],
        batch.count(None),
        allowed,
    )


def largest_step(probe: Probe, batch: Batch) -> float:
    """The most that the outputs moved when a sample had one category changed, or one edge less."""
    samples, others = batch.samples(), []
    fields = [f for f in batch.blueprint.inputs if isinstance(f.typed.type, Category)]
    for field in fields:
        for sample in samples:
            values = sample.fields[field.name]
            chosen = torch.randperm(values.numel()).reshape(values.shape) == 0
            changed = changes.other_values(sample, field).where(chosen, values)
            others.append(sample.with_fields({field.name: changed}))
    read = [
        name for name in batch.edges if all(o.site.rows != name for o in batch.blueprint.outputs)
    ]
    for name in read:
        others += [changes.without_an_edge(sample, name) for sample in samples]
    if not others:
        raise Untestable("the model has no input that can change a little")
    pairs = zip(probe.each(samples) * (len(fields) + len(read)), probe.each(others), strict=True)
    return max(float((after - before).norm()) for before, after in pairs)
