"""Prepares a stage's operands as pieces that a linear map can read."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.permutations import Cells
from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.field_types import Category, Point, Scalar
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.ir.terms import Attribute, Constant, Term, apply
from gdldsl.lowering.maps.scalings import scaling, unshifted
from gdldsl.lowering.program import site_name
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Index, Layout

MARK_GAIN = 3.0  # a mark is on one cell only


class Piece(NamedTuple):
    """Numbers of one layout on the rows `rows`. A map with `gain` gives them unit size."""

    name: str
    value: ir.Value
    rows: str | None
    layout: Layout
    gain: float = 1.0


def slices(x: ir.Value, contents: Sequence[ir.Content]) -> Iterator[tuple[ir.Value, ir.Content]]:
    """The numbers of each content of `x`."""
    ends = itertools.accumulate(content.features for content in contents)
    for end, content in zip(ends, contents, strict=True):
        yield (
            (x if len(contents) == 1 else ir.Slice(end - content.features or None, end)(x)),
            content,
        )


def placements(source: Sequence[Index], target: Sequence[Index]) -> Iterator[tuple[int, ...]]:
    """The ways to lay the `source` axes among the `target` axes: several on pairs of labels."""
    for positions in itertools.combinations(range(len(target)), len(source)):
        if all(target[i].name == axis.name for i, axis in zip(positions, source, strict=True)):
            yield positions


def broadcast(
    scope: Scope,
    piece: Piece,
    axes: Sequence[Index],
    positions: Sequence[int],
    scale: Scale | None = None,
) -> Piece:
    """Repeats a piece along those of `axes` that are not at `positions`; cells at `scale`."""
    if len(positions) == len(axes):
        return piece
    own = dict(zip(positions, piece.layout.axes, strict=True))

    def size(axis: Index) -> int | ir.Value:
        cells = isinstance(axis, Cells)
        return scope.arguments.extent(scope.cells(axis.name, scale)) if cells else axis.size

    x = ir.Subscript((":", *(":" if i in own else None for i in range(len(axes)))))(piece.value)
    x = ir.resized(ir.Expand, x, [*(-1 if i in own else size(a) for i, a in enumerate(axes)), -1])
    laid = tuple(own.get(i, axis) for i, axis in enumerate(axes))
    return piece._replace(value=x, layout=piece.layout._replace(axes=laid))


def tiled(x: ir.Value, count: int) -> ir.Value:
    """`count` copies of the features, side by side."""
    gives = ir.TensorType((*x.shape[:-1], count * x.shape[-1]))
    return x if count == 1 else ir.runtime(apply(Attribute(x, "tile"), count), gives, 0)


def fixed_map(
    scope: Scope, name: str, hint: str, rows: Sequence[Sequence[float]], x: ir.Value
) -> ir.Value:
    """The constant matrix `rows` on each channel of `x`."""
    matrix = Constant(hint, tuple(tuple(entry + 0.0 for entry in row) for row in rows))
    channels = ir.unflatten(x, -1, len(rows[0])).shape[-2]
    gives = ir.TensorType((*x.shape[:-1], channels * len(rows)))
    term = apply(scope.member(name, apply("FixedMap", matrix)), x)
    return ir.runtime(term, gives, 2 * len(rows[0]) * gives.numbers)


class Operands:
    """With `centre`, invariant numbers may be shifted as well as scaled."""

    def __init__(self, scope: Scope, centre: bool = True, scaling: str = "Standardize") -> None:
        self.scope, self.program, self.centre, self.scaling = scope, scope.program, centre, scaling
        self._pieces: dict[Port, list[Piece]] = {}

    def pieces(self, port: Port) -> list[Piece]:
        if port not in self._pieces:
            name, rows = self.program.name(port.name, port.site), port.site.rows
            found = slices(self.scope.numbers(port), self.program.contents(port))
            self._pieces[port] = [
                piece
                for x, content in found
                for piece in self._split(Piece(name, x, rows, content.layout), content)
            ]
        return self._pieces[port]

    def _split(self, piece: Piece, content: ir.Content) -> list[Piece]:
        typed = content.typed
        if typed and isinstance(typed.type, Point) and self.program.context.is_affine(typed):
            if typed.type.space in self.program.group.sliding:
                return []
            return self._on_orbits(piece, typed.type.space, content.channels)
        if typed is None:
            return [self._scaled(piece, unshifted(self.scaling, 1)) if content.summed else piece]
        if typed.type == Scalar(missing=True):
            return self._with_absences(piece, typed, content.channels)
        if not isinstance(typed.type, Category):
            return [self.standardized(piece, content.channels, self.centre)]
        classes = piece.layout.features // content.channels
        if content.summed:
            piece = self._scaled(piece, unshifted(self.scaling, 1))
        else:
            piece = self.named(piece._replace(gain=math.sqrt(classes)))
        if not content.extra:
            return [piece]
        by_channel = ir.unflatten(piece.value, content.channels, -1)
        ends = (None, -content.extra), (-content.extra, None)
        own, extra = (ir.flatten(ir.Slice(*each)(by_channel)) for each in ends)
        layout = Layout(piece.layout.axes, content.channels * content.extra)
        return [piece._replace(value=own), piece._replace(value=extra, layout=layout)]

    def _with_absences(self, piece: Piece, typed: Typed, channels: int) -> list[Piece]:
        """The standardized numbers with 0 for NaN, and indicators of that, which have no sign."""
        scaled = self.standardized(piece, channels, self.centre)
        site = Site(rows=piece.rows, axes=tuple(axis.name for axis in piece.layout.axes))
        layout = self.program.group.layout(site, typed.model_copy(update={"flips": ()}))
        known, absent = (
            ir.like(scaled.value, apply(helper, scaled.value))
            for helper in ("zero_if_absent", "is_absent")
        )
        return [
            self.named(scaled._replace(value=known), "_known"),
            self.named(Piece(f"{piece.name}_absent", absent, piece.rows, layout), ""),
        ]

    def marked(self, piece: Piece, site: Site) -> Piece:
        """Where `site` has the grid, a category of its cells becomes a field that marks them."""
        cells, layout = piece.layout.fibre[-1] if piece.layout.fibre else None, piece.layout
        if not isinstance(cells, Cells) or cells.name not in site.axes:
            return piece
        if self.scope.scale(cells.name) or any(isinstance(axis, Cells) for axis in layout.axes):
            return piece
        axes = sorted([*layout.axes, self.program.group.axis(cells.name)], key=lambda a: a.name)
        position = [axis.name for axis in axes].index(cells.name) + 1
        x = ir.moved(ir.unflatten(piece.value, layout.channels, -1), -1, position)
        marks = Layout(tuple(axes), layout.channels, layout.fibre[:-1])
        return Piece(piece.name, x, piece.rows, marks, MARK_GAIN)

    def named(self, piece: Piece, suffix: str = "_features") -> Piece:
        """Makes the piece a statement, which the stage's layers can read."""
        return piece._replace(value=self.scope.let(piece.name + suffix, piece.value))

    def standardized(self, piece: Piece, channels: int, centre: bool, alike: bool = True) -> Piece:
        return self._scaled(piece, scaling(self.scaling, piece.layout, channels, centre, alike))

    def _scaled(self, piece: Piece, constructor: Term) -> Piece:
        member = self.scope.member(f"standardize_{piece.name}", constructor)
        return self.named(piece._replace(value=ir.Standardize(member)(piece.value)), "_scaled")

    def _on_orbits(self, point: Piece, space: str, channels: int) -> list[Piece]:
        """A point modulo the lattice: its phases along it, and its place across it."""
        lattice = self.program.group.lattice(space)

        def mapped(hint: str, rows: Sequence[Sequence[float]], x: ir.Value) -> ir.Value:
            return fixed_map(self.scope, f"{hint}_of_{point.name}", f"{space}_{hint}", rows, x)

        index, waves = self.program.group.waves(space)
        layout = Layout(point.layout.axes, channels * index.size)
        if index.images:
            layout = Layout(point.layout.axes, channels, (index,))
        turn = self.scope.member(f"turn_of_{point.name}", apply("PartOfTurn"))
        x = mapped("phases", lattice.waves, point.value)
        x = ir.like(x, apply("waves", apply(turn, x)))
        if any(phase for _, phase in waves):
            x = mapped("delays", [lattice.delayed(*each) for each in waves], x)
        pieces = [self.named(Piece(f"{point.name}_waves", x, point.rows, layout), "")]
        if lattice.across:
            # Rounding in the projection would be a component, which a scale of its own enlarges.
            rows = [
                [entry if abs(entry) > 1e-14 else 0.0 for entry in row] for row in lattice.across
            ]
            x = mapped("across", rows, point.value)
            across = point._replace(name=f"{point.name}_across", value=x)
            pieces.append(self.standardized(across, channels, self.centre, alike=False))
        return pieces

    def ones(self, site: Site) -> Piece:
        ones = self.scope.ones(self.scope.arguments.count(site.rows))
        return Piece(f"{site_name(site)}_start", ones, site.rows, Layout((), 1))
