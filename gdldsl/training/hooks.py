"""The user's own code in a training step: losses, and a transform of each batch."""

import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import NO_CLASS
from gdldsl.diagnostics import Code, GdlError, Span, error, listing, suggest
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.losses import soft_target
from gdldsl.training.objectives import LossFunction, Objective, Relative

Entries = dict[str, Tensor | int]
Transform = Callable[[Entries], Mapping[str, Tensor | int]]


@dataclass(frozen=True)
class Hooks:
    losses: Mapping[str, LossFunction] = field(default_factory=dict)
    transform: Transform | None = None

    def check(self, blueprint: Blueprint) -> None:
        """Raises GdlError."""
        outputs, options = [output.name for output in blueprint.outputs], blueprint.train
        if not isinstance(self.losses, Mapping) or not all(map(callable, self.losses.values())):
            remedy = f'write `losses={{"{outputs[0]}": function}}`'
            raise _fault("losses", "`losses` needs a function for each of its outputs", remedy)
        if self.transform is not None and not callable(self.transform):
            raise _fault("transform", "`transform` is no function", "give one that takes a dict")
        for name in self.losses:
            if name not in outputs:
                raise _fault("losses", f"there is no output `{name}`", suggest(str(name), outputs))
            if name in options.losses or name in options.balanced:
                option = f"{name}_loss" if name in options.losses else f"{name}_balance"
                message = f"`losses` and `{option}` both set the loss of `{name}`"
                raise _fault("losses", message, "keep one of them")

    def names(self) -> dict[str, str]:
        """By which a resumed run knows them."""
        losses = ", ".join(f"{_name(f)} for {name}" for name, f in sorted(self.losses.items()))
        return {"own_losses": losses or "none", "transform": _name(self.transform)}

    def applied(self, objectives: Sequence[Objective]) -> list[Objective]:
        return [replace(each, function=self.losses.get(each.output.name)) for each in objectives]

    def transformed(
        self, batch: DeviceBatch, objectives: Sequence[Objective], edges: Collection[str]
    ) -> DeviceBatch:
        """The transform gets copies, since a batch may come again."""
        assert self.transform
        given = batch.arguments | {o.output.name: soft_target(batch, o) for o in objectives}
        with _seeded_by_torch():
            found = self.transform(
                {name: x.clone() if isinstance(x, Tensor) else x for name, x in given.items()}
            )
        if not isinstance(found, Mapping) or found.keys() != given.keys():
            message = f"the transform must return a dict with {listing(given)}"
            raise _fault("transform", message, "change the one that it is given, and return it")
        targets, probabilities = {}, {}
        for objective in objectives:
            output = objective.output
            target = targets[output.name] = torch.as_tensor(found[output.name])
            is_by_row = output.name in batch.weights or output.name in batch.terms
            is_by_row |= isinstance(objective, Relative)
            if is_by_row and len(target) != len(batch.targets[output.name]):
                message = (
                    f"the transform changes the rows of `{output.name}`, which its loss weighs"
                )
                raise _fault("transform", message, "keep them; NaN or -1 leaves a target out")
            if output.classes and target.is_floating_point():
                probabilities[output.name], known = target, objective.known(target)
                targets[output.name] = torch.where(
                    known, target.argmax(output.class_axis), NO_CLASS
                )
        arguments = {name: found[name] for name in batch.arguments}
        for name, before in batch.tensors.items() if batch.run else ():
            after = torch.as_tensor(arguments[name])
            if after.shape != before.shape or (name in edges and not torch.equal(after, before)):
                message = f"the transform changes the rows of `{name}`, which a step has laid out"
                raise _fault("transform", message, "with `fanout` or `rollout`, change only values")
        return replace(
            batch, arguments=arguments, targets=targets, probabilities=probabilities, ends={}
        )


@contextmanager
def _seeded_by_torch() -> Iterator[None]:
    """A checkpoint has torch's generator alone, so that one decides numpy's and Python's."""
    seed, before = int(torch.randint(2**32, ())), (np.random.get_state(), random.getstate())
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])


def _name(function: object) -> str:
    return "none" if function is None else getattr(function, "__name__", type(function).__name__)


def _fault(argument: str, message: str, remedy: str) -> GdlError:
    return error(Code.ARGUMENT, message, Span(argument), remedy)
