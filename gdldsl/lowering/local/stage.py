"""What every recipe for `local` works on: the layouts and states of its sites, and its layers."""

from collections.abc import Sequence
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.permutations import Cells, unmoved
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.parts import Part, Site, sites_in_words
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.local.update import Update
from gdldsl.lowering.maps import hidden
from gdldsl.lowering.maps.averaging import Averaging, unconstrained
from gdldsl.lowering.maps.modules import Reach
from gdldsl.lowering.network import NetworkStage
from gdldsl.lowering.operands import Piece, broadcast, placements
from gdldsl.lowering.program import class_stem, site_name
from gdldsl.lowering.scope import Dropout, Scope
from gdldsl.runtime.layouts import Layout


class Layer(NamedTuple):
    """A function that is being written. The model had spent `weights` before it."""

    scope: Scope
    dropout: Dropout
    weights: int


class LocalStage(NetworkStage):
    """`schedule` has the sites that hold a state at first, and then those that each layer updates.

    The sites `on_edges` are made from their ends, after the last layer.
    """

    def __init__(self, scope: Scope, stage: Stage, local: Local) -> None:
        super().__init__(scope, stage, alike=bool(local.lipschitz))
        self.local, self.wiring = local, local.wiring(self.program.context, self.parts)
        self.schedule = self.wiring.schedule(self.sites, local.depth)
        self.on_edges = [site for site in self.sites if self.wiring.ends(site)]
        self.sites, self.reach = [*self.schedule[0], *self.on_edges], Reach.of(self.wiring)
        self.layouts = {site: self.result_layout(site) for site in self.sites}
        self.upstream = self.program.upstream[stage.name]
        self.orients = local.orient and self.program.blueprint.orients
        self.states: dict[Site, ir.Value] = {}
        self.vectors: dict[Site, ir.Value] = {}  # learned from those on a sphere that rotates
        self.averaging: Averaging | None = None
        self._copies: dict[Piece, Piece] = {}
        if local.method == "average":
            self._average()
        layouts = {site: (layout,) for site, layout in self.layouts.items()}
        copies = self.averaging.order if self.averaging else 1
        self.program.module.states[stage.name] = ir.State(dict(layouts), copies)

    def result_layout(self, site: Site) -> Layout:
        """That of its learned features, which is also the state's unless the stage averages."""
        reads_rows = bool(self.wiring.sending_sets(site) or self.wiring.ends(site))
        return self.hidden_layout(site, self.width, reads_rows)

    def targets(self, part: Part) -> list[Layout]:
        return self.heads(part) if self.stage.projects_to else [self.result_layout(part.site)]

    def prefix(self, site: Site) -> str:
        return f"{site_name(site)}_" if len(self.sites) > 1 else ""

    def laid(self, piece: Piece, site: Site) -> list[Piece]:
        """The piece as `site` reads it. A pair of labels reads the values at each of the two."""
        axes, piece = self.group.axes(site), self.operands.marked(piece, site)
        grids = {index.name for index in piece.layout.fibre if isinstance(index, Cells)}
        for name in grids - set(site.axes):
            # Where cells have no weights of their own, only the part on the grid reads a cell.
            is_marked = any(name in other.axes for other in self.wiring.sites)
            if is_marked and not self.scope.scale(name) and not self.group.grids[name].is_placed:
                return []
        found = list(placements(piece.layout.axes, axes))
        return (
            [piece] if len(found) == 1 else [broadcast(self.scope, piece, axes, p) for p in found]
        )

    def seen(self, piece: Piece) -> Piece:
        """The piece as the layers see it: when averaging, once for each group element."""
        if self.averaging is None:
            return piece
        if piece not in self._copies:
            copies = self.averaging.copies(piece.name, piece.value, piece.layout)
            self._copies[piece] = piece._replace(value=copies, layout=unconstrained(piece.layout))
        return self._copies[piece]

    def hold(self, site: Site, state: ir.Value) -> None:
        self.states[site] = self.scope.let(f"{self.prefix(site)}state", state)

    def warn_of_symmetry(self, cause: str, remedy: str) -> None:
        """The first stage that has a cause speaks for the others."""
        warnings, name = self.program.module.warnings, self.stage.name
        if not any(cause in str(each) for each in warnings):
            message = f"`{name}` may have more symmetry than was declared: {cause}"
            remedy += "; `orient=false` accepts it"
            warnings.append(Refusal(Code.FURTHER_SYMMETRY, message, remedy, name))

    def new_layer(self, sites: Sequence[object], kind: str = "Layer") -> Layer:
        name = self.stage.name
        summary = f"One layer of `{name}`, on {sites_in_words(sites)}."
        function = ir.Function(class_stem(name) + kind, summary, name)
        scope = Scope(self.program, function, self.local.fields)
        return Layer(scope, scope.dropout(self.local.dropout), self.program.weights)

    def update(self, scope: Scope, site: Site, among: Sequence[Site] = ()) -> Update:
        prefix = f"{site_name(site)}_" if len(among) > 1 else ""
        return Update(scope, self.local, self.wiring, self.layouts, self.states, site, prefix)

    def run(
        self,
        layer: Layer,
        name: str,
        count: int,
        before: Sequence[ir.Value | None],
        after: Sequence[ir.Value],
    ) -> list[ir.Value]:
        """The states after a list of `count` such layers; after a single one, if `count` is 0.

        The layer computes `after` from the states `before`, of which it may make some anew.
        """
        self.program.spend((self.program.weights - layer.weights) * max(count - 1, 0))
        arguments = ir.close(layer.scope.function, after, [x for x in before if x])
        member = self.scope.function.add(ir.Member(name, callee=layer.scope.function, count=count))
        carried = tuple(arguments.index(x) if x and count else None for x in before)
        return ir.items(ir.Call(member, carried)(*arguments))

    def advance(
        self, layer: Layer, name: str, count: int, sites: Sequence[Site], after: Sequence[ir.Value]
    ) -> None:
        states = self.run(layer, name, count, [self.states[site] for site in sites], after)
        for site, state in zip(sites, states, strict=True):
            self.hold(site, state)

    def _average(self) -> None:
        targets = [layout for part in self.parts for layout in self.targets(part)]
        read = [
            laid.layout
            for port in self.ports
            for site in [s for s in self.sites if port in self.wiring.feeds(s)] or [port.site]
            for piece in self.operands.pieces(port)
            for laid in self.laid(piece, site)
        ]
        read += [each for each in self.read if not any(isinstance(i, Cells) for i in each.fibre)]
        states = [Layout(layout.axes, 1) for layout in self.layouts.values()]
        alike = self.group.alike_cells(self.reach.convolved)
        for name in (n for n in self.group.grids if any(n in site.axes for site in self.sites)):
            if self.group.grids[name].turns_approximately and name in self.reach.windows:
                message = f"an average cannot turn the windows of `{name}` by an approximate move"
                raise Refusal(Code.BROKEN_SYMMETRY, message, "use the default `method`")
            if name not in alike:
                states.append(Layout((), 1, (self.group.components(name), self.group.phases(name))))
        averaging = Averaging(self.scope, [*read, *states, *targets])
        if averaging.order > 1:
            self.averaging, width = averaging, hidden.channels(self.width, ())
            self.reach = self.reach._replace(frames=averaging.elements)
            self.layouts = {
                site: Layout(tuple(map(unmoved, layout.axes)), width)
                for site, layout in self.layouts.items()
            }
