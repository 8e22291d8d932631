"""Symmetries that the spec does not declare, and the model has all the same."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch

from gdldsl.blueprint import moves
from gdldsl.blueprint.domains import Grid, Labels, Space, Sphere
from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Move, Negate, Symmetry, unwrapped
from gdldsl.check import measures
from gdldsl.check.audit import composition
from gdldsl.check.audit.declared_group import MOST_LABELS, DeclaredGroup
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.larger_groups import further_moves
from gdldsl.check.audit.probe import Probe, Untestable, largest_difference
from gdldsl.check.harness.model_under_test import CallFailed, Outputs
from gdldsl.check.samples import draws, reach
from gdldsl.check.samples.actions import Action, CellMotion
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import line_actions
from gdldsl.check.samples.lookups import free_reals, grid_names, mask_inputs, two_way_edges
from gdldsl.diagnostics import counted
from gdldsl.wording import some

MOST_FIELDS = 8


class Candidate(NamedTuple):
    """A change of the input, and what the outputs would become in each way of being symmetric."""

    changed: Batch
    expected: dict[str, Callable[[Outputs], Outputs]]


def no_further_symmetry(probe: Probe) -> Iterator[Check]:
    batch = _telling(probe)
    outputs = probe(batch)
    if not any(map(measures.varies, outputs.values())):
        raise Untestable("the outputs are constant")
    found: list[str] = []
    tried: list[str] = []
    for changed, expected in itertools.chain(_moves(probe, batch), _values(batch)):
        if _is_same_input(batch, changed):
            continue
        try:
            results = probe(changed)
        except (CallFailed, Untestable):
            continue
        tried += expected
        found += [
            name for name, image in expected.items() if _agree(probe, results, image(outputs))
        ]
    for grid in _unshifted(batch.blueprint):
        tried.append(f"shift({grid})")
        if _ignores_position(probe, batch, grid):
            found.append(tried[-1])
    how = f"{counted(len(tried), 'move')} outside the declared group: {some(tried, 6)}"
    if not tried:
        how = "nothing, as every candidate is in the declared group"
    if found:
        yield Check(
            "undeclared symmetries", "warning", f"it also has {some(found, 6)}", how, len(found)
        )
    else:
        yield Check("undeclared symmetries", "holds", "none", how, 0)


def _telling(probe: Probe) -> Batch:
    """Enough samples, and large enough ones, that none is symmetric by chance."""
    spaces = (d.dimensions for d in probe.blueprint.domains.values() if isinstance(d, Space))
    least = 2 * max([3, *spaces])  # so that the neighbours of a point span its space
    style = draws.Style("a generic sample", sizes=(least, least + 2), degrees=(1, 3))
    return draws.draw_batch(probe.blueprint, style, max(2, probe.samples**2 // 2))


def _agree(probe: Probe, found: Outputs, expected: Outputs) -> bool:
    same_shapes = all(found[name].shape == values.shape for name, values in expected.items())
    return (
        same_shapes
        and largest_difference(list(expected.values()), list(found.values()))
        <= probe.model.tolerance
    )


def _is_same_input(batch: Batch, other: Batch) -> bool:
    before, after = batch.fields | batch.edges, other.fields | other.edges
    return all(torch.equal(values, after[name]) for name, values in before.items())


def _moves(probe: Probe, batch: Batch) -> Iterator[Candidate]:
    blueprint = batch.blueprint
    group = DeclaredGroup(blueprint)

    def image(action: Action, outputs: Outputs) -> Outputs:
        return {o.name: action.on_field(blueprint, o, outputs[o.name]) for o in blueprint.outputs}

    for move, is_finite in dict.fromkeys(_single_moves(blueprint, group)):
        action = line_actions(blueprint, Symmetry(moves=(move,)))[0]
        if is_finite and group.may_hold(action):
            continue
        expected: dict[str, Callable[[Outputs], Outputs]] = {action.name: partial(image, action)}
        if isinstance(move, Negate) and not move.at:
            negated = ", ".join([*move.fields, *(output.name for output in blueprint.outputs)])
            expected[f"negate({negated})"] = _times(-1)
        yield Candidate(action.on_batch(batch), expected)
    for action in further_moves(probe, group):
        yield Candidate(action.on_batch(batch), {action.name: partial(image, action)})


def _single_moves(blueprint: Blueprint, group: DeclaredGroup) -> Iterator[tuple[Move, bool]]:
    """Each with whether it is for `DeclaredGroup` to say if the spec implies it."""
    declared = list(map(unwrapped, blueprint.moves))
    for name, domain in blueprint.domains.items():
        own = [move for move in declared if getattr(move, "domain", None) == name]
        if isinstance(domain, Labels) and 1 < domain.size <= MOST_LABELS:
            labels = domain.labels
            yield from (
                (moves.Cycle(domain=name, cycles=(pair,)), True)
                for pair in (labels[:2], labels[-2:])
            )
            if domain.size > 2:
                yield moves.Shift(domain=name), True
                ends = tuple(zip(labels[: domain.size // 2], labels[::-1], strict=False))
                yield moves.Cycle(domain=name, cycles=ends), True
        elif isinstance(domain, Grid):
            yield from ((moves.Mirror(domain=name, axis=a), True) for a in range(domain.dimensions))
            if domain.dimensions > 1 and not isinstance(domain, Sphere):
                plane = (0, 1) if domain.dimensions > 2 else None
                yield moves.Rotate(domain=name, plane=plane), True
                if len(set(domain.shape[-2:])) == 1:
                    yield moves.Transpose(domain=name), True
        elif isinstance(domain, Space):
            flows = any(moves.is_continuous(move, blueprint.domains) for move in own)
            if not flows:
                yield moves.Mirror(domain=name), True
            if not any(isinstance(m, moves.Translate) and m.by is None for m in own):
                yield moves.Translate(domain=name), False
            if max(domain.plus, domain.minus) > 1 and not flows:
                yield moves.Rotate(domain=name), False
    scalars = [
        f
        for f in composition.used(blueprint, free_reals(blueprint))
        if isinstance(f.typed.type, Scalar)
    ]
    yield from ((Negate(fields=(field.name,)), True) for field in scalars[:MOST_FIELDS])
    for name, (_, signed) in group.signed.items():
        yield Negate(fields=(name,), at=signed.labels[:1]), True


def _times(factor: float) -> Callable[[Outputs], Outputs]:
    return lambda outputs: {name: factor * values for name, values in outputs.items()}


def _values(batch: Batch) -> Iterator[Candidate]:
    """Changes that the language has no move for."""
    blueprint, same = batch.blueprint, _times(1)
    reals = composition.used(blueprint, free_reals(blueprint))[:MOST_FIELDS]
    flows = any(isinstance(move, moves.Flow) for move in blueprint.moves)
    for field in reals:
        name, values = field.name, batch.fields[field.name]
        if not flows or isinstance(field.typed.type, Scalar):
            expected = {
                f"scaling `{name}`": same,
                f"scaling `{name}` with the outputs": _times(0.83),
            }
            yield Candidate(batch.with_fields({name: 0.83 * values}), expected)
        if isinstance(field.typed.type, Scalar):
            yield Candidate(batch.with_fields({name: values + 0.37}), {f"adding to `{name}`": same})
    for field in composition.used(blueprint, blueprint.inputs)[:MOST_FIELDS]:
        kind, values = field.typed.type, batch.fields[field.name]
        if isinstance(kind, Category) and not kind.domain and values.numel():
            classes = blueprint.lookup.classes(kind)
            first = int(values.flatten()[0])
            second = (first + 1) % len(classes)
            swapped = values.where(values != first, second).where(values != second, first)
            title = f"swapping {classes[first]!r} and {classes[second]!r} in `{field.name}`"
            yield Candidate(batch.with_fields({field.name: swapped}), {title: same})
    for name in blueprint.message_edges:
        edges = blueprint.edges[name]
        if len(set(edges.ends)) == 1 and name not in two_way_edges(blueprint):
            turned = batch.with_edges(name, batch.edges[name].flip(0))
            yield Candidate(turned, {f"reversing `{name}`": same})


def _unshifted(blueprint: Blueprint) -> list[str]:
    on = {name for field in blueprint.inputs for name in field.site.axes}
    return [g for g in grid_names(blueprint) if g in on and not reach.shifted_axes(blueprint, g)]


def _ignores_position(probe: Probe, batch: Batch, grid: str) -> bool:
    """Whether the response to two cells on a blank grid merely follows them when they shift."""
    blueprint, shape = batch.blueprint, batch.blueprint.lookup.grid(grid).shape
    step = reach.coarsening(blueprint, grid)
    if shape[-1] < 2 + step:
        return False
    kept, first = torch.zeros(shape, dtype=torch.bool), (shape[-1] - step - 2) // 2
    kept[tuple(side // 2 for side in shape[:-1])][first : first + 2] = True
    on_grid = [field.name for field in blueprint.inputs if grid in field.site.axes]
    on_grid = [name for name in on_grid if name not in mask_inputs(blueprint)] or on_grid
    spotted, blank = (
        batch.with_fields({name: batch.fields[name] * cells for name in on_grid})
        for cells in (kept, torch.zeros_like(kept))
    )
    by = (0,) * (len(shape) - 1) + (step,)
    shift = Action("", (CellMotion(grid, tuple(range(len(shape))), by=by),))
    before, after, ground = probe(spotted), probe(shift.on_batch(spotted)), probe(blank)
    expected = {
        o.name: ground[o.name] + shift.on_field(blueprint, o, before[o.name] - ground[o.name])
        for o in blueprint.outputs
    }
    return _agree(probe, after, expected) and not _agree(probe, before, ground)
