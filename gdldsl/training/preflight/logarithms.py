"""Refuses data in which a `log` meets a negative number, which its floor would hide."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from gdldsl.blueprint.arithmetic import Log
from gdldsl.blueprint.names import attribute
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.feed import Feed


@torch.no_grad()
def check_logarithms(model: nn.Module, feed: Feed) -> None:
    def check(name: str, _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if (arguments[0] < 0).any():
            raise error(
                Code.DATA_VALUE,
                f"`log` is taken of `{name}`, which is {float(arguments[0].min()):g} in this data",
                Span(feed.dataset.path),
                "correct the data, or make the operand positive, as `softplus` and `norm` do",
            )

    built = (stage for stage in feed.dataset.blueprint.stages if stage.built)
    logarithms = {s.name: s.operation.x for s in built if isinstance(s.operation, Log)}
    model.eval()
    with ExitStack() as hooks:
        for name, operand in logarithms.items():
            module = model.get_submodule(attribute(name))
            hooks.enter_context(module.register_forward_pre_hook(partial(check, operand)))
        for batch in feed.in_order() if logarithms else ():
            batch.results(model)
