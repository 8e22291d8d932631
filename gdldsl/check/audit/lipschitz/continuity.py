"""Continuity: the Lipschitz constant from below and from above. Tunability: it can be steered."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.priors import Prior
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.lipschitz import caps, slopes
from gdldsl.check.audit.lipschitz.bounds import upper_bound
from gdldsl.check.audit.lipschitz.rules import Unbounded
from gdldsl.check.audit.probe import Probe, Untestable
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.costs import Price
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import free_reals
from gdldsl.diagnostics import counted
from gdldsl.torch_internals import tree_leaves
from gdldsl.wording import Verdict

STEPS, QUICK_STEPS = 12, 3
SINGULAR_VALUES = 10  # their work, for each entry of a matrix and of its shorter side
STEEP = 1e3  # times the outputs' size: the measurement's small step then moves them by a tenth
FACTORS = (0.25, 0.5, 1.0)  # of the weights
STEERED = 0.8  # the least constant over the greatest


def lipschitz_constant(probe: Probe) -> Iterator[Check]:
    batch = probe.draw()
    if not free_reals(probe.blueprint):
        size, tried = _constant(probe, batch)
        figure = (
            f"no input is real; one changed category or edge moved the outputs by up to {size:.3g}"
        )
        yield Check("lower bound", "holds", figure, tried, size)
        return
    steps = probe.steps(STEPS // 2 if probe.declared.searches else STEPS)
    with _without_priors(probe) as apart:
        found = slopes.steepest(slopes.of_model(probe, batch), steps)
        least, sample = float(found.max()), batch.sample(int(found.argmax()))
        is_steep = least > STEEP * max(float(probe.each([sample])[0].norm()), 1.0)
    tried = f"{steps} steps of power iteration and ascent from {counted(len(found), 'sample')}"
    figure = f"the Lipschitz constant is at least {least:.3g}{apart}"
    yield Check("lower bound", "warning" if is_steep else "holds", figure, tried, least)

    tried = "the norms of the operations in a forward pass, on the structure of the steepest sample"
    try:
        most = model_bound(probe, sample)
    except (Unbounded, TooCostly) as reason:
        figure = f"there is none: {reason}"
        yield Check("upper bound", "inconclusive", figure, tried, is_needed=False)
    else:
        yield Check("upper bound", "holds", f"it is at most {most:.3g}", tried, most)


@contextmanager
def _without_priors(probe: Probe) -> Iterator[str]:
    """They are steep by design and have no weights, so would hide the network. Yields a note."""
    stages = (s for s in probe.declared.stages if isinstance(s.operation, Prior))
    children = dict(probe.module.named_children())
    calls = {name: s.operation.call for s in stages if (name := attribute(s.name)) in children}
    with ExitStack() as hooks:
        for name in calls:
            hooks.enter_context(children[name].register_forward_hook(lambda _, __, y: 0 * y))
        yield f", without the {' and '.join(dict.fromkeys(calls.values()))}" if calls else ""


def model_bound(probe: Probe, sample: Batch) -> float:
    """For any values of the free real inputs on the structure of `sample`. Raises Unbounded."""
    names = [field.name for field in free_reals(sample.blueprint)]

    def function(values: Sequence[Tensor]) -> list[Tensor]:
        results: list[object] = []
        with probe.module.register_forward_hook(lambda _, __, result: results.append(result)):
            probe.model.differentiable(sample.with_fields(dict(zip(names, values, strict=True))))
        return [leaf for leaf in tree_leaves(results) if isinstance(leaf, Tensor)]

    # It copies each matrix that it meets, and finds the largest singular value.
    cost = probe.model.cost
    sides = (
        min(len(p), p.numel() // len(p)) for p in probe.module.parameters() if p.ndim > 1 and len(p)
    )
    numbers, side = cost.weights + cost.setup.largest, max(sides, default=1)
    price = Price(SINGULAR_VALUES * numbers * side, cost.of_copies(2).memory)
    probe.model.budget.spend(price, "the norms of the weights")
    with probe.frozen_weights():
        return upper_bound(function, [sample.fields[name] for name in names])


def weights_steer(probe: Probe) -> Iterator[Check]:
    """Weight decay shrinks the weights, so that must shrink the constant."""
    if not any(parameter.numel() for parameter in probe.module.parameters()):
        raise Untestable("the model has no weight to steer it by")
    batch, found = probe.draw(), []
    for factor in FACTORS:
        with probe.scaled_weights(factor), torch.random.fork_rng(devices=[]):
            size, how = _constant(probe, batch)
        found.append(size)
    if not max(found):
        raise Untestable("the outputs did not move with the inputs")
    sizes, factors = (", ".join(f"{x:.3g}" for x in each) for each in (found, FACTORS))
    figure = f"with the weights times {factors}, the measured constant is {sizes}"
    is_steered = min(found) <= STEERED * max(found)
    # A capped stage may well normalize its weights, and is steered by its cap.
    is_capped = bool(caps.capped(probe.declared))
    if is_capped and not is_steered:
        figure += ", which the spec's cap holds in place"
    verdict: Verdict = "holds" if is_steered or is_capped else "warning"
    yield Check("weights", verdict, figure, f"{how}, at each scale", min(found) / max(found))


def _constant(probe: Probe, batch: Batch) -> tuple[float, str]:
    if free_reals(batch.blueprint):
        with _without_priors(probe) as apart:
            found = slopes.steepest(slopes.of_model(probe, batch), QUICK_STEPS, climbs=False)
        return float(found.max()), f"{QUICK_STEPS} steps of power iteration{apart}"
    tried = f"one change in each of {counted(batch.count(None), 'sample')}"
    return slopes.largest_step(probe, batch), tried
