"""A constant for each element of a sum, such as the energy of an atom of each species."""

import torch
from torch import Tensor, nn

from gdldsl.runtime.segments import Segments, segment_sum


class Offsets(nn.Module):
    """Adds to `y` [samples, channels] the offset of each of its elements' `kinds`, int64 [N].

    With several categories, `kinds` is [N, categories], and an element's offsets add up.
    The offsets can dwarf what is learned, so they are added in float64. The result has the dtype
    of `y`, unless `keeps_float64` is set. They start at 0, and `gdlc train` fits them.
    """

    bits: Tensor

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.keeps_float64 = False
        # The bits of float64 values, which `.float()` cannot round.
        self.register_buffer("bits", torch.zeros(classes, channels, dtype=torch.int64))

    def forward(self, y: Tensor, kinds: Tensor, owners: Segments) -> Tensor:
        table = self.bits.view(torch.float64)
        each = table.index_select(0, kinds) if kinds.dim() == 1 else table[kinds].sum(1)
        total = y.double() + segment_sum(each, owners)
        return total if self.keeps_float64 else total.to(y.dtype)
