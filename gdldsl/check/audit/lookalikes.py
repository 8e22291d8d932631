"""Inputs that no declared move relates, and that the model still cannot tell apart."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.check.audit import changes, composition
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.probe import SAME, Probe, largest_difference
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import Batch, concatenate
from gdldsl.check.samples.lookups import cell_inputs, free_reals, structural_inputs
from gdldsl.wording import some

MOST_FIELDS = 6
SEVERAL = draws.Style("a sample of several elements", sizes=(5, 7))


class Pair(NamedTuple):
    name: str
    first: Batch
    second: Batch


def tells_orbits_apart(probe: Probe) -> Iterator[Check]:
    batch = draws.draw_batch(probe.blueprint, SEVERAL, max(probe.samples, 2))
    pairs = [*_same_sums(batch), *_same_columns(batch), *_doubled(batch), *_bent(probe.blueprint)]
    if pairs:
        confused = [pair.name for pair in pairs if _are_confused(probe, pair)]
        figure = f"it confuses {some(confused)}" if confused else "none is confused"
        tried = some([pair.name for pair in pairs])
        yield Check(
            "different orbits", "warning" if confused else "holds", figure, tried, len(confused)
        )


def weisfeiler_lehman(probe: Probe) -> Iterator[Check]:
    """Regular graphs of one size and degree, with the same fields everywhere."""
    blueprint = probe.blueprint
    ring = _graph(6, lambda a, b: (a - b) % 6 in (1, 5))
    triangles = _graph(6, lambda a, b: a // 3 == b // 3)
    rooks = _graph(16, lambda a, b: a // 4 == b // 4 or a % 4 == b % 4)
    steps = {(0, 1), (0, 3), (1, 0), (3, 0), (1, 1), (3, 3)}
    shrikhande = _graph(16, lambda a, b: ((a // 4 - b // 4) % 4, (a - b) % 4) in steps)
    tests = [
        ("a 6-cycle and two triangles", "the Weisfeiler-Lehman test, 1-WL", ring, triangles),
        ("the Shrikhande and the 4 x 4 rook's graph", "the 3-WL test", shrikhande, rooks),
    ]
    has_points = any(isinstance(field.typed.type, Point) for field in blueprint.inputs)
    for name, edges in blueprint.edges.items():
        is_carrying = name in blueprint.message_edges or not blueprint.localities
        if (
            has_points
            or not is_carrying
            or blueprint.queries  # whose answers are about pairs, and not about a graph
            or len(set(edges.ends)) > 1
            or blueprint.sets[edges.source].within
        ):
            continue
        told: list[str] = []
        for title, limit, *graphs in tests:
            first, second = _on_graphs(blueprint, name, graphs)
            if _are_confused(probe, Pair(title, first, second), in_any_order=True):
                figure = f"it confuses {title}, as does {limit}"
                figure += f", but tells {told[0]} apart" if told else ""
                yield Check(
                    f"graphs on `{name}`", "warning", figure, " and then ".join([*told, title])
                )
                break
            told.append(title)
        else:
            yield Check(
                f"graphs on `{name}`", "holds", "it is stronger than 3-WL", " and then ".join(told)
            )


def _are_confused(probe: Probe, pair: Pair, in_any_order: bool = False) -> bool:
    """`in_any_order` compares the values on elements as multisets."""
    first, second = (list(probe(batch).values()) for batch in (pair.first, pair.second))
    if in_any_order:
        first, second = ([values.sort(0).values for values in each] for each in (first, second))
    return largest_difference(first, second) <= (1e-9 if in_any_order else SAME)


def _element_axes(blueprint: Blueprint, field: Input) -> list[int]:
    """The first axis that has two elements of one sample side by side, if there is one."""
    shape = blueprint.lookup.shape(field.site, field.typed)
    if field.site.rows:
        return [0] if field.site.rows in blueprint.sets else []
    grid = blueprint.lookup.grid_of(field.site)
    axis = len(shape) if grid else 1
    return [axis] if field.site.axes and shape[axis - 1] > 1 else []


def _swapped(batch: Batch, field: Input, axis: int) -> Tensor:
    """The field with the elements of each sample, or of that axis, moved round by one."""
    values = batch.fields[field.name]
    rows = None if axis else field.site.rows
    return values[draws.next_in_sample(batch, rows)] if rows else values.roll(1, axis)


def _same_sums(batch: Batch) -> Iterator[Pair]:
    """Such as (1, 2) and (0, 3)."""
    for field in composition.used(batch.blueprint, free_reals(batch.blueprint))[:MOST_FIELDS]:
        for axis in _element_axes(batch.blueprint, field):
            blend = 0.7 * batch.fields[field.name] + 0.3 * _swapped(batch, field, axis)
            name = f"values of `{field.name}` with the same sum"
            yield Pair(name, batch, batch.with_fields({field.name: blend}))


def _same_columns(batch: Batch) -> Iterator[Pair]:
    """Each field has the same values, and they meet other fields' values at other elements."""
    blueprint = batch.blueprint
    fields = [f for f in blueprint.inputs if f.name not in structural_inputs(blueprint)]
    for field in composition.used(blueprint, fields)[:MOST_FIELDS]:
        has_others = any(other.site == field.site and other != field for other in fields)
        for axis in _element_axes(blueprint, field):
            values, moved = batch.fields[field.name], _swapped(batch, field, axis)
            if (field.typed.channels or 1) > 1:
                moved = moved.where(changes.channel_numbers(blueprint, field, values) == 0, values)
            elif not has_others:
                continue
            if not torch.equal(moved, values):
                name = f"the same values of `{field.name}` paired differently"
                yield Pair(name, batch, batch.with_fields({field.name: moved}))


def _doubled(batch: Batch) -> Iterator[Pair]:
    """Two copies of everything in one sample, which a mean or a maximum cannot count."""
    blueprint = batch.blueprint
    if (
        blueprint.sets
        and not blueprint.searches
        and not any(o.site.rows for o in blueprint.outputs)
    ):
        one = batch.sample(0)
        both = concatenate([one, one])
        parents = {n: p if blueprint.sets[n].within else p * 0 for n, p in both.parents.items()}
        fields = {f.name: one.fields[f.name] for f in blueprint.inputs if not f.site.rows}
        twice = replace(both, kinds=one.kinds, parents=parents, fields=both.fields | fields)
        yield Pair("a sample and two copies of it", one, twice)


def _bent(blueprint: Blueprint) -> Iterator[Pair]:
    """Three points whose two short distances are the same, and whose angle is not."""
    radii = [search for search in blueprint.searches if isinstance(search, Radius)]
    if len(blueprint.searches) != 1 or not radii or blueprint.edges:
        return
    style = draws.Style("three points", values="equal", sizes=(3, 3))
    batch, name, r = draws.draw_batch(blueprint, style, 1), radii[0].points, radii[0].r
    values = batch.fields[name]
    if len(values) != 3 or values.shape[-1] < 2:
        return
    far = {
        c: 9 * r * torch.eye(values.shape[-1], dtype=values.dtype)[None]
        for c in cell_inputs(blueprint)
    }
    both = []
    for angle in math.radians(110), math.radians(160):
        plane = values.new_tensor([[0, 0], [1, 0], [math.cos(angle), math.sin(angle)]])
        points = torch.nn.functional.pad(0.65 * r * plane, (0, values.shape[-1] - 2))
        both.append(batch.with_fields(far | {name: points.view_as(values)}))
    yield Pair("angles between the same distances", *both)


def _graph(size: int, joins: Callable[[int, int], bool]) -> Tensor:
    return torch.tensor([pair for pair in itertools.permutations(range(size), 2) if joins(*pair)]).T


def _on_graphs(blueprint: Blueprint, name: str, graphs: list[Tensor]) -> list[Batch]:
    size = int(graphs[0].max()) + 1
    style = draws.Style(
        "a regular graph", values="equal", sizes=(size, size), degrees=(1, 1), wiring="ring"
    )
    batch = draws.draw_batch(blueprint, style, 1)
    batch = batch.take({other: torch.arange(0) for other in blueprint.edges if other != name})
    alike = {f.name: batch.fields[f.name] for f in blueprint.inputs if f.site.rows}
    batch = batch.with_fields({n: v[:1].expand_as(v) for n, v in alike.items()})
    return [changes.with_other_edges(batch, name, graph) for graph in graphs]
