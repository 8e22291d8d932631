"""Lowers `linear` and readouts: a sum of independent maps, so no parameter is redundant."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from gdldsl.algebra.grids import ConvolvedGrid, window_taps
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import Cells
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Affine, Linear, working_site
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.wiring import Filter
from gdldsl.diagnostics import Code, Refusal, listing
from gdldsl.lowering import maps, positions, spectra, streams
from gdldsl.lowering.cells import cell_axis, grids_of, moved, without_cells
from gdldsl.lowering.modules import Module, Reach
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import call, joined
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.stage import NetworkStage
from gdldsl.runtime.layouts import Layout


class Term(NamedTuple):
    """A piece, and a linear move from its rows to the stage's, which commutes with the map."""

    name: str
    piece: Piece
    carry: Callable[[str], str]
    is_own: bool = False
    carry_first_below: float = 0  # the move comes first if the piece is this narrow, relatively
    filter: Filter | None = None  # it takes the place of the map


def _calling(function: str, argument: str) -> Callable[[str], str]:
    return lambda code: call(function, code, argument)


class AffineStage(NetworkStage):
    def __init__(self, program: Program, stage: Stage, affine: Affine) -> None:
        wiring = affine.wiring(program.context)
        # A shift under a sum would add the number of neighbours, which no affine map sees.
        sums = wiring.relations or wiring.filters or any(map(wiring.broadcasts_into, wiring.sites))
        super().__init__(program, stage, centre=affine.bias and not sums)
        self.affine, self.wiring = affine, affine.wiring(program.context, self.parts)
        self.reach, self.is_complete = Reach.of(self.wiring), isinstance(affine, Linear)
        if self.is_complete:
            states = [Layout(self.group.axes(site), 1) for site in self.sites]
            for name in dict.fromkeys(n for each in (*self.read, *states) for n in grids_of(each)):
                self._check_complete(self.group.grids[name])

    def _check_complete(self, grid: ConvolvedGrid) -> None:
        """On a grid that is not placed, it is a convolution, which must be all that there is."""
        name, width = grid.name, self.reach.windows.get(grid.name, 1)
        scale, remedy = self.unit.scale(name), "use `local`"
        span = (width - 1) * grid.sampling(scale).dilation + 1
        fits = min((n if grid.grid.wrap else 2 * n - 1 for n in grid.shape(scale)), default=span)
        if grid.is_placed:
            return
        if grid.cycle:
            reason = "whose shift is joined to another move"
        elif not grid.is_shifted:
            reason = "which has neither a shift, nor a fixed size with exact moves"
            remedy += f", or declare `shift({name})`"
        elif name in self.reach.whole:
            reason, remedy = "if each cell hears all others", "use `local`, or a `window`"
        elif span > fits:
            reason, remedy = "with a window wider than the grid", "use a narrower window"
        else:
            return
        message = f"`linear` cannot have one weight for each equivariant map on `{name}`, {reason}"
        raise Refusal(Code.BAD_DOMAINS, message, remedy)

    def _connects(self, source: Layout, target: Layout) -> bool:
        """Under shifts, a cell reads the taps of its window, or else only what all have alike."""
        taps = []
        for name in grids_of(source):
            grid = self.group.grids[name]
            if name in self.reach.windows and name in grids_of(target) and not grid.is_placed:
                if grid.is_rough:
                    return True
                taps.append(window_taps(self.reach.windows[name], self.group.turns(name)))
        shared = [n for n, g in self.group.grids.items() if not (g.is_placed and self.is_complete)]
        if any(isinstance(index, Cells) for side in (source, target) for index in side.fibre):
            shared = []
        source, target = (without_cells(side, shared) for side in (source, target))
        return has_maps(source._replace(axes=(*taps, *source.axes)), target)

    def lower(self) -> list[tuple[str, Value]]:
        results = []
        for part in self.parts:
            terms = list(self._terms(part))
            if self.stage.lands_in:
                heads = self.heads(part)
                self._check_connected(terms, heads)
                codes = [self._sum(terms, part, head) for head in heads]
                results.append(self.landed(part, codes, centre=self.affine.bias))
            else:
                hears = not all(term.is_own for term in terms)
                layout = self.hidden_layout(part.site, self.affine.width, hears)
                results.append(self._learned(terms, part, layout))
        return results

    def _learned(self, terms: list[Term], part: Part, layout: Layout) -> tuple[str, Value]:
        """Scalars, and as much of each kind that flows as the terms can give."""
        kinds = streams.kinds_up_to(self.group, streams.degrees(self.group, self.read))
        targets = [
            target
            for target in (layout, *(streams.packed(layout, kind) for kind in kinds))
            if any(has_maps(term.piece.layout, target) for term in terms)
            or (target == layout and (self.affine.bias or not kinds))
        ]
        codes = [self._sum(terms, part, target) for target in targets or [layout]]
        return joined(codes), Value(tuple(map(Content, targets)))

    def _check_connected(self, terms: list[Term], heads: list[Layout]) -> None:
        target = heads[0]
        heard = {term.piece.name for term in terms if self._connects(term.piece.layout, target)}
        lost = dict.fromkeys(term.piece.name for term in terms if term.piece.name not in heard)
        message = (
            f"the symmetry allows no linear map from {listing(lost) or 'these fields'} "
            f"to `{self.stage.lands_in}`"
        )
        remedy = "use `local`, which can multiply fields with each other"
        if not heard and not (self.affine.bias and self._connects(Layout((), 1), target)):
            raise Refusal(Code.FORCED_ZERO, message, remedy)
        pieces = (term.piece for term in terms)
        heard |= {p.name for p in pieces for extra in heads[1:] if self._connects(p.layout, extra)}
        unheard = (port for port in self.ports if self.operands.name(port) in lost.keys() - heard)
        self.program.ignored[self.stage.name].update(unheard)

    def _on_rows(self, rows: str | None) -> list[Piece]:
        ports = (port for port in self.ports if port.site.rows == rows)
        return [piece for port in ports for piece in self.operands.pieces(port)]

    def _terms(self, part: Part) -> Iterator[Term]:
        site, wiring, unit = working_site(part), self.wiring, self.unit
        carry: Callable[[str], str]
        filters, own = wiring.filters_into(site), self.affine.own(wiring, part)
        if len(filters) > 1:
            message = (
                "`linear` takes one `spectrum`: two would each have a map of the element itself"
            )
            raise Refusal(Code.BAD_LOCALITY, message, "add two `linear` stages, or use `local`")
        filtered = [port for port in own if filters and port.site.rows == site.rows]
        for piece in (piece for port in filtered for piece in self.operands.pieces(port)):
            yield Term(f"filter_{piece.name}", piece, str, filter=filters[0])
        for port in (port for port in own if port not in filtered):
            for piece in self.operands.pieces(port):
                carry = partial(unit.spread, source=piece.rows, target=site.rows)
                yield Term(f"from_{piece.name}", piece, carry, is_own=True)
        for relation in wiring.relations_into(site):
            stem = f"along_{relation.edges}{'_reversed' * relation.backwards}_"
            for piece in self._on_rows(relation.sender):
                carry = _calling("sum_neighbours", unit.graph(relation))
                yield Term(stem + piece.name, piece, carry, carry_first_below=1)
            for port in wiring.edge_fields(relation):
                for piece in self.operands.pieces(port):
                    carry = _calling("segment_sum", f"{unit.graph(relation)}.target")
                    yield Term(stem + piece.name, piece, carry, carry_first_below=math.inf)
        for link in wiring.broadcasts_into(site):
            for piece in self._on_rows(link.sender):
                total = call("segment_sum", piece.code, unit.owners(link.sender, link.owner))
                carry = partial(unit.spread, source=link.owner, target=site.rows)
                yield Term(f"from_all_{piece.name}", piece._replace(code=total), carry)
        for end, rows in dict.fromkeys((end, other.rows) for end, other in wiring.ends(site)):
            name, graph = ("source", "target")[end], unit.graph(wiring.between_ends(site))
            for piece in self._on_rows(rows):
                yield Term(
                    f"from_{name}_{piece.name}", piece, _calling("gather", f"{graph}.{name}")
                )

    def _filtered(self, name: str, piece: Piece, where: Filter, target: Layout, gain: float) -> str:
        """A filter takes cells as a batch, and so needs each to have the same map of itself."""
        source = piece.layout
        for grid in (*grids_of(source), *grids_of(target)):
            is_batch = grids_of(source) == grids_of(target) and grid not in self.reach.windows
            if not is_batch or self.group.grids[grid].is_placed:
                message = (
                    f"a `linear` with a `spectrum` treats each cell of `{grid}` alone and alike"
                )
                remedy = (
                    f"declare `shift({grid})`, and mix its cells in another stage; or use `local`"
                )
                raise Refusal(Code.BAD_LOCALITY, message, remedy)
        each = Module(self.program, without_cells(source), without_cells(target), self.reach, False)
        member = spectra.filter_member(self.unit, name, where.spectrum, each, gain)
        read, written = cell_axis(source), cell_axis(target)
        if read is None or written is None:
            return call(member, piece.code, self.unit.laplacian(where))
        return moved(
            call(member, moved(piece.code, read, 1), self.unit.laplacian(where)), 1, written
        )

    def _sum(self, terms: list[Term], part: Part, target: Layout) -> str:
        codes, bias, grids = [], self.affine.bias, self.group.grids
        if self.group.flowing:
            terms = [term for term in terms if self._connects(term.piece.layout, target)]
        placed = positions.has_own_weights(self.program, self.unit, target) or (
            self.is_complete and any(grids[name].is_placed for name in grids_of(target))
        )
        for name, piece, carry, is_own, carry_first_below, where in terms:
            gain = piece.gain / math.sqrt(len(terms))
            if where:
                codes.append(self._filtered(name, piece, where, target, gain))
                continue
            member = maps.linear(
                self.program,
                self.unit,
                name,
                piece.layout,
                target,
                reach=self.reach,
                placed=self.is_complete,
                bias=bias and is_own and not placed,
                gain=gain,
            )
            bias = bias and (placed or not is_own)
            if piece.layout.features <= carry_first_below * target.features:
                codes.append(member(carry(piece.code)))
            else:
                codes.append(carry(member(piece.code)))
        if bias:
            ones = self.operands.ones(Site(rows=part.site.rows))
            layouts, gain = (ones.layout, target), positions.GAIN if placed else 1
            member = maps.linear(
                self.program, self.unit, "bias", *layouts, placed=placed, gain=gain
            )
            codes.append(member(ones.code))
        if not codes:
            message = f"without a bias, this map has nothing to read on {part.site}"
            raise Refusal(Code.FORCED_ZERO, message, "give it a field there, or a neighbour's")
        return " + ".join(codes)
