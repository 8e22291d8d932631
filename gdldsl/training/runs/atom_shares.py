"""Each atom's share of a model's energy. It needs torch alone, as LAMMPS is given a copy."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def with_shares(
    model: nn.Module, pools: Mapping[str, float], offsets: str, /, **arguments: object
) -> tuple[Any, Tensor]:
    """The result of `model(**arguments)`, and the atoms' energies: float64 [N].

    `pools` has the submodules that sum over the atoms, each with its factor.
    """
    given: dict[str, tuple[Any, ...]] = {}

    def keep(name: str, _: nn.Module, operands: tuple[Any, ...]) -> None:
        given[name] = operands

    with ExitStack() as hooks:
        for name, module in model.named_children():
            if name in (*pools, offsets):
                hooks.enter_context(module.register_forward_pre_hook(partial(keep, name)))
        result = model(**arguments)
    terms = [c * _apart(model, name, *given[name]) for name, c in pools.items()]
    if offsets in given:
        _, *rest = given[offsets]
        terms.append(_apart(model, offsets, torch.zeros_like(terms[0]), *rest))
    return result, torch.stack(terms).sum(0)[:, 0]


def _apart(model: nn.Module, name: str, x: Tensor, *others: Any) -> Tensor:
    """What the sum `name` gives if each row of `x` is a sample of its own: float64 [N, 1]."""
    count = x.shape[0]
    alone = torch.arange(count, device=x.device), count
    # A generated module has its own copy of `Segments`.
    operands = (type(each)(*alone) if hasattr(each, "total") else each for each in others)
    return model.get_submodule(name)(x.double(), *operands)
