"""The model in a form that can be traced: it neither searches nor waits for convergence."""

import copy
import sys
import traceback
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.codegen import emit
from gdldsl.diagnostics import Code, Refusal
from gdldsl.export.guards import guarded
from gdldsl.export.signature import Arguments, neighbour_lists
from gdldsl.loading import model_class
from gdldsl.lowering import lower
from gdldsl.passes import optimized
from gdldsl.runtime.geometry.lists import listed_nearest, listed_periodic_radius, listed_radius
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.segments import Segments
from gdldsl.training.scaling.offsets import keep_float64


def results(blueprint: Blueprint, model: nn.Module, arguments: Arguments) -> dict[str, Tensor]:
    """The outputs by name. The model is not given the neighbour lists among `arguments`."""
    lists = {name for each in neighbour_lists(blueprint) for name in (each.pairs, each.shifts)}
    result = model(**{name: value for name, value in arguments.items() if name not in lists})
    names = [output.name for output in blueprint.outputs]
    return dict(zip(names, [result] if len(names) == 1 else result, strict=True))


def fix_iterations(model: nn.Module, iterations: int) -> bool:
    """Gives each solve that would run until it converges so many steps. Returns whether any did."""
    solves: list[Any] = [m for m in model.modules() if getattr(m, "iterations", 0) is None]
    for solve in solves:
        solve.iterations = iterations
    return bool(solves)


class Traceable:
    """Today's compilation of `blueprint`, with the weights of `trained`.

    A stored module has the runtime of the release that trained it, which may not trace.
    """

    def __init__(
        self, blueprint: Blueprint, trained: nn.Module, blocks: Mapping[str, nn.Module]
    ) -> None:
        self.blueprint, self.lists = blueprint, neighbour_lists(blueprint)
        # The comment makes it a module of its own, in which the searches can be replaced.
        code = emit(optimized(lower(blueprint))) + "# to export\n"
        model = model_class(code, blueprint.name)(**copy.deepcopy(dict(blocks)))
        model.load_state_dict(trained.state_dict())
        self.model = model.eval().requires_grad_(False)
        keep_float64(model)

    def __call__(self, arguments: Arguments) -> dict[str, Tensor]:
        def given(field: str, periodic: bool) -> tuple[Any, Any]:
            found, *more = (
                e for e in self.lists if (e.points.name, bool(e.cell)) == (field, periodic)
            )
            if more:
                message = f"an export cannot search `{field}` in two different cells"
                raise Refusal(Code.EXPORT, message, "give the searches one `cell`", field)
            return arguments[found.pairs], found.shifts and arguments[found.shifts]

        def within_radius(
            field: str, points: Tensor, owners: Segments, r: float, cell: Tensor | None = None
        ) -> Neighbourhood:
            if cell is None:
                return listed_radius(given(field, False)[0], points, r)
            return listed_periodic_radius(*given(field, True), points, owners, r, cell)

        def nearest_points(field: str, points: Tensor, _: Segments, k: int) -> Neighbourhood:
            return listed_nearest(given(field, False)[0], points, k)

        namespace = vars(sys.modules[type(self.model).__module__])
        for search in (within_radius, nearest_points):
            # A helper has a `_` in front where the spec uses its name.
            name = search.__name__
            namespace[f"_{name}" if f"_{name}" in namespace else name] = search
        return guarded(self.blueprint, arguments, results(self.blueprint, self.model, arguments))

    def stage_of(self, failure: BaseException) -> str | None:
        """The stage within which a call raised `failure`."""
        frames = traceback.walk_tb(failure.__traceback__)
        callers = {id(frame.f_locals.get("self")) for frame, _ in frames}
        children = dict(self.model.named_children())
        stages = (s.name for s in self.blueprint.stages if attribute(s.name) in children)
        return next((name for name in stages if id(children[attribute(name)]) in callers), None)
