"""Differences of points under `translate`.

A point's phases would not change if it alone moved by a lattice vector. Only moving all points
together is declared, so a stage also reads the steps between the points that it can hear.
"""

from collections.abc import Iterator

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Relation, Wiring
from gdldsl.lowering.operands import Operands, Piece, broadcast, placements, slices
from gdldsl.lowering.plan import as_tuple, call


class Displacements:
    def __init__(self, operands: Operands, wiring: Wiring, read: list[Port]) -> None:
        self.operands, self.wiring, self.read = operands, wiring, read
        self.program, self.unit = operands.program, operands.unit
        self.spaces = sorted(self.program.context.translated)

    def _points(self, site: Site, space: str) -> list[Piece]:
        """The points that an element of `site` starts from, on that site."""
        points, axes = [], self.program.group.axes(site)
        for port in filter(self.read.__contains__, self.wiring.feeds(site)):
            value = self.program.value(port)
            if any(c.typed and c.typed.type == Point(space=space) for c in value.contents):
                for code, content in slices(self.program.numbers(self.unit, port), value):
                    if content.typed and content.typed.type == Point(space=space):
                        code = self.unit.spread(code, port.site.rows, site.rows)
                        point = Piece(port.name, code, site.rows, content.layout)
                        found = placements(point.layout.axes, axes)
                        points += [broadcast(self.unit, point, axes, at) for at in found]
        return points

    def _reference(self, site: Site, space: str) -> Piece | None:
        """The first channel of the first point."""
        size = self.program.domains.dimensions(space)
        for point in self._points(site, space):
            count = point.layout.features // size
            layout = point.layout._replace(channels=point.layout.channels // count)
            code = point.code if count == 1 else f"{point.code}[..., :{size}]"
            return point._replace(code=code, layout=layout)
        return None

    def _step(self, point: Piece, code: str, space: str) -> Piece:
        channels = point.layout.features // self.program.domains.dimensions(space)
        piece = point._replace(name=f"{point.name}_step", code=code)
        return self.operands.standardized(piece, channels, centre=False)

    def _central(self, site: Site, space: str) -> str | None:
        """One point for each row: the mean reference over the axes."""
        reference = self._reference(site, space)
        if reference is None or not site.axes:
            return reference and reference.code
        return call(f"{reference.code}.mean", as_tuple(tuple(range(1, 1 + len(site.axes)))))

    def at(self, site: Site) -> Iterator[Piece]:
        """Steps among an element's own points, and from the centre of those that it hears."""
        for space in self.spaces:
            reference = self._reference(site, space)
            if reference is None:
                continue
            size = self.program.domains.dimensions(space)
            for point in self._points(site, space):
                if point.code != reference.code:
                    count = point.layout.features // size
                    origin = reference.code if count == 1 else f"{reference.code}.tile({count})"
                    yield self._step(point, f"{point.code} - {origin}", space)
            for centre in self._centres(site, reference, space):
                yield self._step(reference, f"{reference.code} - {centre}", space)

    def _centres(self, site: Site, reference: Piece, space: str) -> Iterator[str]:
        whole = tuple(i for i, axis in enumerate(site.axes, 1) if axis in self.wiring.whole_axes)
        if whole:
            yield call(f"{reference.code}.mean", as_tuple(whole), keepdim=True)
        # Only its own set: another may be empty, and the mean of that would not move.
        for link in self.wiring.broadcasts_into(site):
            if link.sender == site.rows:
                owners = self.unit.owners(site.rows, link.owner)
                centre = call("segment_mean", reference.code, owners)
                yield call("gather", centre, owners)

    def along(self, relation: Relation) -> Iterator[Piece]:
        """For each edge, the step from its source to its target."""
        for space in self.spaces:
            ends = [
                [
                    (site, code)
                    for site in self.wiring.on_rows(rows)
                    if (code := self._central(site, space))
                ]
                for rows in (relation.sender, relation.receiver)
            ]
            if all(ends):
                (site, source), (_, target) = (found[0] for found in ends)
                reference, graph = self._reference(site, space), self.unit.graph(relation)
                assert reference is not None
                code = f"gather({target}, {graph}.target) - gather({source}, {graph}.source)"
                step = Piece(relation.edges, "", relation.edges, reference.layout._replace(axes=()))
                yield self._step(step, code, space)
