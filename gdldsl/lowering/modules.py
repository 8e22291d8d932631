"""Chooses the cheapest module for a linear map between two layouts, and counts its cost."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gdldsl import limits
from gdldsl.algebra.permutations import Cells, is_flowing
from gdldsl.blueprint.wiring import Wiring
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.plan import as_tuple, call, quoted
from gdldsl.lowering.program import Program
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.sharing import Sharing

Pairs = tuple[tuple[int, int], ...]


class Reach(NamedTuple):
    """What an element reads along labels and grids, besides itself.

    Where the layers are averaged over the group, `frames` is the code for its elements.
    """

    whole: frozenset[str] = frozenset()
    graphs: Mapping[str, Pairs] = {}
    windows: Mapping[str, int] = {}
    frames: str | None = None

    @classmethod
    def of(cls, wiring: Wiring) -> "Reach":
        graphs: dict[str, Pairs] = {}
        for along in wiring.label_graphs:
            name = along.domains[0]
            position = {label: i for i, label in enumerate(wiring.domains.axis(name).labels)}
            if name not in wiring.whole_axes:
                pairs = tuple((position[a], position[b]) for a, b in along.pairs or ())
                graphs[name] = graphs.get(name, ()) + pairs
        return cls(wiring.whole_axes, graphs, wiring.windows)


ITSELF = Reach()


def is_plain(layout: Layout) -> bool:
    return not layout.axes and not layout.fibre


def is_uniform(layout: Layout) -> bool:
    """Whether no element's weights can differ from another's by its position."""
    alike = all(axis.free or isinstance(axis, Cells) for axis in layout.axes)
    return alike and len(set(layout.axes)) == len(layout.axes)


def pairs_constant(program: Program, axis: str, pairs: Pairs) -> str:
    return program.constant((axis, pairs), f"{axis}_pairs", repr(pairs))


def window_constant(program: Program, vectors: Index, cells: Index, width: int, apart: int) -> str:
    """A window of cells that are `apart` from each other, whose axes move as `vectors`."""
    wrap = program.domains.grid(cells.name).wrap
    options = {"dilation": apart if apart > 1 else None, "wrap": wrap or None}
    code = call("Window", program.index(vectors), width, **options)
    return program.constant(code, f"{cells.name}_window_{width}", code)


class Module:
    """The text of a map. Axes along which all elements do the same are left out of its layouts."""

    def __init__(
        self, program: Program, source: Layout, target: Layout, reach: Reach, shared: bool
    ) -> None:
        common = [a.name for a in source.axes if a.name in (b.name for b in target.axes)]
        self.across = [axis for axis in dict.fromkeys(common) if axis in reach.whole]
        self.graphs = {axis: reach.graphs[axis] for axis in common if axis in reach.graphs}
        alone = source.axes == target.axes and not self.across and not self.graphs
        if alone and (shared or is_uniform(source)):
            source, target = source._replace(axes=()), target._replace(axes=())
        self.program, self.source, self.target, self.shared = program, source, target, shared

    def pointwise(self, bias: bool, gain: float) -> str:
        source, target = self.source, self.target
        if is_plain(source) and is_plain(target):
            self.program.spend((source.channels + bias) * target.channels)
            return call("Dense", source.channels, target.channels, **_options(bias, gain))
        return self.tied("EquivariantLinear", bias=bias, gain=gain)

    def tied(
        self, kind: str, *arguments: object, bias: bool, gain: float, taps: int = 1, **more: object
    ) -> str:
        """A call of `kind`, which has a matrix for each of `taps`."""
        program, source, target = self.program, self.source, self.target
        sharing = Sharing(source, target, {*self.across, *self.graphs}, self.shared)
        program.spend(_weights(sharing, taps))
        named = [f"{quoted(a)}: {pairs_constant(program, a, p)}" for a, p in self.graphs.items()]
        return call(
            kind,
            program.layout(source),
            program.layout(target),
            *arguments,
            across=as_tuple(list(map(quoted, self.across))) if self.across else None,
            graphs="{" + ", ".join(named) + "}" if named else None,
            shared=True if self.shared and source.axes else None,
            **_options(bias, gain),
            **more,
        )

    def check_block(self, kernels: int = 1) -> None:
        """Refuses a null-space problem that is too large, with so many `kernels` turning too."""
        _check_block(self.source, self.target, kernels)


def _options(bias: bool, gain: float) -> dict[str, object]:
    return {"bias": None if bias else False, "gain": None if gain == 1 else f"{gain:.3g}"}


def _size(layout: Layout, positions: Iterable[int]) -> int:
    return math.prod(layout.indices[i].size for i in positions)


def _check_block(source: Layout, target: Layout, kernels: int) -> int:
    dense = kernels * math.prod(_size(side, range(-side.dense, 0)) for side in (source, target))
    flows = is_flowing(source, target)
    if dense > (most := limits.FLOWING_BLOCK if flows else limits.DENSE_BLOCK):
        message = f"a map between tensors has at most {most:,} entries a channel"
        remedy = "use tensors of lower rank" + ", or a narrower window" * (kernels > 1)
        raise Refusal(Code.LIMIT, message, remedy)
    return dense


def _weights(sharing: Sharing, taps: int) -> int:
    """The entries of the map's matrices. Refuses a map that the solver would take long over."""
    source, target = sharing.source, sharing.target
    free = Counter(source.indices[i] for i in sharing.reads.free)
    free.update(target.indices[i] for i in sharing.writes.free)
    free.subtract(source.indices[i] for i, _ in sharing.pairs if i in sharing.reads.free)
    if free.total() > limits.FREE_INDICES:
        message = f"a map relates at most {limits.FREE_INDICES} indices on freely permuted labels"
        raise Refusal(Code.LIMIT, message, "put the fields on fewer labels at once")
    weights = taps * _size(source, sharing.reads.own + sharing.reads.mixed)
    weights *= _size(target, sharing.writes.mixed)
    dense = _check_block(source, target, 1)
    if weights // (source.channels * target.channels) * dense > limits.TIED_ENTRIES:
        message = f"a table of shared weights has at most {limits.TIED_ENTRIES:,} entries"
        raise Refusal(Code.LIMIT, message, "use fewer labels or cells, or no `everywhere` on them")
    return weights * len(sharing.patterns())
