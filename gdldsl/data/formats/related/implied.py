"""A set with no table of its own, as the users of a table of ratings: the keys that edges name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gdldsl.data.arrays import Rows
from gdldsl.data.fields import Field
from gdldsl.data.formats.related.keys import EMPTY_KEYS, Elements
from gdldsl.data.formats.related.table_file import TableFile
from gdldsl.data.formats.tables.values import Block
from gdldsl.data.lexicon import plain_word


def implied_set(
    name: str, keys: Sequence[tuple[TableFile, int]], fields: Sequence[Field]
) -> tuple[Elements, dict[str, Rows]]:
    """The elements in the columns `keys`, as they first appear. Each of `fields` holds their id."""
    ids = pd.Index([], dtype=object)
    parts: list[dict[str, Rows]] = []
    for file, column in keys:
        block = Block(file.body, [column])
        words = pd.Index(list(map(plain_word, block.words)), dtype=object)[block.codes[:, 0]]
        is_new = ~(words.duplicated() | words.isin(ids) | words.isin(list(EMPTY_KEYS)))
        ids = ids.append(words[is_new])
        parts.append(file.read({field: [column] for field in fields}, file.rows(is_new)))
    arrays: dict[str, Rows] = {
        field.name: np.concatenate([np.asarray(part[field.name]) for part in parts])
        for field in fields
    }
    return Elements(name, keys[0][0].name, ids.to_numpy()), arrays
