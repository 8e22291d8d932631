"""Products with tied matrices that are never expanded, but read block by block from coordinates."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from gdldsl.kernels.programs.builder import Value
from gdldsl.kernels.programs.program import Tied
from gdldsl.kernels.rowwise.addresses import (
    ROW_BITS,
    SOURCE,
    Addresses,
    UntraceableError,
    rows_read,
)
from gdldsl.kernels.rowwise.arrays import MOST_OPERANDS, Arrays

_MOST_BLOCKS = 1 << 15


class Blocks(NamedTuple):
    """Matrices [groups, (p, height, p2), (q, width, q2)].

    `numbers` [groups, p, p2, q, q2] counts the coordinates' blocks from 1. It is negative where a
    block is negated, and 0 where the matrix is.
    """

    numbers: Addresses
    height: int
    width: int


def blocks_of(tying: Any, shape: torch.Size) -> Blocks | None:
    """For coordinates of that `shape`, if each entry is a coordinate, its negative or zero."""
    if type(tying.basis).__name__.lstrip("_") not in ("OrbitBasis", "UnitBasis") or 0 in shape:
        return None
    probe = torch.arange(1, 1 + shape[0] * shape[1], dtype=torch.float64, device="cpu")
    numbers = tying.basis(probe.view(*shape[:2], 1, 1)).flatten().tolist()
    return Blocks(np.array(numbers, np.int64).reshape(-1, *tying.sizes[:4]), *shape[2:])


class TiedArrays(Arrays):
    """A tied matrix has addresses in a source that is no operand, and only a product reads."""

    def __init__(self) -> None:
        super().__init__()
        self._matrices: dict[int, tuple[int, Blocks]] = {}

    def tied(self, operand: int, blocks: Blocks) -> Addresses:
        """The addresses [groups * inputs, outputs] for the coordinates in `operand`."""
        numbers, height, width = blocks
        shape = math.prod(numbers.shape[:3]) * height, math.prod(numbers.shape[3:]) * width
        if height == 1:  # as a bias is: the map of the number 1
            y = self._node(self.builder.constant(1), operand, numbers.reshape(1, -1), 1, width)
            return _as_columns(self.addresses(y), blocks).reshape(shape)
        source = MOST_OPERANDS - 1 - len(self._matrices)
        self._matrices[source] = operand, blocks
        return np.arange(source * SOURCE, source * SOURCE + math.prod(shape)).reshape(shape)

    def _node(
        self, x: Value, operand: int, numbers: Addresses, height: int, width: int, copies: int = 1
    ) -> Value:
        """`copies` of the map with `numbers` [reads, writes], side by side."""
        reads, writes = np.nonzero(numbers)
        if len(reads) * copies > _MOST_BLOCKS:
            raise UntraceableError("a tied matrix has too many blocks")
        terms = tuple(
            (copy * numbers.shape[0] + p, copy * numbers.shape[1] + q, abs(n) - 1, n // abs(n))
            for copy in range(copies)
            for p, q, n in np.stack([reads, writes, numbers[reads, writes]], 1).tolist()
        )
        matrix = Tied(operand, height, width, terms)
        return self.builder.tied(x, matrix, copies * numbers.shape[1] * width)

    def product(self, x: Addresses, y: Addresses) -> Addresses:
        matrix = self.matrix_at(y)
        if matrix is None or matrix.array not in self._matrices:
            return super().product(x, y)
        operand, blocks = self._matrices[matrix.array]
        _, p, p2, q, q2 = blocks.numbers.shape
        is_whole = y.shape == (p * blocks.height * p2, q * blocks.width * q2)
        if not is_whole or matrix.offset % y.size or y[-1, -1] - y[0, 0] != y.size - 1:
            raise UntraceableError("it multiplies by a part of a tied matrix")
        if y.shape[1] > 1 and matrix.across != 1:
            raise UntraceableError("it transposes a tied matrix")
        numbers = blocks.numbers[matrix.offset // y.size].reshape(p * p2, q * q2)
        bits, result = rows_read(x, 1), np.empty((len(x), y.shape[1]), np.int64)
        x = (x & ~ROW_BITS).reshape(-1, p, blocks.height, p2).swapaxes(2, 3).reshape(x.shape)
        # All labels of an example row make one node, which reads each block once for them all.
        for row in np.unique(bits):
            own = x[bits == row]
            own = own[:1] if (own == own[0]).all() else own
            node = self._node(self.gathered(own.ravel()), operand, numbers, *blocks[1:], len(own))
            result[bits == row] = _as_columns(self.addresses(node), blocks) + row
        return result


def _as_columns(y: Addresses, blocks: Blocks) -> Addresses:
    """From the order of a node's lanes to [rows, (q, width, q2)]."""
    q, q2 = blocks.numbers.shape[3:]
    return y.reshape(-1, q, q2, blocks.width).swapaxes(2, 3).reshape(-1, q * blocks.width * q2)
