"""Prepares a stage's operands as pieces that a linear map can read."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gdldsl.algebra.permutations import Cells
from gdldsl.blueprint.field_types import Category, Point
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Site
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.scalings import scaling
from gdldsl.lowering.unit import Unit, site_name
from gdldsl.runtime.layouts import Index, Layout

MARK_GAIN = 3.0  # a mark is on one cell only


class Piece(NamedTuple):
    """Numbers of one layout on the rows `rows`. A map with `gain` gives them unit size."""

    name: str
    code: str
    rows: str | None
    layout: Layout
    gain: float = 1.0


def slices(code: str, value: Value) -> Iterator[tuple[str, Content]]:
    """The code for each content of a tensor."""
    ends = itertools.accumulate(content.features for content in value.contents)
    for end, content in zip(ends, value.contents, strict=True):
        part = f"{code}[..., {end - content.features or ''}:{end}]"
        yield (code if len(value.contents) == 1 else part), content


def placements(source: Sequence[Index], target: Sequence[Index]) -> Iterator[tuple[int, ...]]:
    """The ways to lay the `source` axes among the `target` axes: several on pairs of labels."""
    for positions in itertools.combinations(range(len(target)), len(source)):
        if all(target[i].name == axis.name for i, axis in zip(positions, source, strict=True)):
            yield positions


def broadcast(
    unit: Unit,
    piece: Piece,
    axes: Sequence[Index],
    positions: Sequence[int],
    scale: tuple[int, ...] | None = None,
) -> Piece:
    """Repeats a piece along those of `axes` that are not at `positions`; cells at `scale`."""
    if len(positions) == len(axes):
        return piece
    own = dict(zip(positions, piece.layout.axes, strict=True))
    slots = ", ".join(":" if i in own else "None" for i in range(len(axes)))
    sizes = (
        -1 if i in own else unit.cells(axis.name, scale) if isinstance(axis, Cells) else axis.size
        for i, axis in enumerate(axes)
    )
    code = call(f"{piece.code}[:, {slots}].expand", -1, *sizes, -1)
    laid = tuple(own.get(i, axis) for i, axis in enumerate(axes))
    return piece._replace(code=code, layout=piece.layout._replace(axes=laid))


class Operands:
    """With `centre`, invariant numbers may be shifted as well as scaled."""

    def __init__(self, program: Program, unit: Unit, centre: bool = True) -> None:
        self.program, self.unit, self.centre = program, unit, centre
        self.scaling, self.scalings = "Standardize", dict[str, str]()  # each result's module
        self._pieces: dict[Port, list[Piece]] = {}

    def name(self, port: Port) -> str:
        return self.program.operand(port.name, port.site).hint

    def pieces(self, port: Port) -> list[Piece]:
        if port not in self._pieces:
            value, name = self.program.value(port), self.name(port)
            found = slices(self.program.numbers(self.unit, port), value)
            self._pieces[port] = [
                piece
                for code, content in found
                for piece in self._split(Piece(name, code, port.site.rows, content.layout), content)
            ]
        return self._pieces[port]

    def _split(self, piece: Piece, content: Content) -> list[Piece]:
        typed = content.typed
        if typed and isinstance(typed.type, Point) and self.program.context.is_affine(typed):
            if typed.type.space in self.program.group.sliding:
                return []
            return self._on_orbits(piece, typed.type.space, content.channels)
        if typed is None:
            return [self._scaled(piece, call(self.scaling, 1)) if content.summed else piece]
        if not isinstance(typed.type, Category):
            return [self.standardized(piece, content.channels, self.centre)]
        classes = piece.layout.features // content.channels
        if content.summed:
            piece = self._scaled(piece, call(self.scaling, 1))
        else:
            piece = self.named(piece._replace(gain=math.sqrt(classes)))
        if not content.extra:
            return [piece]
        by_channel = f"{piece.code}.unflatten(-1, ({content.channels}, -1))"
        extra = Layout(piece.layout.axes, content.channels * content.extra)
        return [
            piece._replace(code=f"{by_channel}[..., :-{content.extra}].flatten(-2)"),
            piece._replace(code=f"{by_channel}[..., -{content.extra}:].flatten(-2)", layout=extra),
        ]

    def marked(self, piece: Piece, site: Site) -> Piece:
        """Where `site` has the grid, a category of its cells becomes a field that marks them."""
        cells, layout = piece.layout.fibre[-1] if piece.layout.fibre else None, piece.layout
        if not isinstance(cells, Cells) or cells.name not in site.axes:
            return piece
        if self.unit.scale(cells.name) or any(isinstance(axis, Cells) for axis in layout.axes):
            return piece
        axes = sorted([*layout.axes, self.program.group.axis(cells.name)], key=lambda a: a.name)
        position = [axis.name for axis in axes].index(cells.name) + 1
        code = f"{piece.code}.unflatten(-1, ({layout.channels}, -1)).movedim(-1, {position})"
        marks = Layout(tuple(axes), layout.channels, layout.fibre[:-1])
        return Piece(piece.name, code, piece.rows, marks, MARK_GAIN)

    def named(self, piece: Piece, suffix: str = "_features") -> Piece:
        """Holds the piece in a variable, so that it is computed once."""
        if piece.code.isidentifier():
            return piece
        return piece._replace(code=self.unit.let(piece.name + suffix, piece.code))

    def standardized(self, piece: Piece, channels: int, centre: bool, alike: bool = True) -> Piece:
        module = scaling(self.program, self.scaling, piece.layout, channels, centre, alike)
        return self._scaled(piece, module)

    def _scaled(self, piece: Piece, module: str) -> Piece:
        member = self.unit.member(f"standardize_{piece.name}", module)
        piece = self.named(piece._replace(code=call(member, piece.code)), "_scaled")
        self.scalings[piece.code] = member
        return piece

    def _on_orbits(self, point: Piece, space: str, channels: int) -> list[Piece]:
        """A point modulo the lattice: its phases along it, and its place across it."""
        lattice = self.program.group.lattice(space)

        def mapped(hint: str, rows: Sequence[Sequence[float]], code: str = point.code) -> str:
            matrix = repr(tuple(tuple(x + 0.0 for x in row) for row in rows))
            constant = self.program.constant((space, hint), f"{space}_{hint}", matrix)
            member = self.unit.member(f"{hint}_of_{point.name}", call("FixedMap", constant))
            return call(member, code)

        index, waves = self.program.group.waves(space)
        layout = Layout(point.layout.axes, channels * index.size)
        if index.images:
            layout = Layout(point.layout.axes, channels, (index,))
        turn = self.unit.member(f"turn_of_{point.name}", "PartOfTurn()")
        code = call("waves", call(turn, mapped("phases", lattice.waves)))
        if any(phase for _, phase in waves):
            code = mapped("delays", [lattice.delayed(*each) for each in waves], code)
        pieces = [self.named(Piece(f"{point.name}_waves", code, point.rows, layout), "")]
        if lattice.across:
            # Rounding in the projection would be a component, which a scale of its own enlarges.
            rows = [[x if abs(x) > 1e-14 else 0.0 for x in row] for row in lattice.across]
            across = point._replace(name=f"{point.name}_across", code=mapped("across", rows))
            pieces.append(self.standardized(across, channels, self.centre, alike=False))
        return pieces

    def ones(self, site: Site) -> Piece:
        code = call(self.unit.member("ones", "Ones()"), self.unit.count(site.rows))
        return Piece(f"{site_name(site)}_start", code, site.rows, Layout((), 1))
