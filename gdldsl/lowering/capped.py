"""Lowers a `local` with `lipschitz=`: a plain stack of linear maps and folds.

The embedding, each layer and the head get equal shares of the cap. Each adds up upper bounds on the
norms of its maps, and is scaled down if their sum is above its share, whatever the weights are.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local, working_site
from gdldsl.blueprint.operation import Port
from gdldsl.blueprint.parts import Part, Site
from gdldsl.lowering import maps, spectra
from gdldsl.lowering.cells import cell_axis, grids_of
from gdldsl.lowering.layer import ACTIVATIONS, Update, normalized
from gdldsl.lowering.local import LocalStage
from gdldsl.lowering.modules import ITSELF, Reach
from gdldsl.lowering.operands import Piece
from gdldsl.lowering.plan import Binding, call
from gdldsl.lowering.program import Content, Program, Value
from gdldsl.lowering.uncappable import check_cap, is_discrete
from gdldsl.lowering.unit import Unit, Variable
from gdldsl.runtime.layouts import Layout

NORMS = {"Dense": "dense_norm", "EquivariantLinear": "tied_norm", "Convolution": "kernel_norm"}
STEEPEST_SLOPES = {"silu": 1.1, "gelu": 1.13}


class Norms:
    """Adds maps to a unit, and collects the code for their bounds."""

    def __init__(self, program: Program, unit: Unit) -> None:
        self.program, self.unit, self.codes = program, unit, list[str]()

    def mapped(
        self,
        name: str,
        piece: Piece,
        target: Layout,
        reach: Reach = ITSELF,
        factors: Sequence[str] = (),
        **options: bool,
    ) -> str:
        """A new map of `piece`, whose numbers were multiplied by `factors`.

        A mean over cells that `target` lacks has a norm of at most 1.
        """
        read, written = grids_of(piece.layout), grids_of(target)
        linear = maps.linear(
            self.program,
            self.unit,
            name,
            piece.layout,
            target,
            reach=reach,
            gain=piece.gain,
            **options,
        )
        repeats = [f"{self.unit.cells(grid)} ** 0.5" for grid in written if grid not in read]
        self.codes.append(" * ".join([self._of(linear.member, linear.member), *factors, *repeats]))
        return linear(piece.code)

    def add_filter(self, member: str) -> None:
        """No function of an eigenvalue is above 1 in size."""
        self.codes.append(f"*({self._of(member, 'each')} for each in {member}.maps)")

    def _of(self, member: str, code: str) -> str:
        (built,) = (each.code for each in self.unit.members if member == f"self.{each.name}")
        return call(next(norm for kind, norm in NORMS.items() if f"{kind}(" in built), code)

    def factor(self, cap: str) -> str:
        code = call("within_cap", cap, *self.codes) if self.codes else "1.0"
        return self.unit.let("shrink", code)


class CappedStage(LocalStage):
    def __init__(self, program: Program, stage: Stage, local: Local) -> None:
        super().__init__(program, stage, local)
        check_cap(program.context, local, self.wiring, self.sites)
        self.operands.scaling, self.rescaling = "StandardizeAlike", "RescaleAlike"
        self.reach = self.reach._replace(whole=self.reach.whole - set(self.group.grids))

    def lower(self) -> list[tuple[str, Value]]:
        unit, depth = self.unit, self.local.depth
        slope = STEEPEST_SLOPES.get(self.local.activation or "", 1.0)
        cap, at = unit.variable("cap"), len(unit.steps)
        self.cap = unit.share(cap)
        if of_edges := self._embed_all(cap):
            self._capped_layers(self.schedule[1], 1, of_edges)
        for sites, run in itertools.groupby(self.schedule[1 + bool(of_edges) :]):
            self._capped_layers(sites, len(list(run)), {})
        results = self._heads(cap)
        whole = repr((self.local.lipschitz or 0) / slope**depth)
        if any(member.name == "rescale" for member in unit.members):
            whole = f"({whole} / self.rescale.factor())"
        unit.steps.insert(
            at, Binding(cap, f"{whole} ** (1 / {depth + 2})", "for each of the steps")
        )
        return results

    def _embed_all(self, cap: str) -> dict[Site, Variable]:
        """Only the maps of real operands count towards the cap.

        Returns what each site hears of its edges' fields: a hop, which the first layer takes.
        """
        norms, own, heard = Norms(self.program, self.unit), {}, {}
        for site in self.schedule[0]:
            ones = self.operands.ones(site)
            start = [self._from(ones, site, gain=0.5)(ones.code), *self._position(site)]
            scaled, fixed = self._terms(site, self._own_pieces(site), norms)
            own[site] = scaled, start + fixed
            heard[site] = self._terms(site, self._edge_pieces(site), norms)
        shrink, of_edges = norms.factor(cap), {}

        def shrunk(scaled: list[str], fixed: list[str]) -> list[str]:
            return [f"{shrink} * ({' + '.join(scaled)})"] * bool(scaled) + fixed

        for site in self.schedule[0]:
            self._start(site, shrunk(*own[site]))
            if terms := shrunk(*heard[site]):
                variable = self.unit.let(f"{self._prefix(site)}of_edges", " + ".join(terms))
                of_edges[site] = self.unit.share(variable)
        return of_edges

    def _terms(
        self, site: Site, pieces: Iterator[tuple[Port, Piece, Piece]], norms: Norms
    ) -> tuple[list[str], list[str]]:
        scaled, fixed = [], []
        for port, piece, laid in pieces:
            if is_discrete(self.program.context, port):
                code = self._from(laid, site, gain=0.7)(laid.code)
                fixed.append(self.unit.spread(code, laid.rows, site.rows))
                continue
            scaling = self.operands.scalings.get(piece.code)
            factors = [f"{scaling}.factor()"] * bool(scaling)
            # Laid on pairs of labels, each number stands in several places.
            copies = _elements(laid.layout) // _elements(piece.layout)
            factors += [f"{copies} ** 0.5"] * (copies > 1)
            name = f"{self._prefix(site)}embed_{piece.name}"
            scaled.append(norms.mapped(name, laid, self.layouts[site], factors=factors))
        return scaled, fixed

    def _own_pieces(self, site: Site) -> Iterator[tuple[Port, Piece, Piece]]:
        """Each piece of each operand, and that piece as `site` reads it."""
        for port in self.wiring.feeds(site):
            for piece in self.operands.pieces(port):
                yield from ((port, piece, laid) for laid in self._laid(piece, site))

    def _edge_pieces(self, site: Site) -> Iterator[tuple[Port, Piece, Piece]]:
        for relation in self.wiring.relations_into(site) if site in self.schedule[1] else ():
            for port in self.wiring.edge_fields(relation):
                for piece in self.operands.pieces(port):
                    code = call("balanced_sum", piece.code, f"{self.unit.graph(relation)}.target")
                    yield port, piece, piece._replace(code=code, rows=site.rows)

    def _capped_layers(self, sites: list[Site], count: int, of_edges: dict[Site, Variable]) -> None:
        before, (layer, dropout) = self.program.weights, self._new_layer()
        norms, updates = Norms(self.program, layer), []
        for site in sites:
            layer.get(self.states[site])
            updates.append(self._update(layer, site, sites))
            self._hear_capped(updates[-1], norms)
        shrink, results = norms.factor(layer.get(self.cap)), []
        for update in updates:
            code = f"{shrink} * {update.total}"
            if update.site in of_edges:
                code += f" + {layer.get(self.cap)} * {layer.get(of_edges[update.site])}"
            code = normalized(self.local, code, update.layout) if self.local.norm else code
            if self.local.activation:
                code = call(ACTIVATIONS[self.local.activation], code)
            else:
                code = call("fold_half", code, update.layout.channels)
            results.append(update.let("updated", call(dropout, code) if dropout else code))
        self._repeat(layer, sites, results, "layers", count, before)

    def _hear_capped(self, update: Update, norms: Norms) -> None:
        site, unit, wiring = update.site, update.unit, self.wiring

        def hear(
            name: str, sender: Site, code: str, reach: Reach = ITSELF, bias: bool = False
        ) -> None:
            piece, name = Piece(name, code, site.rows, self.layouts[sender]), update.prefix + name
            update.add(norms.mapped(name, piece, update.layout, reach, shared=True, bias=bias))

        hear("own", site, update.own, self.reach, bias=True)
        for sender in wiring.across_axes(site):
            if sender != site:
                hear("across", sender, update.state(sender), self.reach)
            if set(grids_of(self.layouts[sender])) & wiring.whole_axes:
                own, cells = update.state(sender), cell_axis(self.layouts[sender])
                hear("all_cells", sender, f"{own}.mean({cells}, keepdim=True).expand_as({own})")
        for relation in wiring.relations_into(site):
            for sender in wiring.on_rows(relation.sender):
                code = call("balanced_neighbours", update.state(sender), unit.graph(relation))
                hear(f"along_{relation.edges}", sender, code)
        for link in wiring.broadcasts_into(site):
            for sender in wiring.on_rows(link.sender):
                owners = unit.owners(link.sender, link.owner)
                code = call("gather", call("segment_mean", update.state(sender), owners), owners)
                hear(f"all_{link.sender}", sender, code)
        for where in wiring.filters_into(site):
            member = spectra.state_filter(update, where)
            update.add(call(member, update.own, unit.laplacian(where)))
            norms.add_filter(member)

    def _heads(self, cap: str) -> list[tuple[str, Value]]:
        norms, codes = Norms(self.program, self.unit), dict[Part, list[str]]()
        for part in self.parts:
            site = working_site(part)
            state = Piece("state", self.unit.get(self.states[site]), site.rows, self.layouts[site])
            codes[part] = [norms.mapped("head", state, to, bias=True) for to in self._targets(part)]
        shrink, results = norms.factor(cap), []
        for part, heads in codes.items():
            heads = [f"{shrink} * {head}" for head in heads]
            learned = heads[0], Value((Content(self._state_layout(part.site)),))
            results.append(self.landed(part, heads) if self.stage.lands_in else learned)
        return results


def _elements(layout: Layout) -> int:
    return math.prod(axis.size for axis in layout.axes)
