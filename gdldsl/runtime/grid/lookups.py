"""Maps of large categories over a window, which read a row of their matrix for each position."""

import math
from typing import Any

from torch import Tensor

from gdldsl.runtime.grid.cells import Shape
from gdldsl.runtime.grid.windows import Window, _window_cells
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.lookups import FreeLookup, TiedLookup, _rows_at


class WindowLookup(TiedLookup):
    """A `Convolution`: [..., cells, *source axes, n] -> [..., cells, *target]."""

    def __init__(self, source: Layout, target: Layout, window: Window, **options: Any) -> None:
        taps = Index("taps", math.prod(map(len, window.offsets)), window.images)
        super().__init__(source, target, taps=[taps], **options)
        self.window = window

    def forward(self, positions: Tensor, shape: Shape) -> Tensor:  # type: ignore[override]
        axis = positions.dim() - len(self.source.axes) - 2
        cells = _window_cells(self.window, shape, positions.device)
        around = self._in_order(positions).movedim(axis, -2)[..., cells.clamp(min=0), :]

        def product(matrix: Tensor) -> Tensor:
            rows = _rows_at(matrix, around.flatten(-2), *self.classes)
            rows = rows.unflatten(-2, around.shape[-2:]) * (cells >= 0)[..., None, None]
            return self._by_element(rows.sum(-3)).movedim(-2, axis)

        return self._mapped(product)


class FreeWindowLookup(WindowLookup, FreeLookup):
    pass
