"""Differences of points under `translate`.

A point's phases would not change if it alone moved by a lattice vector. Only moving all points
together is declared, so a stage also reads the steps between the points within its reach.
"""

from collections.abc import Iterator

from gdldsl import ir
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Relation, Wiring
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.maps.spheres import by_area
from gdldsl.lowering.operands import Operands, Piece, broadcast, placements, slices, tiled


class Displacements:
    def __init__(self, operands: Operands, wiring: Wiring, read: list[Port]) -> None:
        self.operands, self.wiring, self.read = operands, wiring, read
        self.program, self.scope = operands.program, operands.scope
        self.spaces = sorted(self.program.context.translated)

    def at(self, site: Site) -> Iterator[Piece]:
        """Steps among an element's own points, and from the centre of those that it reads."""
        for space in self.spaces:
            if not (points := self._points(site, space)):
                continue
            reference = self._first_channel(points[0], space)
            for point in points:
                if point is not reference:
                    origin = tiled(reference.value, self._channels(point, space))
                    yield self._step(point, origin, space)
            for centre in self._centres(site, reference.value):
                yield self._step(reference, centre, space)

    def along(self, relation: Relation) -> Iterator[Piece]:
        """For each edge, the step from its source to its target."""
        for space in self.spaces:
            source, target = (
                self._central(on, space) for on in (relation.sender, relation.receiver)
            )
            if source and target:
                source, target = self._aligned(source, target)
                graph, name = self.scope.arguments.graph(relation), relation.edges
                end = Piece(name, ir.at_end(target.value, graph, "target"), name, source.layout)
                yield self._step(end, ir.at_end(source.value, graph, "source"), space)

    def _points(self, site: Site, space: str) -> list[Piece]:
        """The points that an element of `site` starts from, on that site."""
        points, axes = [], self.program.group.axes(site)
        for port in filter(self.read.__contains__, self.wiring.feeds(site)):
            contents = self.program.contents(port)
            if any(c.typed and c.typed.type == Point(space=space) for c in contents):
                for x, content in slices(self.scope.numbers(port), contents):
                    if content.typed and content.typed.type == Point(space=space):
                        x = self.scope.gather(x, port.site.rows, site.rows)
                        point = Piece(port.name, x, site.rows, content.layout)
                        found = placements(point.layout.axes, axes)
                        points += [broadcast(self.scope, point, axes, at) for at in found]
        return points

    def _channels(self, point: Piece, space: str) -> int:
        return point.layout.features // self.program.domains.dimensions(space)

    def _first_channel(self, point: Piece, space: str) -> Piece:
        if (count := self._channels(point, space)) == 1:
            return point
        layout = point.layout._replace(channels=point.layout.channels // count)
        return point._replace(value=ir.Slice(None, layout.features)(point.value), layout=layout)

    def _step(self, point: Piece, origin: ir.Value, space: str) -> Piece:
        step = point._replace(name=f"{point.name}_step", value=ir.subtract(point.value, origin))
        return self.operands.standardized(step, self._channels(point, space), centre=False)

    def _central(self, rows: str, space: str) -> Piece | None:
        """One point for each of `rows`: the first that they have, averaged over its axes.

        A grid with `past` stays, since its mean would hold later cells.
        """
        for site in self.wiring.on_rows(rows):
            if points := self._points(site, space):
                point, causal = (
                    self._first_channel(points[0], space),
                    self.program.blueprint.causal_axes,
                )
                kept = tuple(axis for axis in point.layout.axes if causal(axis.name))
                axes = [i for i, axis in enumerate(point.layout.axes, 1) if axis not in kept]
                names = [axis.name for axis in point.layout.axes]
                value = by_area(self.scope, point.value, names, names)
                value = ir.mean(value, *axes) if axes else value
                return point._replace(value=value, layout=point.layout._replace(axes=kept))
        return None

    def _aligned(self, *ends: Piece) -> Iterator[Piece]:
        """Each on the grid that one of them has kept."""
        axes = max((end.layout.axes for end in ends), key=len)
        for end in ends:
            if (positions := next(placements(end.layout.axes, axes), None)) is None:
                message = "the points at the two ends of these edges lie on different grids"
                raise Refusal(Code.BAD_DOMAINS, message, "pass one of them through `local` first")
            yield broadcast(self.scope, end, axes, positions)

    def _centres(self, site: Site, points: ir.Value) -> Iterator[ir.Value]:
        if whole := [i for i, axis in enumerate(site.axes, 1) if axis in self.wiring.whole_axes]:
            weighed = by_area(self.scope, points, site.axes, self.wiring.whole_axes)
            yield ir.mean(weighed, *whole, keepdim=True)
        # Only its own set: another may be empty, and the mean of that would not move.
        for link in self.wiring.broadcasts_into(site):
            if link.sender == site.rows:
                owners = self.scope.arguments.owners(site.rows, link.owner)
                yield ir.gather(ir.segment("mean", points, owners), owners)
