"""What an element of a stage can depend on, among its operands and among the model's inputs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from gdldsl import ir
from gdldsl.blueprint.derivatives import Derivative, Stress
from gdldsl.blueprint.localities import (
    AllPairs,
    Along,
    Everywhere,
    GridSpectrum,
    Past,
    Radius,
    Search,
    Spectrum,
    Window,
)
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local, Wired, working_site
from gdldsl.blueprint.operation import Context, Port
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Pool, Transport
from gdldsl.blueprint.stencils import spans
from gdldsl.blueprint.sums import Combination
from gdldsl.blueprint.wiring import Wiring
from gdldsl.diagnostics import counted, listing
from gdldsl.explain.built import Built
from gdldsl.explain.sizes import Sizes
from gdldsl.explain.spans import Spans
from gdldsl.explain.words import box

Kind = Literal[
    "all",
    "within",
    "connected",
    "hops",
    "degrees",
    "distance",
    "nearest",
    "ends",
    "window",
    "past",
    "moment",
]
Steps = Counter[tuple[Kind, tuple[str, ...]]]
"""How far a signal can go in each manner. Stages in a row add up; operands take the larger."""


@dataclass(frozen=True)
class Step:
    kind: Kind
    domains: tuple[str, ...]
    amount: float | tuple[int, ...] | None  # hops, a distance, or the sides of a box of cells

    def __str__(self) -> str:
        names, amount = listing(self.domains, "or"), self.amount
        if isinstance(amount, tuple):
            return f"{box(amount)} cells of {names}"
        if self.kind == "within":
            return f"all of `{self.domains[0]}` in the same `{self.domains[1]}`"
        hops = counted(int(amount or 0), "hop")
        return {
            "all": f"all of {names}",
            "past": f"all earlier cells of {names}",
            "moment": f"all of {names} at each moment that it reaches",
            "connected": f"all that {names} connects",
            "degrees": f"the degrees in {names} of those that it reaches",
            "ends": f"both ends of {names}",
            "hops": f"{hops} along {names}",
            "nearest": f"{hops} among the nearest {names}",
            "distance": f"a distance of {amount or 0:g} in {names}",
        }[self.kind]


def reach_words(steps: Iterable[Step]) -> str:
    return "; ".join(map(str, steps)) or "itself"


class Reaches:
    """Upper bounds, from the wiring that the lowering follows. Each is over a stage's parts."""

    def __init__(self, built: Built, sizes: Sizes, costs: Mapping[str, ir.Cost]) -> None:
        self.costs = costs
        self.context, self.domains = built.program.context, built.program.domains
        self.stages = {stage.name: stage for stage in built.stages}
        self.spans = Spans(built.program.group.grids, self.domains, sizes)
        self.total: dict[tuple[str, Site], Steps] = {}
        self.own: dict[str, Steps] = {}
        for stage in built.stages:
            for part in stage.built_parts:
                self._add(stage, part)

    def _add(self, stage: Stage, part: Part) -> None:
        operation, port = stage.operation, Port(stage.name, part)
        read = operation.reads(self.context, [part])
        own: Steps = Counter()
        if isinstance(operation, Wired):
            own = _wired(self.context, operation, part)
        elif isinstance(operation, Prior):
            own = Counter({("distance", (operation.radius.points,)): operation.radius.r})
        elif isinstance(operation, Derivative):
            read = list(self._summands(read[0]))
        else:
            own = _carried(self.context, read, part) | _all_of(operation.mixes(part))
            stays = all(each.site.rows == part.site.rows for each in read)
            if stays and not isinstance(operation, Transport) and self.costs[stage.name].aggregated:
                own |= _all_of(part.site.domains)  # it mixes its rows, and does not declare how
        before: Steps = Counter()
        for each in read:
            before |= self.total.get((each.name, each.site), Counter())
        if isinstance(operation, Stress):
            rows = self.context.parts[operation.points][0].site.domains
            own = Counter({("all", rows): 1})
        elif isinstance(operation, Derivative):
            # An input moves each summand within reach, whose slope depends on its own reach.
            own = before
        self.total[stage.name, part.site] = before + own
        self.own[stage.name] = self.own.get(stage.name, Counter()) | own
        windows = operation.wiring(self.context).windows if isinstance(operation, Wired) else {}
        layers = {grid: [each] * own["window", (grid,)] for grid, each in windows.items()}
        self.spans.add(port, operation, read, layers)

    def _summands(self, total: Port) -> Iterator[Port]:
        """The parts of which `total` is a weighted sum."""
        ports = [total]
        for port in ports:
            operation = self.stages[port.name].operation if port.name in self.stages else None
            is_sum = isinstance(operation, Pool) and operation.by in ("sum", "mean")
            if operation and (is_sum or isinstance(operation, Combination)):
                ports += [p for p in operation.reads(self.context, [port.part]) if p not in ports]
            else:
                yield port

    def of_operands(self, stage: Stage) -> tuple[Step, ...]:
        """Windows count in the cells of the stage's own scale."""
        if isinstance(stage.operation, Derivative):
            return self.of_inputs(stage)
        own, operation = self.own[stage.name], stage.operation
        windows = operation.wiring(self.context).windows if isinstance(operation, Wired) else {}
        sides = {
            grid: tuple(1 + own["window", (grid,)] * (side - 1) for side in spans(stencil))
            for grid, stencil in windows.items()
        }
        return self._listed(own, sides | self.spans.blocks(stage))

    def of_inputs(self, stage: Stage) -> tuple[Step, ...]:
        total: Steps = Counter()
        for site in stage.built:
            total |= self.total[stage.name, site]
        return self._listed(total, self.spans.widest(stage))

    def _listed(self, steps: Steps, sides: dict[str, tuple[int, ...]]) -> tuple[Step, ...]:
        whole = {names[0] for kind, names in steps if kind == "all"}
        # On a line, all earlier cells hold any box of them.
        lines = {n[0] for kind, n in steps if kind == "past" and len(sides.get(n[0], ())) == 1}
        found = [Step("window", (g,), n) for g, n in sides.items() if max(n) > 1 and g not in lines]
        for (kind, names), amount in steps.items():
            if kind != "window":
                has_amount = kind in ("hops", "distance", "nearest")
                found.append(Step(kind, names, amount if has_amount else None))
        return tuple(s for s in found if s.kind == "all" or not self._moves_on(s) <= whole)

    def _moves_on(self, step: Step) -> set[str]:
        if step.kind in ("distance", "nearest"):
            return {n for p in step.domains for n in self.context.parts[p][0].site.domains}
        names = step.domains[:1] if step.kind == "within" else step.domains
        edges = {name: self.domains.edges(name) for name in names}
        return {end for name, each in edges.items() for end in (each.ends if each else [name])}


def _whole(rows: str, owner: str | None) -> Steps:
    return Counter({("within", (rows, owner)) if owner else ("all", (rows,)): 1})


def _all_of(names: Iterable[str]) -> Steps:
    return Counter({("all", (name,)): 1 for name in names})


def _lacked(source: Site, target: Site) -> Steps:
    """A map reads the whole of an axis that its target lacks."""
    return _all_of(Counter(source.axes) - Counter(target.axes))


def _carried(context: Context, read: list[Port], part: Part) -> Steps:
    steps: Steps = Counter()
    for port in read:
        steps |= _lacked(port.site, part.site)
        edges = context.domains.edges(part.site.rows)
        if part.site.rows and edges and port.site.rows in edges.ends:
            steps["ends", (part.site.rows,)] = 1
        elif port.site.rows and port.site.rows not in context.domains.lineage(part.site.rows):
            steps |= _whole(port.site.rows, part.site.rows)
    return steps


def _wired(context: Context, operation: Wired, part: Part) -> Steps:
    wiring, site = operation.wiring(context, [part]), working_site(part)
    steps: Steps = Counter()
    if isinstance(operation, Local):
        starts, *layers = wiring.schedule([site], operation.depth)
        steps = _all_of(
            n for n in operation.paired_sets(context) if any(s.rows == n for s in starts)
        )
    else:
        layers = [[site]]
        for port in operation.reads(context, [part]):
            steps |= _lacked(port.site, site)
    if site.rows and wiring.ends(site):
        steps["ends", (site.rows,)] = 1
        for _, end in wiring.ends(site):
            steps |= _lacked(end, site)
    for sites in layers:
        layer: Steps = Counter()
        for each in sites:
            layer |= _one_layer(context, wiring, each)
        steps += layer
    for where in operation.within:
        # Any other locality is made of relations, or else may reach all of its domains.
        if not isinstance(where, Search) and not any(where.directions(context.domains)):
            is_known = isinstance(
                where, Everywhere | Along | Window | Past | Spectrum | GridSpectrum
            )
            steps |= _all_of(() if is_known else where.domains)
    if isinstance(operation, Local) and operation.lipschitz:
        # A capped sum over neighbours divides by the degrees at both ends of each edge.
        relations = (r for each in layers[0] for r in wiring.relations_into(each))
        steps |= Counter({("degrees", (relation.edges,)): 1 for relation in relations})
    return steps


def _one_layer(context: Context, wiring: Wiring, site: Site) -> Steps:
    relations = wiring.relations_into(site)
    steps = _all_of(axis for axis in site.axes if axis in wiring.whole_axes)
    edge_fields = (port.site for each in relations for port in wiring.edge_fields(each))
    for other in (*wiring.senders(site), *edge_fields):
        steps |= _lacked(other, site)
    for link in wiring.broadcasts_into(site):
        shared = link.owner in context.domains.lineage(site.rows)
        steps |= _whole(link.sender, link.owner if shared else None)
    carrying = tuple(dict.fromkeys(each.edges for each in wiring.relations if not each.search))
    for relation in relations:
        search = relation.search
        if isinstance(search, Radius):
            steps |= Counter({("distance", (search.points,)): search.r})
        elif isinstance(search, AllPairs):
            steps |= _all_of([relation.sender])
        else:
            steps[("nearest", (search.points,)) if search else ("hops", carrying)] = 1
    for spectrum in (each.spectrum for each in wiring.filters_into(site)):
        if spectrum.filter == "rational":
            steps["connected", (spectrum.edges,)] = 1
        else:
            steps |= Counter({("hops", (spectrum.edges,)): spectrum.degree})
        if spectrum.laplacian == "normalized":
            steps["degrees", (spectrum.edges,)] = 1
    for axis in site.axes:
        if axis in wiring.windows:
            steps["window", (axis,)] = 1
        if axis in wiring.modes:
            steps["all" if all(wiring.modes[axis]) else "moment", (axis,)] = 1
        if axis in wiring.attended:
            steps["past", (axis,)] = 1
        if any(axis in graph.domains for graph in wiring.label_graphs):
            steps["hops", (axis,)] = 1
    return steps
