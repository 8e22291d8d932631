"""A constant for each element of a sum, such as the energy of an atom of each species."""

import torch
from torch import Tensor, nn

from gdldsl.runtime.segments import Segments, segment_sum


class Offsets(nn.Module):
    """Adds to `y` [samples, channels] the offsets of its elements' `kinds`, [N] or [N, categories].

    They can dwarf `y`, so they are added in float64, which the result keeps if `keeps_float64`.
    """

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.keeps_float64 = False
        # The bits of float64 values, which `.float()` cannot round.
        self.bits = nn.Buffer(torch.zeros(classes, channels, dtype=torch.int64))

    def forward(self, y: Tensor, kinds: Tensor, owners: Segments) -> Tensor:
        table = self.bits.view(torch.float64)
        each = table.index_select(0, kinds) if kinds.dim() == 1 else table[kinds].sum(1)
        total = y.double() + segment_sum(each, owners)
        return total if self.keeps_float64 else total.to(y.dtype)
