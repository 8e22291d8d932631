"""The ids by which one file names the rows of another."""

from collections.abc import Sequence

import numpy as np

from gdldsl.data.arrays import Array, first_true
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.columns import Columns
from gdldsl.data.formats.tables.values import UNKNOWN, Block, shown, to_numbers, to_positions


class Ids:
    """The id of each row of `table`, whose column of ids is headed `heading`."""

    def __init__(
        self, table: str, names: Sequence[str], noun: str = "node", heading: str = ""
    ) -> None:
        self.table, self.names, self.known = table, names, frozenset(names)
        self.noun, self.heading = noun, heading

    def positions(self, words: Array) -> Array:
        """int64 [len(words)], UNKNOWN for what is no id."""
        return to_positions(words, self.names)

    def rows(self, cells: TextCells, columns: Sequence[int], stray_share: float = 0) -> Array:
        """int64 [len(cells), columns]. Up to `stray_share` of the rows may have an UNKNOWN."""
        block = Block(cells, columns)
        positions = self.positions(block.words)
        rows = positions[block.codes]
        if (rows == UNKNOWN).any(1).sum() > stray_share * len(cells):
            self.refuse(block, positions == UNKNOWN)
        return rows

    def refuse(self, block: Block, is_unknown: Array) -> None:
        block.refuse(
            is_unknown,
            lambda word: f"{shown(word)} is not the id of a {self.noun}",
            f"use the ids of `{self.table}`, which start with {shown(self.names[0])}",
        )


def numbered_rows(table: Columns, noun: str) -> tuple[list[int], Array]:
    """For a table with a row for each `noun`: its column of ids, if any, and the row of each.

    Ids number them from 0 or from 1. Others tell no order, and so must rise.
    """
    body, count = table.body, len(table.body)
    names = [f"{noun}{gap}{word}" for word in ("id", "index") for gap in ("_", " ", "")]
    keys = map(table.called, zip(["id", *names, noun, "index", "idx", ""]))
    key = next((key for key in keys if key is not None and key not in table.claimed()), None)
    if key is None or (key and not table.header[key]):
        return [], np.arange(count)
    block = Block(body, [key])
    numbers = to_numbers(block.words)[block.codes[:, 0]]
    order = np.argsort(numbers, kind="stable")
    if any((numbers[order] == np.arange(first, first + count)).all() for first in (0, 1)):
        return [key], order
    if at := first_true(np.diff(numbers) <= 0):
        row = at[0] + 1
        cause = f"these ids do not tell which {noun} a row is of"
        remedy = (
            f"number them from 0 to {count - 1}; or remove the column, if the rows are in order"
        )
        raise body.fault(row, key, cause, remedy)
    return [key], np.arange(count)
