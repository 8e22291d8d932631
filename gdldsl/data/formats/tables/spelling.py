"""A column of text that fills a field of categories, with a character for each."""

import numpy as np

from gdldsl.data.arrays import Array, Ragged, Rows, first_true
from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.values import UNKNOWN, Block, class_positions, shown, to_positions
from gdldsl.diagnostics import listing


def is_spelled(field: Field, columns: int) -> bool:
    return bool(field.classes) and columns == 1 and (field.size > 1 or field.any_size)


def spells(word: str, field: Field) -> bool:
    """Whether `word` looks more like a value of `field` than like a heading."""
    if word.casefold() == field.name.casefold():
        return False
    is_known = to_positions(list(set(word)), field.classes or ()) != UNKNOWN
    return bool(word and is_known.all()) or (len(word) == field.size and not field.any_size)


def text_lengths(cells: TextCells, column: int, field: Field) -> Array:
    """[rows]: the sizes that a column gives to the grid of `field`."""
    block = Block(cells, [column])
    remedy = "write its sequence there, or remove the row"
    block.refuse(block.words == "", lambda _: f"`{field.name}` finds an empty cell", remedy)
    return _lengths(block.words)[block.codes[:, 0]]


def read_spelled(cells: TextCells, column: int, field: Field, lengths: Array, why: str) -> Rows:
    """`lengths` has the characters that each row needs, and `why` says where that is from."""
    block = Block(cells, [column])
    codes, texts = block.codes[:, 0], block.words[block.codes[:, 0]]
    table, unknown = _alphabet(block.words, field)
    is_foreign = block.where(lambda word: not unknown.isdisjoint(word))
    is_wrong = _lengths(texts) != lengths
    is_missing = block.missing(np.ones(len(block.words), dtype=bool), field)[codes]
    is_missing &= is_wrong | is_foreign[codes]
    if at := first_true(is_foreign[codes] & ~is_missing):
        (row,) = at
        index = next(i for i, character in enumerate(texts[row]) if character in unknown)
        character = texts[row][index]
        named = "a space" if character.isspace() else f"`{character}`"
        cause = f"character {index + 1}, {named}, is not a value of `{field.name}`"
        remedy = f"the declared values are {listing(field.classes or ())}"
        raise cells.fault(row, column, cause, remedy)
    if at := first_true(is_wrong & ~is_missing):
        (row,) = at
        cause = (
            f"{shown(texts[row])} has {len(texts[row])} characters, but `{field.name}` needs "
            f"{lengths[row]}"
        )
        raise cells.fault(row, column, cause, why)
    points = np.frombuffer("".join(texts[~is_missing]).encode("utf-32-le"), dtype="<u4")
    values = np.full(lengths.sum(), NO_CLASS, dtype=field.stored_type)
    values[(~is_missing).repeat(lengths)] = table[points]
    if not field.any_size:
        return values.reshape(-1, *field.shape)
    if (lengths == lengths[0]).all():
        return values.reshape(-1, *field.per_cell, lengths[0])
    return Ragged(values.reshape(*field.per_cell, -1), lengths)


def _alphabet(words: Array, field: Field) -> tuple[Array, set[str]]:
    """The position of each character by its code point, and the characters that have none."""
    characters = sorted(set("".join(words)))
    table = np.full(ord(max(characters, default=" ")) + 1, NO_CLASS, dtype=field.stored_type)
    unknown = set()
    for character, position in zip(characters, class_positions(characters, field), strict=True):
        if position == UNKNOWN:
            unknown.add(character)
        else:
            table[ord(character)] = position
    return table, unknown


def _lengths(words: Array) -> Array:
    return np.fromiter(map(len, words), np.int64, len(words))
