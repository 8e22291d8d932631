"""Chooses the cheapest module for a linear map between two layouts, and counts its cost."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from gdldsl import ir, limits
from gdldsl.algebra.permutations import Cells, has_continuous_action
from gdldsl.blueprint.stencils import Stencil
from gdldsl.blueprint.wiring import Wiring
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Constant, Lookup, Term, apply
from gdldsl.lowering.maps.cells import cell_axis, directions, grids_of
from gdldsl.lowering.maps.layers import Transform, Window, tied_layer
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Layout
from gdldsl.runtime.sharing import Sharing, equality_patterns

Map = Callable[[ir.Value], ir.Value]
Pairs = tuple[tuple[int, int], ...]


class Reach(NamedTuple):
    """What an element reads along labels and grids, besides itself.

    Where the layers are averaged over the group, `frames` has its elements.
    """

    whole: frozenset[str] = frozenset()
    graphs: Mapping[str, Pairs] = {}
    windows: Mapping[str, Stencil] = {}
    frames: Term = None
    modes: Mapping[str, tuple[int, ...]] = {}
    attended: Mapping[str, int] = {}  # the axis of a grid along which it attends to all before

    @property
    def convolved(self) -> set[str]:
        return {*self.windows, *self.modes}

    def turns(self, scope: Scope, layout: Layout) -> Term:
        """In an average, what each of the `frames` does to the axes of the grid under `layout`."""
        turned = scope.program.group.components(grids_of(layout)[0])
        is_averaged = self.frames and turned != directions(scope, layout)
        return Lookup(self.frames, turned) if is_averaged else None

    def without_grids(self) -> "Reach":
        return self._replace(windows={}, modes={}, attended={})

    @classmethod
    def of(cls, wiring: Wiring) -> "Reach":
        graphs: dict[str, Pairs] = {}
        for along in wiring.label_graphs:
            name = along.domains[0]
            position = {label: i for i, label in enumerate(wiring.domains.axis(name).labels)}
            if name not in wiring.whole_axes:
                pairs = tuple((position[a], position[b]) for a, b in along.pairs or ())
                graphs[name] = graphs.get(name, ()) + pairs
        return cls(wiring.whole_axes, graphs, wiring.windows, None, wiring.modes, wiring.attended)


ITSELF = Reach()


def is_plain(layout: Layout) -> bool:
    return not layout.axes and not layout.fibre


def is_uniform(layout: Layout) -> bool:
    """Whether no element's weights can differ from another's by its position."""
    alike = all(axis.free or isinstance(axis, Cells) for axis in layout.axes)
    return alike and len(set(layout.axes)) == len(layout.axes)


def pairs_constant(axis: str, pairs: Pairs) -> Constant:
    return Constant(f"{axis}_pairs", pairs)


class Tied:
    """A map to be built. Axes along which all elements do the same are left out of its layouts."""

    def __init__(
        self, scope: Scope, source: Layout, target: Layout, reach: Reach, shared: bool
    ) -> None:
        common = [a.name for a in source.axes if a.name in (b.name for b in target.axes)]
        self.across = tuple(axis for axis in dict.fromkeys(common) if axis in reach.whole)
        self.graphs = {axis: reach.graphs[axis] for axis in common if axis in reach.graphs}
        alone = source.axes == target.axes and not self.across and not self.graphs
        if alone and (shared or is_uniform(source)):
            source, target = source._replace(axes=()), target._replace(axes=())
        self.scope, self.source, self.target, self.shared = scope, source, target, shared

    def with_cells(self, each: Map, source: Layout, target: Layout) -> Map:
        """From `source` to `target`, by a map that wants the cells just before this one's axes."""
        read, written = cell_axis(source), cell_axis(target)
        assert read and written
        before, after = (-2 - len(side.axes) for side in (self.source, self.target))
        return lambda x: ir.moved(each(ir.moved(x, read, before)), after, written)

    def pointwise(self, bias: bool, gain: float) -> tuple[Term, ir.LinearMap]:
        """Its constructor, and its description."""
        source, target = self.source, self.target
        if not (is_plain(source) and is_plain(target)):
            return self.of_kind("EquivariantLinear", bias=bias, gain=gain)
        self.scope.program.spend((source.channels + bias) * target.channels)
        constructor = apply("Dense", source.channels, target.channels, **_options(bias, gain))
        return constructor, ir.LinearMap(
            "Dense", source, target, bias, source.channels * target.channels
        )

    def of_kind(
        self, kind: str, window: Window | Transform | None = None, *, bias: bool, gain: float
    ) -> tuple[Term, ir.LinearMap]:
        """An `EquivariantLinear`, or else a `Convolution`, `PlacedWindow` or `ModeFilter`."""
        source, target, across = self.source, self.target, (*self.across, *self.graphs)
        sharing = Sharing(source, target, across, self.shared)
        taps, places = (window.taps, math.prod(window.placed)) if window else (1, 1)
        entries, patterns = matrix_entries(sharing, taps * places), equality_patterns(sharing)
        self.scope.program.spend(entries * len(patterns))
        graphs = {axis: pairs_constant(axis, pairs) for axis, pairs in self.graphs.items()}
        name, arguments, solve = tied_layer(sharing, graphs, window, bias)
        constructor = apply(
            name,
            *arguments,
            solve=solve,
            across=across or None,
            shared=True if self.shared and source.axes else None,
            # These never have a bias, and take no such option.
            **_options(bias or kind in ("PlacedWindow", "ModeFilter"), gain),
        )
        # A pattern multiplies once for each value of the free indices that it keeps.
        free = sharing.reads.free
        kept = ([free[read.index(x)] for x in {*read} & {*written}] for read, written in patterns)
        repeats = _size(source, sharing.reads.shared) * sum(_size(source, each) for each in kept)
        products = entries // places * repeats
        return constructor, ir.LinearMap(
            kind, source, target, bias, products, taps, self.across, self.graphs
        )


def _options(bias: bool, gain: float) -> dict[str, Term]:
    return {"bias": None if bias else False, "gain": None if gain == 1 else rounded(gain)}


def rounded(number: float) -> float:
    """To the three digits that a reader can take in."""
    return float(f"{number:.3g}")


def _size(layout: Layout, positions: Iterable[int]) -> int:
    return math.prod(layout.indices[i].size for i in positions)


def check_block(source: Layout, target: Layout, kernels: int) -> int:
    """Refuses a null-space problem that is too large, with so many `kernels` turning too."""
    dense = kernels * math.prod(_size(side, range(-side.dense, 0)) for side in (source, target))
    flows = has_continuous_action(source, target)
    if dense > (most := limits.CONTINUOUS_BLOCK if flows else limits.DENSE_BLOCK):
        message = f"a map between tensors has at most {most:,} entries a channel"
        remedy = "use tensors of lower rank" + ", or a narrower window" * (kernels > 1)
        raise Refusal(Code.LIMIT, message, remedy)
    return dense


def matrix_entries(sharing: Sharing, taps: int) -> int:
    """Those of one pattern. Refuses a map that the solver would take long over."""
    source, target = sharing.reads.layout, sharing.writes.layout
    free = Counter(source.indices[i] for i in sharing.reads.free)
    free.update(target.indices[i] for i in sharing.writes.free)
    free.subtract(source.indices[i] for i, _ in sharing.pairs if i in sharing.reads.free)
    if free.total() > limits.FREE_INDICES:
        message = f"a map relates at most {limits.FREE_INDICES} indices on freely permuted labels"
        raise Refusal(Code.LIMIT, message, "put the fields on fewer labels at once")
    weights = taps * _size(source, sharing.reads.own + sharing.reads.mixed)
    weights *= _size(target, sharing.writes.mixed)
    dense = check_block(source, target, 1)
    if weights // (source.channels * target.channels) * dense > limits.TIED_ENTRIES:
        message = f"a table of shared weights has at most {limits.TIED_ENTRIES:,} entries"
        raise Refusal(Code.LIMIT, message, "use fewer labels or cells, or no `everywhere` on them")
    return weights
