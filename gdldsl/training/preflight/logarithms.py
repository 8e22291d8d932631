"""Refuses data in which a `log` meets a negative number, which its floor would hide."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from gdldsl.blueprint.arithmetic import Log
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.feed import Feed


@torch.no_grad()
def check_logarithms(model: nn.Module, feed: Feed) -> None:
    data = feed.dataset
    with checking_logarithms([model.eval()], data.blueprint, data.path):
        for batch in feed.in_order() if _operands(data.blueprint) else ():
            batch.results(model)


@contextmanager
def checking_logarithms(
    models: Iterable[nn.Module], blueprint: Blueprint, path: str
) -> Iterator[None]:
    """Within, such a call of one of the `models` raises GdlError, about the data at `path`."""

    def check(name: str, _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if (arguments[0] < 0).any():
            raise error(
                Code.DATA_VALUE,
                f"`log` is taken of `{name}`, which is {arguments[0].min().item():g} in this data",
                Span(path),
                "correct the data, or make the operand positive, as `softplus` and `norm` do",
            )

    with ExitStack() as hooks:
        for model in models:
            for name, operand in _operands(blueprint).items():
                module = model.get_submodule(attribute(name))
                hooks.enter_context(module.register_forward_pre_hook(partial(check, operand)))
        yield


def _operands(blueprint: Blueprint) -> dict[str, str]:
    """Of each stage that is a `log`."""
    built = (stage for stage in blueprint.stages if stage.built)
    return {stage.name: stage.operation.x for stage in built if isinstance(stage.operation, Log)}
