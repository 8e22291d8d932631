"""Narrows the stages that give no `width`, where a layer of the usual one would cost too much.

The model is lowered with those widths halved, again and again, and each layer's cost is read off
the IR. The choice goes into the blueprint, so a stored model does not depend on this rule.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gdldsl import ir
from gdldsl.algebra.group import Group
from gdldsl.algebra.permutations import Cells
from gdldsl.blueprint.elementwise import Elementwise
from gdldsl.blueprint.model import Blueprint, ChosenWidth, Stage
from gdldsl.blueprint.networks import Local, Network, Wired
from gdldsl.diagnostics import Refusal
from gdldsl.lowering.maps.parameters import parameters_of, tells_labels_apart
from gdldsl.lowering.model import lower_program
from gdldsl.lowering.program import Program, features_of
from gdldsl.runtime.layouts import Layout

NARROWEST = 8
WIDENING = 4  # of a stage that reads only narrowed features


class LayerCost(NamedTuple):
    parameters: int
    between_labels: int  # the parameters of maps from each label to each other
    multiply_adds: int  # for one element: a row, a cell or a tuple of labels

    @property
    def excess(self) -> float:
        return max(cost / most for cost, most in zip(self, BUDGET, strict=True))

    def __str__(self) -> str:
        units = "parameters", "parameters between labels", "multiply-adds for each element"
        cost, most, unit = max(zip(self, BUDGET, units, strict=True), key=lambda c: c[0] / c[1])
        return f"about {cost:,} {unit}, against a budget of {most:,}"


# Weights between labels are used once a sample, like those of a plain layer of 256 x 256.
BUDGET = LayerCost(parameters=2**20, between_labels=2**16, multiply_adds=2**20)


def with_widths(blueprint: Blueprint) -> Blueprint:
    """The blueprint with its `widths` chosen, unless they are."""
    if blueprint.widths is not None:
        return blueprint
    widths = {}
    if any(isinstance(stage.operation, Local) for stage in _unsized(blueprint)):
        with suppress(Refusal):  # which lowering the result raises again, and locates
            widths = _Search(blueprint).widths()
    return blueprint.model_copy(update={"widths": widths})


def _unsized(blueprint: Blueprint) -> list[Stage]:
    built = (stage for stage in blueprint.stages if stage.built)
    return [s for s in built if isinstance(s.operation, Wired) and s.operation.width is None]


class _Search:
    """`usual` has the width of each stage that may be narrowed, and `least` how far."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.group = blueprint, Group(blueprint)
        self.stages = {stage.name: stage for stage in blueprint.stages}
        self.usual: dict[str, int] = {}
        self.least: dict[str, int] = {}
        self.unchanged = self._lowered({})
        for stage in _unsized(blueprint):
            layouts = list(self._layouts(stage))
            # Only where one number gives all its layouts can a spec ask for the usual ones.
            if len({layout.features for layout in layouts}) == 1:
                self.usual[stage.name] = layouts[0].features
                two_channels = (2 * layout.features // layout.channels for layout in layouts)
                self.least[stage.name] = max(NARROWEST, *two_channels, self._results(stage.name))

    def widths(self) -> dict[str, ChosenWidth]:
        chosen = self._within_budget()
        for name in self.stages:
            read = self._sources(*self.stages[name].operation.operands)
            if name in self.usual and name not in chosen and read and read <= chosen.keys():
                widest = max(sorted(read), key=lambda each: chosen[each].width)
                reason = f"it reads `{widest}`, of width {chosen[widest].width}"
                chosen |= self._narrowed(name, WIDENING * chosen[widest].width, reason)
        for terms in self._added():
            if narrowed := sorted(terms & chosen.keys()):
                first = min(narrowed, key=lambda each: chosen[each].width)
                width = max(chosen[first].width, *(self.least.get(n, 0) for n in terms))
                is_possible = all(self.usual.get(name, 0) > width for name in terms)
                for name in terms:
                    own = chosen.pop(name, None)
                    reason = own.reason if own else f"it is added to `{first}`"
                    chosen |= self._narrowed(name, width, reason) if is_possible else {}
        return {name: chosen[name] for name in self.stages if name in chosen}

    def _narrowed(self, name: str, width: int, reason: str) -> dict[str, ChosenWidth]:
        width, usual = max(width, self.least[name]), self.usual[name]
        return {name: ChosenWidth(width=width, usual=usual, reason=reason)} if width < usual else {}

    def _within_budget(self) -> dict[str, ChosenWidth]:
        """The widest that is. If none is, the widest that costs at most twice the cheapest."""
        names = [name for name in self.usual if isinstance(self.stages[name].operation, Local)]
        tried = {name: {self.usual[name]: self._cost(self.unchanged, name)} for name in names}
        while halved := {
            name: half
            for name, costs in tried.items()
            if costs[min(costs)].excess > 1 and (half := min(costs) // 2) >= self.least[name]
        }:
            module = self._lowered(halved)
            for name, width in halved.items():
                tried[name][width] = self._cost(module, name)
        chosen: dict[str, ChosenWidth] = {}
        for name, costs in tried.items():
            cheapest = min(cost.excess for cost in costs.values())
            most = 1 if cheapest <= 1 else 2 * cheapest
            width = max(width for width, cost in costs.items() if cost.excess <= most)
            reason = f"a layer would have {costs[self.usual[name]]}"
            chosen |= self._narrowed(name, width, reason)
        return chosen

    def _lowered(self, widths: Mapping[str, int]) -> ir.Module:
        widths = dict(widths)
        for terms in self._added():
            if tried := [widths[name] for name in terms if name in widths]:
                widths |= dict.fromkeys(terms, min(tried))
        trial = {name: ChosenWidth(width=n, usual=n, reason="") for name, n in widths.items()}
        blueprint = self.blueprint.model_copy(update={"widths": trial})
        return lower_program(Program(blueprint, self.group, is_trial=True))

    def _layouts(self, stage: Stage) -> Iterator[Layout]:
        """Those of the scalars in its states and in the features that it gives."""
        if state := self.unchanged.states.get(stage.name):
            yield from (layouts[0] for layouts in state.layouts.values())
        for site in () if stage.projects_to else stage.built:
            yield self.unchanged.contents[stage.name, site][0].layout

    def _results(self, name: str) -> int:
        """The most numbers that an output which depends on the stage has for one element."""
        readers = {name}
        for stage in self.blueprint.stages:
            if readers & set(stage.operation.operands):
                readers.add(stage.name)
        outputs = (o for o in self.blueprint.outputs if o.source in readers)
        contents = (self.unchanged.contents[o.source, o.site.canonical] for o in outputs)
        return max(map(features_of, contents), default=0)

    def _sources(self, *fields: str) -> set[str]:
        """The inputs and networks that these come from, through any pools and sums."""
        found = set(fields)
        for stage in reversed(self.blueprint.stages):
            if stage.name in found and not isinstance(stage.operation, Network):
                found = found - {stage.name} | set(stage.operation.operands)
        return found

    def _added(self) -> list[set[str]]:
        """The sets of stages without a `width` whose features meet one by one, and so need one."""
        unsized = {stage.name for stage in _unsized(self.blueprint) if not stage.projects_to}
        sets, context = list[set[str]](), self.blueprint.context()
        for stage in self.blueprint.stages:
            if isinstance(stage.operation, Elementwise) and stage.operation.pairs_features(context):
                terms = self._sources(stage.name) & unsized
                terms = terms.union(*(other for other in sets if other & terms))
                sets = [*(other for other in sets if not other & terms), terms]
        return sets

    def _cost(self, module: ir.Module, name: str) -> LayerCost:
        """That of the stage's costliest layer."""
        operation, context = self.stages[name].operation, self.blueprint.context()
        assert isinstance(operation, Wired)
        scales, modes = context.scales(operation.operands), operation.wiring(context).modes
        # A filter's cost is shared among the cells, of which it needs two for each mode.
        sides = {grid: tuple(2 * k or 1 for k in each) for grid, each in modes.items()}

        def cells(grid: str) -> int:
            fixed = self.group.grids[grid].shape(scales.get(grid, ()))
            return math.prod(fixed or sides.get(grid, ()))

        elements = max(
            math.prod(cells(a.name) if isinstance(a, Cells) else a.size for a in layouts[0].axes)
            for layouts in module.states[name].layouts.values()
        )
        stages = (member.callee for member in module.model.members if member.callee)
        *layers, _ = next(function for function in stages if function.stage == name).functions()
        costs = (_layer_cost(layer, elements, sides) for layer in layers)
        return max(costs, key=lambda cost: cost.excess, default=LayerCost(0, 0, 0))


def _layer_cost(layer: ir.Function, elements: int, sides: Mapping[str, Sequence[int]]) -> LayerCost:
    """Each size that comes with the data counts as 1, unless it is one of the `sides` of a grid."""

    def size(symbol: ir.Symbol) -> int:
        return sides[symbol.name][symbol.axis] if symbol.name in sides else 1

    maps = [member.map for member in layer.members if member.map]
    products = ir.summed(value.cost for value in layer.values()).multiply_adds
    return LayerCost(
        sum(map(parameters_of, maps)),
        sum(map(parameters_of, filter(tells_labels_apart, maps))),
        round(ir.evaluate(products, size) / elements),
    )
