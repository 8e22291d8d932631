"""The first state of `local`: each element's fields and position, mapped to learned features."""

import math
from typing import NamedTuple

from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import Cells, is_flowing
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Site
from gdldsl.lowering import maps, positions
from gdldsl.lowering.averaging import Averaging, unconstrained
from gdldsl.lowering.displacements import Displacements
from gdldsl.lowering.modules import ITSELF, Reach, is_uniform
from gdldsl.lowering.operands import Piece, broadcast, placements
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Program
from gdldsl.lowering.stage import NetworkStage
from gdldsl.lowering.unit import site_name
from gdldsl.runtime.layouts import Layout


class Offer(NamedTuple):
    """What an element starts from: `terms`, which are learned features already, and `pieces`."""

    terms: list[str]
    pieces: list[Piece]


class EmbeddingStage(NetworkStage):
    def __init__(self, program: Program, stage: Stage, local: Local) -> None:
        super().__init__(program, stage)
        self.local, self.wiring = local, local.wiring(program.context, self.parts)
        self.displacements = Displacements(self.operands, self.wiring, self.ports)
        self.layouts: dict[Site, Layout] = {}
        self.averaging: Averaging | None = None
        self._copied: dict[Piece, Piece] = {}

    def _prefix(self, site: Site) -> str:
        return f"{site_name(site)}_" if len(self.sites) > 1 else ""

    def _seen(self, piece: Piece) -> Piece:
        """The piece as the layers see it: when averaging, once for each group element."""
        if self.averaging is None:
            return piece
        if piece not in self._copied:
            code = self.averaging.copies(piece.name, piece.code, piece.layout)
            self._copied[piece] = piece._replace(code=code, layout=unconstrained(piece.layout))
        return self._copied[piece]

    def _table(self, port: Port, site: Site, width: int) -> str:
        self.program.spend(self.program.value(port).features * width)
        module = call("nn.Embedding", self.program.value(port).features, width)
        values = self.unit.get(self.program.operand(port.name, port.site))
        return call(self.unit.member(f"{self._prefix(site)}embed_{port.name}", module), values)

    def _is_listed(self, port: Port, site: Site) -> bool:
        """Whether it is a category that needs no indicators, since each value can have a row."""
        value = self.program.value(port)
        typed, still = value.contents[0].typed, not value.contents[0].layout.fibre
        is_single = value.positions and typed is not None and not typed.channels
        return is_single and still and port.site.axes == site.axes and not self.averaging

    def _offered(self, site: Site, reach: Reach = ITSELF) -> Offer:
        """On edges, the steps along them are among the pieces."""
        wiring, steps = self.wiring, self.displacements
        along = list(steps.along(wiring.between_ends(site))) if wiring.ends(site) else []
        layout, terms, pieces = self.layouts[site], [], [*steps.at(site), *along]
        for port in self.wiring.feeds(site):
            rows, is_listed = port.site.rows, self._is_listed(port, site)
            if is_listed and not reach.windows and not layout.fibre and is_uniform(layout):
                terms.append(
                    self.unit.spread(self._table(port, site, layout.channels), rows, site.rows)
                )
            elif (
                is_listed and reach.windows and self.program.value(port).features > layout.features
            ):
                code = self._table(port, site, layout.features)
                pieces.append(Piece(port.name, code, rows, Layout(layout.axes, layout.features)))
            else:
                pieces += [laid for p in self.operands.pieces(port) for laid in self._laid(p, site)]
        return Offer(terms, pieces)

    def _embed(
        self, site: Site, offer: Offer, reach: Reach = ITSELF, gain: float = 1.0
    ) -> list[str]:
        """The terms of an element's first state. Their weights depend on its position."""
        terms, layout = offer.terms, self.layouts[site]
        pieces = [p for p in offer.pieces if not is_flowing(p.layout) or has_maps(p.layout, layout)]
        bias = not terms and bool(pieces)
        if not terms and not pieces:
            pieces = [self.operands.ones(site)]
        gain /= math.sqrt(len(pieces) or 1)
        own, above = [], []
        for piece in map(self._seen, pieces):
            linear = self._from(piece, site, reach=reach, bias=bias, gain=gain)
            if piece.rows == site.rows:
                own.append((linear, piece.code))
            else:
                above.append(self.unit.spread(linear(piece.code), piece.rows, site.rows))
            bias = False
        return [*terms, *maps.summed(own), *above, *self._position(site)]

    def _from(
        self, piece: Piece, site: Site, reach: Reach = ITSELF, bias: bool = False, gain: float = 1.0
    ) -> maps.Map:
        name, layouts = (
            f"{self._prefix(site)}embed_{piece.name}",
            (piece.layout, self.layouts[site]),
        )
        reach, gain = reach._replace(frames=self.reach.frames), gain * piece.gain
        return maps.linear(
            self.program, self.unit, name, *layouts, reach=reach, bias=bias, gain=gain
        )

    def _position(self, site: Site) -> list[str]:
        """The terms by which the cells of a convolved grid differ."""
        program, unit, layout = self.program, self.unit, self.layouts[site]
        if not self.averaging and positions.has_own_weights(program, unit, layout):
            return [positions.learned_bias(program, unit, f"{self._prefix(site)}position", layout)]
        grids = (axis for axis in dict.fromkeys(self.group.axes(site)) if isinstance(axis, Cells))
        pieces = (p for cells in grids for p in positions.features(program, unit, cells, site.rows))
        return [self._from(piece, site, gain=0.5)(piece.code) for piece in map(self._seen, pieces)]

    def _laid(self, piece: Piece, site: Site) -> list[Piece]:
        """A pair of labels starts from the values at each of the two."""
        axes, piece = self.group.axes(site), self.operands.marked(piece, site)
        grids = {index.name for index in piece.layout.fibre if isinstance(index, Cells)}
        for name in grids - set(site.axes):
            # Where cells have no weights of their own, only the part on the grid reads a cell.
            is_marked = any(name in other.axes for other in self.wiring.sites)
            if is_marked and not self.unit.scale(name) and not self.group.grids[name].is_placed:
                return []
        found = list(placements(piece.layout.axes, axes))
        return [piece] if len(found) == 1 else [broadcast(self.unit, piece, axes, p) for p in found]
