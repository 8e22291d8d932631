"""3 x 3 convolutions by Winograd's minimal filtering, with a quarter of the multiplications.

A tile of 4 x 4 results reads 6 x 6 cells. Taken as polynomials and evaluated at 6 x 6 points, these
cells and the kernel just multiply: 36 products of channel matrices, in place of 16 * 9.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.kernels.dispatch import needs_plain_gradients, plain_gradients
from gdldsl.runtime.grid.cells import Shape, _extended

# With infinity, the points at which rounding does least harm.
_TILE_POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)

# The tiles that are transformed together, within the cache.
_BAND_TILES = 256


def _to_points(terms: int) -> Tensor:
    """Evaluates a polynomial of so many `terms` at the points: float64 [6, terms]."""
    points = torch.tensor(_TILE_POINTS, dtype=torch.float64)
    at_infinity = torch.eye(terms, dtype=torch.float64)[-1:]
    return torch.cat([torch.vander(points, terms, increasing=True), at_infinity])


class _Mixing(NamedTuple):
    """A sparse matrix that mixes the rows of a table of `height` rows."""

    height: int
    rows: Tensor
    offsets: Tensor
    weights: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        table = x.detach().view(self.height, -1)
        return F.embedding_bag(
            self.rows,
            table,
            self.offsets,
            mode="sum",
            per_sample_weights=self.weights,
            include_last_offset=True,
        )


def _mixing(matrix: Tensor, height: int, rows: Tensor, order: Tensor | None = None) -> _Mixing:
    """Applies `matrix` [m, n] to the `rows` [a, n, tiles] of a table, where -1 stands for zeros.

    The result is [m, a, tiles], so that two such steps transform both axes of a tile. `order`
    picks among its rows.
    """
    both = torch.broadcast_tensors(rows.mT, matrix[:, None, None])
    rows, weights = (each.flatten(0, 2)[slice(None) if order is None else order] for each in both)
    is_term = (rows >= 0) & (weights.abs() > 1e-9)
    offsets = F.pad(is_term.sum(1).cumsum(0), (1, 0))
    return _Mixing(height, rows[is_term].int(), offsets.int(), weights[is_term])


class _Band(NamedTuple):
    """Whole rows of tiles, which cover a run of `cells`, and three transforms of two steps each.

    `read` takes the cells that the tiles read to the points, [36, tiles], and `covered` those that
    they cover. `written` is the transpose of `covered`.
    """

    cells: slice
    read: tuple[_Mixing, _Mixing]
    covered: tuple[_Mixing, _Mixing]
    written: tuple[_Mixing, _Mixing]


@functools.lru_cache(maxsize=8)
def tile_bands(images: int, shape: Shape, wrap: bool, dtype: torch.dtype) -> list[_Band]:
    count, (below, beside) = images * math.prod(shape), (-side % 4 for side in shape)
    cells = torch.arange(count).view(images, *shape)
    covered = F.pad(cells, (0, beside, 0, below), value=-1)
    read = F.pad(covered, (1, 1, 1, 1), value=-1)
    if wrap:
        read = cells[:, :1, :1] + _extended(cells[0], (1, 1), (1 + below, 1 + beside), (0, 1))
    # [side, side, rows of tiles, tiles in a row]
    read, covered = (
        each.unfold(1, side, 4).unfold(2, side, 4).flatten(0, 1).permute(2, 3, 0, 1)
        for each, side in ((read, 6), (covered, 4))
    )
    matrices = _to_points(6).inverse().T, _to_points(4), _to_points(4).T
    of_read, of_covered, to_covered = (each.to(dtype) for each in matrices)

    def within(matrix: Tensor, a: int, tiles: int, order: Tensor | None = None) -> _Mixing:
        rows = torch.arange(a * matrix.shape[1] * tiles).view(a, -1, tiles)
        return _mixing(matrix, rows.numel(), rows, order)

    @functools.cache
    def shared(tiles: int) -> list[_Mixing]:
        # Steps that treat all tiles alike take several as one row, which is faster.
        matrices = of_read, of_covered, to_covered
        return [within(each, 6, tiles // math.gcd(tiles, 8)) for each in matrices]

    step, bands = max(1, _BAND_TILES // read.shape[3]), []
    runs = itertools.pairwise([*covered[0, 0, ::step, 0].tolist(), count])
    for (a, b), *parts in zip(runs, read.split(step, 2), covered.split(step, 2), strict=True):
        wide, narrow = (each.flatten(2) for each in parts)
        steps, order = shared(wide.shape[2]), narrow.flatten().argsort()[a - b :]
        bands.append(
            _Band(
                slice(a, b),
                (_mixing(of_read, count, wide), steps[0]),
                (_mixing(of_covered, count, narrow), steps[1]),
                (steps[2], within(to_covered, 4, wide.shape[2], order)),
            )
        )
    return bands


def _by_tiles(
    x: Tensor, kernel: Tensor, bias: Tensor | None, bands: list[_Band], other: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Convolves `x` [cells, in] with `kernel` [9, in, out].

    Also gives the gradient, by the kernel, of the result's dot product with `other` [cells, out].
    """
    of_taps = torch.kron(_to_points(3), _to_points(3)).to(x)
    (_, inputs, outputs), result = kernel.shape, x.new_empty(len(x), kernel.shape[2])
    weights = (of_taps @ kernel.flatten(1)).view(36, inputs, outputs)
    d_weights = torch.zeros_like(weights)
    for cells, read, covered, written in bands:
        values = read[1](read[0](x)).view(36, -1, inputs)
        rows = written[1](written[0](values.bmm(weights)))
        result[cells] = rows if bias is None else rows.add_(bias)
        if other is not None:
            d_weights.baddbmm_(values.mT, covered[1](covered[0](other)).view(36, -1, outputs))
    return result, (of_taps.T @ d_weights.flatten(1)).view(kernel.shape)


class TiledConvolution(torch.autograd.Function):
    """`plain(x, kernel, bias)` for x [cells, in] and kernel [9, in, out]. It keeps just these."""

    @staticmethod
    def forward(ctx: Any, plain: Any, bands: list[_Band], *inputs: Any) -> Tensor:
        ctx.plain, ctx.bands = plain, bands
        ctx.save_for_backward(*inputs)
        x, kernel, bias = inputs
        return _by_tiles(x, kernel, bias, bands)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, kernel, bias = inputs = ctx.saved_tensors
        if needs_plain_gradients(grad):
            return None, None, *plain_gradients(ctx.plain, inputs, grad)
        # The transpose of a convolution is that with the opposite taps.
        d_x, d_kernel = _by_tiles(grad.contiguous(), kernel.flip(0).mT, None, ctx.bands, x)
        return None, None, d_x, d_kernel.flip(0).mT, None if bias is None else grad.sum(0)
