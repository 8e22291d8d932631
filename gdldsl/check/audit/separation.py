"""Task separation: each stage depends on what the spec gives it, and on nothing else."""

from collections.abc import Iterator

import torch

from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.model import Blueprint
from gdldsl.check import measures
from gdldsl.check.audit import changes, composition
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.probe import Probe, largest_difference
from gdldsl.check.harness.recording import States
from gdldsl.check.samples.batches import Batch
from gdldsl.diagnostics import counted
from gdldsl.wording import some

MOVED = 1e-11  # of a result's size
DRAWS = 3  # while a declared dependence has not been seen

Links = set[tuple[str, str]]
"""Pairs of what depends, and what it depends on."""


def outputs_read_their_inputs(probe: Probe) -> Iterator[Check]:
    blueprint, names = probe.blueprint, {field.name for field in probe.blueprint.inputs}
    allowed = {
        (o.name, n) for o in blueprint.outputs for n in composition.behind(blueprint, o) & names
    }
    optional = {
        (o.name, n)
        for o in blueprint.outputs
        for n in composition.type_inputs(blueprint, [o.typed])
    }
    found: Links = set()
    for _ in range(DRAWS):
        batch = probe.draw(2)
        before = probe(batch)
        for name, other in _changed_inputs(batch):
            after = probe(other)
            found |= {
                (o, name) for o in before if largest_difference([before[o]], [after[o]]) > MOVED
            }
        if allowed - optional <= found:
            break
    tried = "a change of each input"
    yield _verdict("outputs", "output", found, allowed, allowed - optional, tried)


def stages_read_their_operands(probe: Probe) -> Iterator[Check]:
    """Holds every stage's result still but one, so that only direct dependences show."""
    allowed, needed = _direct(probe.blueprint)
    found: Links = set()
    for _ in range(DRAWS):
        batch = probe.draw(2)
        before, _ = probe.watch(batch)
        if not probe.shows_all_stages(before):
            return
        runs = [(name, other, before) for name, other in _changed_inputs(batch)]
        runs += [(name, batch, _nudged(before, name)) for name in before]
        for source, other, pinned in runs:
            after, _ = probe.watch(other, pinned)
            found |= {
                (name, source)
                for name in after
                if largest_difference(before[name], after[name]) > MOVED
            }
        if needed <= found:
            break
    tried = f"a change of each input and of {counted(len(before), 'stage')}, the others held still"
    yield _verdict("stages", "stage", found, allowed, needed, tried)


def _changed_inputs(batch: Batch) -> Iterator[tuple[str, Batch]]:
    for field in batch.blueprint.inputs:
        yield field.name, batch.with_fields({field.name: changes.partly_other(batch, field)})


def _nudged(states: States, name: str) -> States:
    sized = ((values, measures.magnitude(values) or 1.0) for values in states[name])
    return states | {name: tuple(v + 0.1 * size * torch.randn_like(v) for v, size in sized)}


def _direct(blueprint: Blueprint) -> tuple[Links, Links]:
    """What the stages that are modules may take, and must, seen through sums and derivatives."""
    reads, ancestors = composition.reads(blueprint), composition.ancestors(blueprint)
    stands_for = {field.name: {field.name} for field in blueprint.inputs}
    allowed: Links = set()
    needed: Links = set()
    for stage in (stage for stage in blueprint.stages if stage.built):
        name, operands = stage.name, set().union(*(stands_for[n] for n in reads[stage.name]))
        if composition.is_module(stage):
            allowed |= {(name, n) for n in operands | composition.brought_in(blueprint, stage)}
            needed |= {(name, n) for n in reads[name] if stands_for[n] == {n}}
            stands_for[name] = {name}
        else:
            is_derivative = isinstance(stage.operation, Derivative)
            stands_for[name] = ancestors[name] if is_derivative else operands
    return allowed, needed


def _verdict(
    title: str, noun: str, found: Links, allowed: Links, needed: Links, tried: str
) -> Check:
    faults = [f"{noun} `{a}` also depends on `{b}`" for a, b in sorted(found - allowed)]
    faults += [f"{noun} `{a}` does not depend on `{b}`" for a, b in sorted(needed - found)]
    if faults:
        return Check(title, "warning", some(faults), tried, len(faults))
    return Check(title, "holds", f"{counted(len(found), 'dependence')}, all declared", tried, 0)
