"""Lowers `linear` and readouts: a sum of independent maps, so no parameter is redundant."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.grids import ConvolvedGrid, window_taps
from gdldsl.algebra.invariants import has_maps
from gdldsl.algebra.permutations import Cells
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Affine, Linear, working_site
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.stencils import dilated
from gdldsl.blueprint.wiring import Broadcast, Filter, Relation, Wiring
from gdldsl.diagnostics import Code, Refusal, listing
from gdldsl.lowering import positions
from gdldsl.lowering.links import receive, relation_name
from gdldsl.lowering.local import spectra, streams
from gdldsl.lowering.maps.cells import cell_axis, grids_of, without_cells
from gdldsl.lowering.maps.linear import across_shifts, linear
from gdldsl.lowering.maps.modules import Reach, Tied
from gdldsl.lowering.maps.spectral import check_independent, filtered, has_filters, is_filtered
from gdldsl.lowering.network import NetworkStage, Result
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Layout


class Term(NamedTuple):
    """A map of `piece`. If it is on edges, `into` is their graph; a `filter` replaces the map."""

    name: str
    piece: Piece
    is_own: bool = False
    into: ir.Value | None = None
    filter: Filter | None = None


class _Terms:
    """All that one part of a `linear` reads."""

    def __init__(self, network: NetworkStage, affine: Affine, wiring: Wiring, part: Part) -> None:
        self.network, self.scope, self.wiring = network, network.scope, wiring
        self.site, self.found = working_site(part), list[Term]()
        filters, own = wiring.filters_into(self.site), affine.own(wiring, part)
        if len(filters) > 1:
            message = (
                "`linear` takes one `spectrum`: two would each have a map of the element itself"
            )
            raise Refusal(Code.BAD_LOCALITY, message, "add two `linear` stages, or use `local`")
        filtered = [port for port in own if filters and port.site.rows == self.site.rows]
        for piece in self._pieces(filtered):
            self.found.append(Term(f"filter_{piece.name}", piece, filter=filters[0]))
        for piece in self._pieces(port for port in own if port not in filtered):
            x = self.scope.gather(piece.value, piece.rows, self.site.rows)
            self.found.append(Term(f"from_{piece.name}", piece._replace(value=x), is_own=True))
        receive(self, wiring, self.site)
        for end, rows in dict.fromkeys((end, other.rows) for end, other in wiring.ends(self.site)):
            side, graph = ir.SIDES[end], self.scope.arguments.graph(wiring.between_ends(self.site))
            self._add(f"from_{side}_", rows, partial(ir.at_end, graph=graph, side=side))

    def along(self, relation: Relation) -> None:
        stem, graph = f"along_{relation_name(relation)}_", self.scope.arguments.graph(relation)
        self._add(stem, relation.sender, lambda x: ir.at_end(x, graph, "source"), graph)
        for piece in self._pieces(self.wiring.edge_fields(relation)):
            self.found.append(Term(stem + piece.name, piece, into=graph))

    def filtered(self, where: Filter) -> None:
        """It has taken the place of the element's own map."""

    def everywhere(self, link: Broadcast) -> None:
        def summed(x: ir.Value) -> ir.Value:
            total = ir.segment("sum", x, self.scope.arguments.owners(link.sender, link.owner))
            return self.scope.gather(total, link.owner, self.site.rows)

        self._add("from_all_", link.sender, summed)

    def _add(
        self,
        stem: str,
        rows: str | None,
        carried: Callable[[ir.Value], ir.Value],
        into: ir.Value | None = None,
    ) -> None:
        for piece in self._pieces(port for port in self.network.ports if port.site.rows == rows):
            moved = piece._replace(value=carried(piece.value))
            self.found.append(Term(stem + piece.name, moved, into=into))

    def _pieces(self, ports: Iterable[Port]) -> list[Piece]:
        return [piece for port in ports for piece in self.network.operands.pieces(port)]


def _fits(offsets: range, side: int, wraps: bool) -> bool:
    """Whether each offset joins two cells, and no two join the same."""
    return (offsets[-1] - offsets[0] if wraps else max(offsets[-1], -offsets[0])) < side


class AffineStage(NetworkStage):
    def __init__(self, scope: Scope, stage: Stage, affine: Affine) -> None:
        wiring = affine.wiring(scope.program.context)
        # A shift under a sum would add the number of neighbours, which no affine map sees.
        sums = wiring.relations or wiring.filters or any(map(wiring.broadcasts_into, wiring.sites))
        super().__init__(scope, stage, centre=affine.bias and not sums)
        self.affine, self.wiring = affine, affine.wiring(scope.program.context, self.parts)
        self.reach, self.is_complete = Reach.of(self.wiring), isinstance(affine, Linear)
        self.placed_across: list[str] = []  # grids with a kernel for each place across the shifts
        if self.is_complete:
            layouts = [*self.read, *(Layout(self.group.axes(site), 1) for site in self.sites)]
            for name in dict.fromkeys(n for each in layouts for n in grids_of(each)):
                is_on_it = self.read and all(grids_of(each) == [name] for each in layouts)
                is_placed = positions.is_placed_across(scope, self.group.grids[name])
                if is_on_it and is_placed and name not in self.reach.modes:
                    self.placed_across.append(name)
                self._check_complete(self.group.grids[name])

    def _check_complete(self, grid: ConvolvedGrid) -> None:
        """On a grid that is not placed, it is a convolution, which must be all that there is."""
        name, scale, remedy = grid.name, self.scope.scale(grid.name), "use `local`"
        window = self.reach.windows.get(name, ())
        stencil = tuple(map(dilated, window, grid.sampling(scale).dilations))
        if name in self.reach.modes:
            check_independent(self.scope, name, stencil, self.reach)
            return
        if grid.is_placed:
            return
        if grid.cycle:
            reason = "whose shift is joined to another move"
        elif not grid.is_shifted:
            reason = "which has neither a shift, nor a fixed size with exact moves"
            remedy += f", or declare `shift({name})`"
        elif grid.is_partly_shifted and name not in self.placed_across:
            reason = "which shifts along some of its axes only"
            remedy += (
                f", or keep every field on `{name}`, and give it a fixed size with at most "
                f"{positions.LEARNED_CELLS:,} cells across those axes"
            )
        elif name in self.reach.whole:
            reason, remedy = "if each cell reads all others", "use `local`, or a `window`"
        elif not all(map(_fits, stencil, grid.shape(scale), grid.grid.wraps)):
            reason, remedy = "with a window wider than the grid", "use a narrower window"
        else:
            return
        message = f"`linear` cannot have one weight for each equivariant map on `{name}`, {reason}"
        raise Refusal(Code.BAD_DOMAINS, message, remedy)

    def _connects(self, source: Layout, target: Layout) -> bool:
        """Under shifts, a cell reads the taps of its window, or else only what all have alike."""
        if is_filtered(source, target, self.reach):
            is_connected = has_filters(self.scope, source, target, self.reach)
            if is_connected or grids_of(source)[0] not in self.reach.windows:
                return is_connected
        taps = []
        for name in grids_of(source):
            grid = self.group.grids[name]
            if name in self.reach.windows and name in grids_of(target) and not grid.is_placed:
                if grid.turns_approximately:
                    return True
                taps.append(window_taps(self.reach.windows[name], self.group.turns(name)))
        for name in self.placed_across:  # a small box has every kind of orbit of its places
            held = self.group.grids[name].across_shifts(self.scope.scale(name))
            box = tuple(range(min(side, 6 + side % 2)) for side in held)
            taps.append(window_taps(box, self.group.turns(name))._replace(name="_places"))
        shared = [n for n, g in self.group.grids.items() if not (g.is_placed and self.is_complete)]
        if any(isinstance(index, Cells) for side in (source, target) for index in side.fibre):
            shared = []
        source, target = (without_cells(side, shared) for side in (source, target))
        return has_maps(source._replace(axes=(*taps, *source.axes)), target)

    def lower(self) -> list[Result]:
        results = []
        for part in self.parts:
            terms = _Terms(self, self.affine, self.wiring, part).found
            if self.stage.projects_to:
                heads = self.heads(part)
                self._check_connected(terms, heads)
                sums = [self._sum(terms, part, head) for head in heads]
                results.append(self.projected(part, sums, centre=self.affine.bias))
            else:
                reads_rows = not all(term.is_own for term in terms)
                layout = self.hidden_layout(part.site, self.width, reads_rows)
                results.append(self._learned(terms, part, layout))
        return results

    def _learned(self, terms: list[Term], part: Part, layout: Layout) -> Result:
        """Scalars, and as much of each kind that flows as the terms can give."""
        kinds = streams.kinds_up_to(self.group, streams.degrees(self.group, self.read))
        targets = [
            target
            for target in (layout, *(streams.packed(layout, kind) for kind in kinds))
            if any(has_maps(term.piece.layout, target) for term in terms)
            or (target == layout and (self.affine.bias or not kinds))
        ]
        sums = [self._sum(terms, part, target) for target in targets or [layout]]
        return Result(ir.joined(sums), tuple(map(ir.Content, targets)))

    def _check_connected(self, terms: list[Term], heads: list[Layout]) -> None:
        target, pieces = heads[0], [term.piece for term in terms]
        read = {piece.name for piece in pieces if self._connects(piece.layout, target)}
        lost = dict.fromkeys(piece.name for piece in pieces if piece.name not in read)
        message = (
            f"the symmetry allows no linear map from {listing(lost) or 'these fields'} "
            f"to `{self.stage.projects_to}`"
        )
        remedy = "use `local`, which can multiply fields with each other"
        if not read and not (self.affine.bias and self._connects(Layout((), 1), target)):
            raise Refusal(Code.FORCED_ZERO, message, remedy)
        read |= {p.name for p in pieces for extra in heads[1:] if self._connects(p.layout, extra)}
        unread = (p for p in self.ports if self.program.name(p.name, p.site) in lost.keys() - read)
        self.program.ignored[self.stage.name].update(unread)

    def _filtered(self, term: Term, where: Filter, target: Layout, gain: float) -> ir.Value:
        """A filter takes cells as a batch, and so needs each to have the same map of itself."""
        source, x = term.piece.layout, term.piece.value
        for grid in (*grids_of(source), *grids_of(target)):
            is_batch = grids_of(source) == grids_of(target) and grid not in self.reach.convolved
            if not is_batch or self.group.grids[grid].is_placed or self.placed_across:
                message = (
                    f"a `linear` with a `spectrum` treats each cell of `{grid}` alone and alike"
                )
                remedy = (
                    f"declare `shift({grid})`, and mix its cells in another stage; or use `local`"
                )
                raise Refusal(Code.BAD_LOCALITY, message, remedy)
        each = Tied(self.scope, without_cells(source), without_cells(target), self.reach, False)
        filter_ = spectra.filter_of(term.name, where, each, gain)
        read, written = cell_axis(source), cell_axis(target)
        if read is None or written is None:
            return filter_(x)
        return ir.moved(filter_(ir.moved(x, read, 1)), 1, written)

    def _mapped(self, term: Term, target: Layout, gain: float, bias: bool) -> ir.Value:
        """A spectrum takes the place of a cell's own map, and a window adds to it."""
        given, found = (term.piece.layout, target, self.reach), []
        if self.placed_across:
            return across_shifts(self.scope, term.name, *given, gain)(term.piece.value)
        if has_filter := is_filtered(*given):
            found.append(filtered(self.scope, f"filter_{term.piece.name}", *given, gain))
        if not has_filter or grids_of(target)[0] in self.reach.windows:
            placed = self.is_complete
            found.append(linear(self.scope, term.name, *given, gain, placed=placed, bias=bias))
        x = self.operands.named(term.piece).value if len(found) > 1 else term.piece.value
        return ir.add(*(each(x) for each in found))

    def _position(self, part: Part, target: Layout) -> list[ir.Value]:
        """A filter is the same at every cell, so its bias tells them apart where they differ."""
        grids = (a for a in target.axes if isinstance(a, Cells) and a.name in self.reach.modes)
        pieces = (
            p for cells in grids for p in positions.features(self.scope, cells, part.site.rows)
        )
        return [
            linear(self.scope, p.name, p.layout, target, gain=positions.GAIN)(p.value)
            for p in pieces
            if has_maps(without_cells(p.layout), without_cells(target))
        ]

    def _sum(self, terms: list[Term], part: Part, target: Layout) -> ir.Value:
        values, bias, grids, reach = [], self.affine.bias, self.group.grids, self.reach
        if self.group.continuous or any(map(self.program.domains.sphere, reach.modes)):
            terms = [term for term in terms if self._connects(term.piece.layout, target)]
        placed = positions.has_own_weights(self.scope, target) or (
            self.is_complete and any(grids[name].is_placed for name in grids_of(target))
        )
        varying = {*reach.modes, *self.placed_across}
        varies = bias and terms and varying.intersection(grids_of(target))
        across = positions.bias_across_shifts(self.scope, "bias", target) if varies else None
        bias = bias and not across
        for term in terms:
            gain = term.piece.gain / math.sqrt(len(terms))
            if term.filter:
                values.append(self._filtered(term, term.filter, target, gain))
                continue
            is_own = term.is_own and not is_filtered(term.piece.layout, target, reach)
            has_bias = bias and is_own and not placed
            x = self._mapped(term, target, gain, has_bias)
            values.append(ir.into_targets("sum", x, term.into) if term.into else x)
            bias = bias and not has_bias
        if bias:
            ones = self.operands.ones(Site(rows=part.site.rows))
            gain = positions.GAIN if placed else 1
            constant = linear(self.scope, "bias", ones.layout, target, gain=gain, placed=placed)
            values.append(constant(ones.value))
        if self.affine.bias and not placed:
            values += [across] if across else self._position(part, target)
        if not values:
            message = f"without a bias, this map has nothing to read on {part.site}"
            raise Refusal(Code.FORCED_ZERO, message, "give it a field there, or a neighbour's")
        return ir.add(*values)
