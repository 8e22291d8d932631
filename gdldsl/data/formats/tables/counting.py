"""A first row that reads `0, 1, 2, ...`: data, or the header that pandas gives unnamed columns."""

from collections.abc import Sequence

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.values import Block, are_numbers, to_numbers
from gdldsl.diagnostics import Code, GdlError, error

LEAST_CHANCE = 0.02  # that a row of this table is that very row
LEAST_EDGE_CHANCE = 0.1


def counts_columns(words: Sequence[str]) -> bool:
    filled = list(filter(None, words))
    return len(filled) > 1 and filled == list(map(str, range(len(filled))))


def heads_fractions(cells: TextCells, row: int) -> bool:
    """Whether the numbers of `row` count, above a column in which each has a decimal point."""
    words = np.array(cells.row(row), dtype=object)
    columns = np.flatnonzero(are_numbers(words))
    if len(columns) < 3 or len(cells) < row + 3 or not counts_columns(list(words[columns])):
        return False
    below = Block(cells.starting_at(row + 1), list(columns))
    return bool(below.where(lambda word: "." in word)[below.codes].all(0).any())


def is_likely_sample(body: TextCells) -> bool:
    """Whether the first row starts a column that rises, or has values that its columns repeat."""
    block = Block(body, range(body.usual_width))
    numbers = to_numbers(block.words)[block.codes]
    if (np.diff(numbers, axis=0) > 0).all(0).any():
        return True
    shares = ((numbers[1:] == numbers[0]).sum(0) + 0.5) / len(body)
    return bool(shares.prod() >= LEAST_CHANCE)


def is_first_an_edge(edges: Array) -> bool | None:
    """For [2, E] that start with the row `0,1`: what the other edges say, if they do."""
    first, rest = edges[:, :1], edges[:, 1:]
    same, reverse = (int((rest == ends).all(0).sum()) for ends in (first, first[::-1]))
    if reverse > same:
        return True
    size = int(edges.max()) + 1
    pairs, reverses = (np.unique(ends[0] * size + ends[1]) for ends in (rest, rest[::-1]))
    is_only_repeat = same and len(pairs) == rest.shape[1]
    is_only_lone = len(pairs) > 2 and np.array_equal(pairs, reverses)
    return False if is_only_repeat or is_only_lone else None


def is_likely_edge(ends: Array) -> bool:
    """For numbers [2, E]: whether the graph is such that its nodes 0 and 1 may well be joined."""
    rest = ends[:, 1:]
    likes = [(np.abs(rest[0] - rest[1]) == 1).sum(), (rest == 0).sum(), (rest == 1).sum()]
    return bool(max(likes) + 1 >= LEAST_EDGE_CHANCE * len(np.unique(ends)))


def in_doubt(body: TextCells, noun: str) -> GdlError:
    return error(
        Code.DATA_FORMAT,
        f"row {body.line_numbers[0]} may be {noun}, or pandas' header for unnamed columns",
        body.span(0),
        "if it is a header, write names in its place; if not, put a row of names above it",
    )
