"""The weights of each stage: as built, and with those of its linear maps untied."""

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from torch import nn

from gdldsl import ir
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import working_site
from gdldsl.explain.built import Built
from gdldsl.lowering.boundary import sides_of
from gdldsl.lowering.maps.modules import Pairs
from gdldsl.runtime.layouts import Layout
from gdldsl.runtime.sharing import Sharing


class Weights(NamedTuple):
    """In an `ordinary` network rows and cells share the weights. If `unshared`, nothing does."""

    parameters: int = 0
    ordinary: int = 0
    unshared: ir.Size = 0


def weights_of(built: Built, stage: Stage) -> Weights:
    """Weights outside the linear maps count as they are."""
    if (module := built.modules.get(stage.name)) is None:
        return Weights()
    state, cells = built.lowered.states.get(stage.name), _cell_counts(built, stage)
    is_averaged = state is not None and state.copies > 1
    others = parameters = _parameters(module)
    ordinary, unshared = 0, list[ir.Size]()
    for path, applied in _applied_maps(built, stage):
        held = module.get_submodule(path)
        others -= _parameters(getattr(held, "maps", held))  # a filter also has poles
        rows, *axes = applied.leading
        shared: ir.Size = 1
        if applied.map.kind != "PlacedWindow":  # which has a kernel for each cell
            shared = next((axes.pop(at) for at, size in enumerate(axes) if size in cells), 1)
        untied = [] if is_averaged else [size for size in axes if isinstance(size, int)]
        each = applied.copies * math.prod(untied) * dense_entries(applied.map)
        ordinary += each
        unshared.append(rows * shared * each)
    return Weights(parameters, others + ordinary, sum(unshared, others))


def _applied_maps(built: Built, stage: Stage) -> Iterator[tuple[str, ir.Applied]]:
    """Each linear map of a stage, with its path within the stage's module."""
    found: dict[ir.Function, dict[ir.Member, ir.Applied]] = {}
    for path, function, member in built.members[stage.name]:
        if function not in found:
            found[function] = {each.member: each for v in function.all_values() for each in v.maps}
        if member in found[function]:
            yield path, found[function][member]


def dense_entries(linear: ir.LinearMap) -> int:
    """Those of its matrix and bias that its reach allows, for one element."""
    source, target = linear.source, linear.target
    fan_in = Fraction(linear.taps * math.prod(index.size for index in source.indices))
    for here, _ in Sharing(source, target, {*linear.across, *linear.graphs}).pairs:
        fan_in /= source.axes[here].size
    for name, pairs in linear.graphs.items():
        fan_in *= _joined_share(name, pairs, source, target)
    return int((fan_in + linear.bias) * math.prod(index.size for index in target.indices))


def _joined_share(name: str, pairs: Pairs, source: Layout, target: Layout) -> Fraction:
    """The share of entries in which each label that is read is near one that is written."""
    read, written = ([a.size for a in side.axes if a.name == name] for side in (source, target))
    near = [{label} for label in range(read[0])]
    for a, b in pairs:
        near[a].add(b)
        near[b].add(a)
    reached = (set().union(*each) for each in itertools.product(near, repeat=len(written)))
    return Fraction(sum(len(each) ** len(read) for each in reached), math.prod(read + written))


def _parameters(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


def _cell_counts(built: Built, stage: Stage) -> set[ir.Size]:
    """How many cells the stage holds of each grid whose cells share their weights."""
    program, operation, counts = built.program, stage.operation, set()
    read = operation.reads(program.context, stage.built_parts)
    parts = *stage.built_parts, *(port.part for port in read)
    scales = program.context.scales(operation.operands)
    for name, grid in program.group.grids.items():
        if any(name in working_site(part).axes for part in parts):
            scale = scales.get(name, ())
            strides = grid.sampling(scale).strides
            counts.add(ir.product(grid.shape(scale) or sides_of(program.domains, name, strides)))
    return counts
