"""Rewrites a model's IR so that it can be traced: it neither searches nor waits for convergence."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from gdldsl import ir
from gdldsl.blueprint.model import Blueprint
from gdldsl.codegen import emit
from gdldsl.export.guards import guarded
from gdldsl.export.signature import Arguments, neighbour_lists
from gdldsl.ir.terms import Apply, Name, apply
from gdldsl.loading import model_class
from gdldsl.lowering import lower
from gdldsl.passes import optimized
from gdldsl.training.scaling.offsets import keep_float64


def fix_iterations(module: ir.Module, iterations: int) -> bool:
    """Gives each solve that would run until it converges so many steps. Returns whether any did."""
    is_changed = False
    for value in _values(module):
        if isinstance(op := value.op, ir.Filter) and op.is_rational:
            built = op.member.constructor
            assert isinstance(built, Apply)
            if "iterations" not in dict(built.keywords):
                keywords = (*built.keywords, ("iterations", iterations))
                op.member.constructor, is_changed = replace(built, keywords=keywords), True
    return is_changed


def list_neighbours(module: ir.Module, blueprint: Blueprint) -> None:
    """Each search reads its pairs from new arguments of `forward`."""
    lists = {}
    for listed in neighbour_lists(blueprint):
        names = filter(None, (listed.pairs, listed.shifts))
        lists[listed.points.name, listed.cell] = [
            module.take(name, ir.Structure("Argument"), ir.Argument(Name("Tensor")))
            for name in names
        ]
    for value in _values(module):
        if isinstance(search := value.op, ir.Search):
            points, owners, *cell = value.operands
            given = *lists[search.points, search.cell], points
            if search.reach is None:
                term = apply("listed_all_pairs", *given)
            elif cell:
                term = apply("listed_periodic_radius", *given, owners, search.reach, *cell)
            else:
                term = apply(f"listed_{search.by}", *given, search.reach)
            value.become(ir.runtime(term, value.type))


def _values(module: ir.Module) -> Iterator[ir.Value]:
    return (value for function in module.model.functions() for value in function.values())


def rebuilt(module: ir.Module, trained: nn.Module, blocks: Mapping[str, nn.Module]) -> nn.Module:
    """The model of the naive `module`, with the weights of `trained`."""
    model = model_class(emit(optimized(module)), module.name)(**copy.deepcopy(dict(blocks)))
    model.load_state_dict(trained.state_dict())
    keep_float64(model)
    return model.eval().requires_grad_(False)


def results(blueprint: Blueprint, model: nn.Module, arguments: Arguments) -> dict[str, Tensor]:
    """The outputs of a `model` that searches for itself, and so takes no lists of neighbours."""
    lists = {name for each in neighbour_lists(blueprint) for name in (each.pairs, each.shifts)}
    return _named(blueprint, model(**{k: v for k, v in arguments.items() if k not in lists}))


def _named(blueprint: Blueprint, result: Any) -> dict[str, Tensor]:
    names = [output.name for output in blueprint.outputs]
    return dict(zip(names, [result] if len(names) == 1 else result, strict=True))


class Traceable:
    """The function that a file holds. `running` is the stage that it is in, as after a failure."""

    def __init__(
        self,
        blueprint: Blueprint,
        trained: nn.Module,
        blocks: Mapping[str, nn.Module],
        iterations: int,
    ) -> None:
        module = lower(blueprint)
        fix_iterations(module, iterations)
        list_neighbours(module, blueprint)
        self.blueprint, self.model, self.running = blueprint, rebuilt(module, trained, blocks), ""
        for member in module.model.members:
            if member.callee:
                self._watch(self.model.get_submodule(member.name), member.callee.stage)

    def _watch(self, stage: nn.Module, name: str) -> None:
        stage.register_forward_pre_hook(lambda *_: setattr(self, "running", name))
        stage.register_forward_hook(lambda *_: setattr(self, "running", ""))

    def __call__(self, arguments: Arguments) -> dict[str, Tensor]:
        return guarded(self.blueprint, arguments, _named(self.blueprint, self.model(**arguments)))
