"""A text as a series of characters."""

from pathlib import Path
from unicodedata import normalize

import numpy as np

from gdldsl.data.arrays import Array, first_true
from gdldsl.data.fields import Field
from gdldsl.data.formats.tables.cells import read_text
from gdldsl.diagnostics import Code, Span, error, listing


def read_characters(path: Path, field: Field, is_training: bool) -> Array:
    """[1, characters]: positions among the declared classes, or codes of the field's lexicon."""
    text = normalize("NFC", read_text(path, remedy="save it in UTF-8"))
    classes = list(map(str, field.classes or ()))
    if not field.lexicon and "\n" not in classes:
        text = text.rstrip("\n")
    if not text:
        raise error(Code.DATA_MISSING, "this text is empty", Span(str(path)), "write some in it")
    points = np.frombuffer(text.encode("utf-32-le"), dtype="<u4")
    distinct = np.flatnonzero(np.bincount(points))
    characters, table = list(map(chr, distinct)), np.full(distinct[-1] + 1, -1, field.stored_type)
    if field.lexicon:
        if is_training and not field.has_other and len(characters) > len(classes):
            raise error(
                Code.DATA_VALUE,
                f"this text has {len(characters):,} different characters, and `{field.name}` only "
                f"{len(classes):,} classes",
                Span(str(path)),
                f"declare `category({len(characters)})`, or add `other=true` to join the rarest",
            )
        table[distinct] = field.lexicon.codes(characters)
    else:
        table[distinct] = [classes.index(each) if each in classes else -1 for each in characters]
    if at := first_true((positions := table[points]) < 0):
        before = text[: at[0]]
        line = before.count("\n")
        span = Span(str(path), line + 1, len(before) - before.rfind("\n"), 1)
        message = f"{text[at[0]]!r} is not a value of `{field.name}`"
        raise error(Code.DATA_VALUE, message, span, f"its values are {listing(classes)}")
    return positions[None]
