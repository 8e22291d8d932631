"""States on pairs, in one block for each size of sample, so that none is padded."""

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula
from gdldsl.runtime.graph.pairs import _MOST_PAIRED
from gdldsl.torch_internals import is_traced

Classes = list[tuple[Tensor, int]]


def size_classes(formula: Formula[Classes], sizes: Tensor, elements: int) -> Classes:
    if is_traced():
        return formula(sizes, elements)
    everyone = torch.arange(len(sizes), device=sizes.device)
    if sizes.is_meta:  # it has no values, so any sample may be as large as is allowed
        return [(everyone, min(elements, _MOST_PAIRED))]
    sides = [elements] if len(sizes) <= 1 else sizes.unique().tolist()[::-1]
    return [(everyone[sizes == side] if len(sides) > 1 else everyone, side) for side in sides]
