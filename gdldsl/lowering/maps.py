"""Chooses the cheapest module for a linear map between two layouts, and counts its cost."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gdldsl import limits
from gdldsl.blueprint.wiring import Wiring
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.plan import as_tuple, call, quoted
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Unit
from gdldsl.runtime.layouts import Layout
from gdldsl.runtime.sharing import Sharing

Pairs = tuple[tuple[int, int], ...]


class Reach(NamedTuple):
    """What an element reads along labels and grids, besides itself."""

    whole: frozenset[str] = frozenset()
    graphs: Mapping[str, Pairs] = {}

    @classmethod
    def of(cls, wiring: Wiring) -> "Reach":
        graphs: dict[str, Pairs] = {}
        for along in wiring.label_graphs:
            name = along.domains[0]
            position = {label: i for i, label in enumerate(wiring.domains.axis(name).labels)}
            if name not in wiring.whole_axes:
                pairs = tuple((position[a], position[b]) for a, b in along.pairs or ())
                graphs[name] = graphs.get(name, ()) + pairs
        return cls(wiring.whole_axes, graphs)


ITSELF = Reach()


def is_plain(layout: Layout) -> bool:
    return not layout.axes and not layout.fibre


def is_uniform(layout: Layout) -> bool:
    """Whether no element can differ from another by its position."""
    return len(set(layout.axes)) == len(layout.axes) and all(axis.free for axis in layout.axes)


def linear(
    program: Program,
    unit: Unit,
    name: str,
    source: Layout,
    target: Layout,
    *,
    reach: Reach = ITSELF,
    shared: bool = False,
    bias: bool = False,
    gain: float = 1.0,
) -> str:
    """Adds the map to `unit`. With `shared`, its weights do not depend on an element's position."""
    common = [a.name for a in source.axes if a.name in (b.name for b in target.axes)]
    across = [axis for axis in dict.fromkeys(common) if axis in reach.whole]
    graphs = {axis: reach.graphs[axis] for axis in common if axis in reach.graphs}
    if source.axes == target.axes and not across and not graphs and (shared or is_uniform(source)):
        source, target = source._replace(axes=()), target._replace(axes=())
    options = {"bias": None if bias else False, "gain": None if gain == 1 else f"{gain:.3g}"}
    if is_plain(source) and is_plain(target):
        program.spend((source.channels + bias) * target.channels)
        return unit.member(name, call("Dense", source.channels, target.channels, **options))
    program.spend(_weights(Sharing(source, target, {*across, *graphs}, shared)))
    named = [f"{quoted(axis)}: {pairs_constant(program, axis, p)}" for axis, p in graphs.items()]
    code = call(
        "EquivariantLinear",
        program.layout(source),
        program.layout(target),
        across=as_tuple(list(map(quoted, across))) if across else None,
        graphs="{" + ", ".join(named) + "}" if graphs else None,
        shared=True if shared and source.axes else None,
        **options,
    )
    return unit.member(name, code)


def pairs_constant(program: Program, axis: str, pairs: Pairs) -> str:
    return program.constant((axis, pairs), f"{axis}_pairs", repr(pairs))


def _weights(sharing: Sharing) -> int:
    """The entries of the map's matrices. Refuses a map that the solver would take long over."""
    source, target = sharing.source, sharing.target

    def size(layout: Layout, positions: Iterable[int]) -> int:
        return math.prod(layout.indices[i].size for i in positions)

    free = Counter(source.indices[i] for i in sharing.reads.free)
    free.update(target.indices[i] for i in sharing.writes.free)
    free.subtract(source.indices[i] for i, _ in sharing.pairs if i in sharing.reads.free)
    if free.total() > limits.FREE_INDICES:
        message = f"a map relates at most {limits.FREE_INDICES} indices on freely permuted labels"
        raise Refusal(Code.LIMIT, message, "put the fields on fewer labels at once")
    weights = size(source, sharing.reads.own + sharing.reads.mixed)
    weights *= size(target, sharing.writes.mixed)
    dense = size(source, range(-source.dense, 0)) * size(target, range(-target.dense, 0))
    if dense > limits.DENSE_BLOCK:
        message = f"a map between tensors has at most {limits.DENSE_BLOCK:,} entries a channel"
        raise Refusal(Code.LIMIT, message, "use tensors of lower rank")
    if weights // (source.channels * target.channels) * dense > limits.TIED_ENTRIES:
        message = f"a table of shared weights has at most {limits.TIED_ENTRIES:,} entries"
        raise Refusal(Code.LIMIT, message, "use fewer labels or cells, or no `everywhere` on them")
    return weights * len(sharing.patterns())
