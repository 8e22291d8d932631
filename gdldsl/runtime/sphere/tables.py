"""Constants that depend on a sphere's size, made in float64 and given in the model's dtype."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gdldsl.runtime.grid.cells import Shape
from gdldsl.runtime.layers import Exact

TableMaker = Callable[..., tuple[Tensor, ...]]


@functools.lru_cache(maxsize=16)
def _sized_tables(
    make: TableMaker, arguments: tuple[object, ...], dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, ...]:
    # A tensor of inference mode could not serve a later training step.
    with torch.inference_mode(False), torch.device("cpu"):
        return tuple([table.to(dtype).to(device) for table in make(*arguments)])


class SphereTables(nn.Module):
    """`make(shape, *options)`. Without a fixed `shape`, they are made for each that comes."""

    def __init__(self, make: TableMaker, *options: object, shape: Shape = ()) -> None:
        super().__init__()
        self.make, self.options = make, options
        self.like = nn.Buffer(torch.zeros(0), persistent=False)
        with torch.device("cpu"):
            tables = make(shape, *options) if shape else ()
        self.fixed = nn.ModuleList(map(Exact, tables))

    def forward(self, shape: Shape) -> tuple[Tensor, ...]:
        if self.fixed:
            return tuple([table(self.like) for table in self.fixed])
        is_traced = torch.compiler.is_compiling()
        sized = torch.compiler.disable(_sized_tables) if is_traced else _sized_tables
        return sized(self.make, (shape, *self.options), self.like.dtype, self.like.device)
