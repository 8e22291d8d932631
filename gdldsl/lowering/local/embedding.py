"""The first state of `local`: each element's fields and position, mapped to learned features."""

import math
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import Cells, has_continuous_action
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Relation
from gdldsl.ir.terms import apply
from gdldsl.lowering import positions
from gdldsl.lowering.local import tangents
from gdldsl.lowering.local.displacements import Displacements
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.maps import lookups
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.maps.modules import ITSELF, Reach, is_plain, is_uniform
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.program import features_of
from gdldsl.runtime.layouts import Layout


class Inputs(NamedTuple):
    """What an element starts from: `terms`, which are learned features already, and `pieces`."""

    terms: list[ir.Value]
    pieces: list[Piece]


class Embedding:
    """`edge_features` has the pieces on each relation's edges, which all layers read."""

    def __init__(self, stage: LocalStage) -> None:
        self.stage, self.scope, self.program = stage, stage.scope, stage.program
        self.displacements = Displacements(stage.operands, stage.wiring, stage.ports)
        self.edge_features: dict[Relation, list[Piece]] = {}

    def inputs(self, site: Site, reach: Reach = ITSELF) -> Inputs:
        """On edges, the steps along them are among the pieces."""
        stage, wiring, steps = self.stage, self.stage.wiring, self.displacements
        along = list(steps.along(wiring.between_ends(site))) if wiring.ends(site) else []
        layout, terms, pieces = stage.layouts[site], [], [*steps.at(site), *along]
        for port in wiring.feeds(site):
            rows, classes = port.site.rows, self._listed_classes(port, site)
            if classes and not reach.windows and not layout.fibre and is_uniform(layout):
                found = self._looked_up(port, site, classes, layout.channels)
                terms.append(self.scope.gather(found, rows, site.rows))
            elif reach.windows and classes > layout.features:
                found = self._looked_up(port, site, classes, layout.features)
                pieces.append(Piece(port.name, found, rows, Layout(layout.axes, layout.features)))
            else:
                pieces += [
                    each for p in stage.operands.pieces(port) for each in stage.laid(p, site)
                ]
        return Inputs(terms, pieces)

    def first_state(
        self, site: Site, inputs: Inputs, reach: Reach = ITSELF, gain: float = 1.0
    ) -> ir.Value:
        """Its weights depend on an element's position."""
        terms, layout = list(inputs.terms), self.stage.layouts[site]
        pieces = [
            p
            for p in inputs.pieces
            if not has_continuous_action(p.layout) or has_maps(p.layout, layout)
        ]
        share = gain / math.sqrt(len(pieces) or 1)
        pieces, filtered = tangents.embedded(self.stage, site, pieces, share)
        bias = not terms and bool(pieces)
        if not terms and not pieces:
            pieces = [self.stage.operands.ones(site)]
        gain /= math.sqrt(len(pieces) or 1)
        for piece in map(self.stage.seen, pieces):
            terms.append(self.mapped(piece, site, gain, reach, bias))
            bias = False
        return ir.add(*terms, *filtered, *self.position(site))

    def from_ends(self, site: Site, inputs: Inputs) -> ir.Value:
        """An edge starts from its own fields, its two ends, and their product."""
        stage, own = self.stage, self.first_state(site, inputs)
        graph = self.scope.arguments.graph(stage.wiring.between_ends(site))
        ends: dict[ir.Side, list[ir.Value]] = {side: [] for side in ir.SIDES}
        for end, other in stage.wiring.ends(site):
            side, layouts = ir.SIDES[end], (stage.layouts[other], stage.layouts[site])
            mapped = linear(self.scope, f"from_{side}", *layouts, shared=True)
            ends[side].append(mapped(ir.at_end(stage.states[other], graph, side)))
        found = [self.scope.let(side, ir.add(*terms)) for side, terms in ends.items() if terms]
        return ir.add(own, *found, *([ir.multiply(*found)] if len(found) == 2 else []))

    def mapped(
        self, piece: Piece, site: Site, gain: float, reach: Reach = ITSELF, bias: bool = False
    ) -> ir.Value:
        name, target = f"{self.stage.prefix(site)}embed_{piece.name}", self.stage.layouts[site]
        reach = reach._replace(frames=self.stage.reach.frames)
        embed = linear(self.scope, name, piece.layout, target, reach, gain * piece.gain, bias=bias)
        return embed(self.scope.gather(piece.value, piece.rows, site.rows))

    def position(self, site: Site) -> list[ir.Value]:
        """The terms by which the cells of a convolved grid differ."""
        stage, layout = self.stage, self.stage.layouts[site]
        name = f"{stage.prefix(site)}position"
        if not stage.averaging and positions.has_own_weights(self.scope, layout):
            return [positions.learned_bias(self.scope, name, layout)]
        if not stage.averaging and (bias := positions.bias_across_shifts(self.scope, name, layout)):
            return [bias]
        grids = (axis for axis in dict.fromkeys(stage.group.axes(site)) if isinstance(axis, Cells))
        pieces = (p for cells in grids for p in positions.features(self.scope, cells, site.rows))
        return [self.mapped(piece, site, gain=0.5) for piece in map(stage.seen, pieces)]

    def on_edges(self, relation: Relation) -> list[Piece]:
        """The fields on the edges and the steps along them, as one piece if no group moves them."""
        if relation not in self.edge_features:
            operands, ports = self.stage.operands, self.stage.wiring.edge_fields(relation)
            pieces = [piece for port in ports for piece in operands.pieces(port)]
            pieces = list(map(self.stage.seen, [*pieces, *self.displacements.along(relation)]))
            if len(pieces) > 1 and all(is_plain(piece.layout) for piece in pieces):
                joined = ir.joined([piece.value for piece in pieces])
                layout = Layout((), sum(piece.layout.channels for piece in pieces))
                pieces = [Piece(relation.edges, joined, relation.edges, layout)]
            self.edge_features[relation] = list(map(operands.named, pieces))
        return self.edge_features[relation]

    def _listed_classes(self, port: Port, site: Site) -> int:
        """Those of a category that needs no indicators, since each can have a row; otherwise 0."""
        contents, x = self.program.contents(port), self.program.value(port.name, port.site)
        layout, typed, _ = contents[0]
        is_single = ir.tensor(x.type).is_index and typed is not None and not typed.channels
        is_listed = is_single and not layout.fibre and port.site.axes == site.axes
        return features_of(contents) if is_listed and not self.stage.averaging else 0

    def _looked_up(self, port: Port, site: Site, classes: int, width: int) -> ir.Value:
        self.program.spend(classes * width)
        self.scope.note(lookups.NOTE)
        name, x = (
            f"{self.stage.prefix(site)}embed_{port.name}",
            self.program.value(port.name, port.site),
        )
        described = ir.LinearMap("Embedding", Layout((), classes), Layout((), width), False, 0)
        table = self.scope.member(name, apply("nn.Embedding", classes, width), described)
        return ir.runtime(apply(table, x), ir.TensorType((*x.shape, width)), 0)
