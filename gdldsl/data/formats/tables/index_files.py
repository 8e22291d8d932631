"""The split that a folder states in files: `train.index` and the like, or `split.csv`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.formats.folders import at_most_one, name_words, plain_name, tables_called
from gdldsl.data.formats.tables.cells import TextCells, read_text
from gdldsl.data.formats.tables.header import ID_NAMES, below_header
from gdldsl.data.formats.tables.ids import Ids
from gdldsl.data.formats.tables.notes import in_file, unused_rows
from gdldsl.data.formats.tables.role_columns import (
    ROLE_OF,
    ROLE_WORDS,
    SPLIT_WORDS,
    RoleColumns,
    Roles,
    first_clash,
)
from gdldsl.data.formats.tables.spaced import spaced_cells
from gdldsl.data.formats.tables.values import UNKNOWN, Block, fold, shown
from gdldsl.diagnostics import Code, Refusal, Span, error

INDEX_WORDS = ("index", "idx", "ids")
PACKED_SUFFIXES = (".npy", ".pt", ".pth", ".pkl", ".json")
_PLAIN_WORDS = {*ROLE_OF, *INDEX_WORDS, "indices", "mask", "nodes", "id"}


def is_index(file: Path) -> bool:
    is_table = tables_called([file], [*INDEX_WORDS, *ROLE_OF])
    return bool(is_table) and not ROLE_OF.keys().isdisjoint(name_words(file))


def is_split_table(file: Path) -> bool:
    return bool(tables_called([file], SPLIT_WORDS)) and not is_index(file)


def names_only_a_role(file: Path) -> bool:
    """Whether `file` is called like `test_idx.npy`, and so can be nothing but part of a split."""
    words = set(name_words(plain_name(file).with_suffix("")))
    return words <= _PLAIN_WORDS and not words.isdisjoint(ROLE_OF)


def states_split(file: Path) -> bool:
    return names_only_a_role(file) or is_split_table(file)


def refuse_indexes(files: Sequence[Path], remedy: str) -> None:
    """For a format whose samples have no ids that an index could be sure to name."""
    for file in files:
        if names_only_a_role(file) and (is_index(file) or file.suffix in PACKED_SUFFIXES):
            message = f"`{file.name}` looks like a part of a split, but cannot be read as one"
            raise Refusal(Code.DATA_SPLIT, message, remedy)


def read_split(
    files: Sequence[Path], ids: Ids, output: str, stated: Roles
) -> tuple[Roles, list[str]]:
    """The roles that `files` add to those that are `stated` already, and notes."""
    refuse_indexes([f for f in files if not is_index(f)], "save it as text, with one id a line")
    found, notes = [], []
    for role, words in ROLE_WORDS.items():
        own = [f for f in files if is_index(f) and not set(words).isdisjoint(name_words(f))]
        if path := at_most_one(own, f"the {role} index"):
            cells, body = _table(path, ids)
            mask = np.bincount(_index(body, ids), minlength=len(ids.names)) > 0
            found.append((path, {role: mask}))
            notes += in_file(path, unused_rows(cells, body))
    if path := at_most_one(list(filter(is_split_table, files)), "the split"):
        cells, body = _table(path, ids)
        found.append((path, _split_table(body, ids, output)))
        notes += in_file(path, unused_rows(cells, body))
    for path, more in found:
        if clash := first_clash(stated, more, "index"):
            message = f"the {ids.noun} {shown(ids.names[clash[0]])} {clash[1]}"
            raise error(Code.DATA_SPLIT, message, Span(str(path)), "give it one role")
        stated = stated | more
    return stated, notes


def _table(path: Path, ids: Ids) -> tuple[TextCells, TextCells]:
    names = [*ID_NAMES, *SPLIT_WORDS, *filter(None, [ids.heading])]
    cells = spaced_cells(path, read_text(path), names, ids.known)
    # Lines of ids differ in length, and none of them is a title.
    if len(cells) and ids.known.issuperset(filter(None, cells.row(0))) and cells.row(0)[0]:
        return cells, cells
    return cells, below_header(cells, names, ids.known)


def _key(body: TextCells, ids: Ids) -> int | None:
    header = list(map(fold, body.header))
    names = [*filter(None, [fold(ids.heading)]), *ID_NAMES]
    if named := [header.index(name) for name in names if name in header]:
        return named[0]
    if header[:1] == [""]:  # as pandas saves a series
        return 1 if len(header) == 2 else 0
    return None


def _split_table(body: TextCells, ids: Ids, output: str) -> Roles:
    key = _key(body, ids)
    if key == 1 and not body.header[0] and not set(Block(body, [1]).words) <= ids.known:
        key = 0
    stated = RoleColumns(body, [key or 0], [output]).read(output)
    if not stated:
        message = "this looks like a split, but has no ids beside `train`, `valid` or `test`"
        raise error(Code.DATA_SPLIT, message, Span(body.path), "give the columns `id` and `split`")
    rows = ids.rows(body, [key or 0])[:, 0]
    return {r: np.bincount(rows[own], minlength=len(ids.names)) > 0 for r, own in stated.items()}


def _index(body: TextCells, ids: Ids) -> Array:
    """int64: what the column of ids names; where no column is, what all cells do."""
    if not len(body):
        remedy = "list its ids, or remove the file"
        raise error(Code.DATA_SPLIT, "this index is empty", Span(body.path), remedy)
    key = _key(body, ids)
    rows = _all_cells(body, ids) if key is None else ids.rows(body, [key]).ravel()
    if len(rows) == len(ids.names) > 2 >= len(np.unique(rows)):
        message = f"this looks like a mask, with one of two values for each {ids.noun}"
        raise error(Code.DATA_SPLIT, message, Span(body.path), "list the ids instead")
    return rows


def _all_cells(body: TextCells, ids: Ids) -> Array:
    block = Block(body, range(body.codes.shape[1]))
    positions = ids.positions(block.words)
    rows, is_filled = positions[block.codes], (block.words != "")[block.codes]
    if len(body) > 1 and (rows[:, 1:] == UNKNOWN).all():  # such as each one's label
        return ids.rows(body, [0])[:, 0]
    ids.refuse(block, (positions == UNKNOWN) & (block.words != ""))
    named = rows[is_filled]
    is_numbered = list(block.words[block.codes[:, 0]]) == list(map(str, range(len(body))))
    is_table = body.header or is_numbered or len(np.unique(named)) < len(named)
    if len(body) > 1 and is_filled[:, 1:].any() and is_table:
        raise error(
            Code.DATA_SPLIT,
            "these rows may be several ids each, or an id beside something else",
            body.span(0),
            "give one id a line, or head the column of ids `id`",
        )
    return named
