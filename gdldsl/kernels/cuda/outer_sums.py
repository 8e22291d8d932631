"""Leaves the sums of outer products to torch.

They are products of two tall matrices, which cuBLAS shares out better than a tile of a few rows
can, and their sums would not fit the registers. So a kernel only writes the factors.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gdldsl.kernels.programs.program import Array, Matrix, Node, Place, Program


class OuterSum(NamedTuple):
    """`matrix` += left.T @ right. Those are results of [rows, terms, height] and [..., width]."""

    matrix: Matrix
    left: int
    right: int

    def add(self, results: Sequence[Tensor]) -> None:
        array, offset, down, across = self.matrix
        left, right = results[self.left].flatten(0, 1), results[self.right].flatten(0, 1)
        height, width, flat = left.shape[1], right.shape[1], results[array].view(-1)
        steps = (down if height > 1 else width * across, across if width > 1 else height * down)
        if min(steps) and (steps[0] >= width * across or steps[1] >= height * down):
            at = int(flat.storage_offset()) + offset
            flat.as_strided((height, width), steps, at).addmm_(left.T, right)
            return
        # Several entries may be one number.
        i, j = (torch.arange(size, device=flat.device) for size in (height, width))
        entries = offset + i[:, None] * down + j * across
        flat.index_add_(0, entries.flatten(), (left.T @ right).flatten())


def with_factors(program: Program) -> tuple[Program, list[OuterSum]]:
    """A program with further results in place of each `outer_to`, and what remains to be done."""
    nodes, results = list(program.nodes), list(program.results)
    terms: dict[tuple[Matrix, int, int], list[tuple[int, ...]]] = defaultdict(list)
    for op, args, width, matrix in nodes:
        if op == "outer_to":
            terms[matrix, nodes[args[0]].width, width].append(args)
    stacks: dict[tuple[int, ...], int] = {}
    writes: dict[int, list[Node]] = defaultdict(list)

    def stacked(factors: tuple[int, ...]) -> int:
        if factors not in stacks:
            stacks[factors], width = len(results), nodes[factors[0]].width
            for position, factor in enumerate(factors):
                place = Place(len(results), position * width)
                writes[factor].append(Node("add_to", (factor,), width, place))
            results.append(Array((len(factors), width)))
        return stacks[factors]

    sums = [
        OuterSum(matrix, *map(stacked, zip(*pairs, strict=True)))
        for (matrix, _, _), pairs in terms.items()
    ]
    # A factor is written as soon as it is made.
    ordered: list[Node] = []
    numbers: dict[int, int] = {}
    for number, node in enumerate(nodes):
        numbers[number] = len(ordered)
        for each in [node, *writes[number]] if node.op != "outer_to" else []:
            ordered.append(each._replace(args=tuple(numbers[arg] for arg in each.args)))
    return Program(program.operands, tuple(results), tuple(ordered)), sums
