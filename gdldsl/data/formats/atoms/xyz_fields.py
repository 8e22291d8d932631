"""From the properties of one frame to the rows of a field."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.fields import LARGEST_NUMBER, NO_CLASS, ONLY_OPTIONAL, Field
from gdldsl.data.formats.atoms.comment_line import Unreadable, truth
from gdldsl.data.formats.atoms.frames import Frame
from gdldsl.data.formats.tables.annotation_values import annotation_values
from gdldsl.data.formats.tables.values import (
    MISSING_WORDS,
    UNKNOWN,
    class_positions,
    shown,
    spelling_among,
    to_positions,
)
from gdldsl.diagnostics import Code, listing

# The file's spellings of what ASE renames.
RENAMED = {"pos": "positions", "z": "numbers", "charge": "charges", "lattice": "cell"}
VOIGT = [0, 5, 4, 5, 1, 3, 4, 3, 2]  # xx, yy, zz, yz, xz, xy -> row-major


def canonical(name: str, offered: Collection[str]) -> str:
    """The offered spelling of `name`: itself, ASE's, or the only one in another letter case."""
    return spelling_among(name, offered) or RENAMED.get(name.casefold(), name)


def folded(name: str) -> str:
    """What all spellings of `name` have in common."""
    return RENAMED.get(name.casefold(), name.casefold())


def spellings(frames: Sequence[Frame], rows: str | None, name: str) -> list[str]:
    """`name` in each frame's letter case. Spellings that share a frame are different properties."""
    wanted = folded(name)
    alike = [[key for key in frame.offered(rows) if folded(key) == wanted] for frame in frames]
    others = {key for keys in alike if name in keys for key in keys}
    found = []
    for frame, keys in zip(frames, alike, strict=True):
        own = [key for key in keys if key not in others]
        if len(own) > 1:
            message = f"{listing(own)} could each be `{name}`"
            raise frame.fault(Code.DATA_FORMAT, message, "bind the field to one of them")
        found.append(own[0] if own else name)
    return found


def absent_rows(frame: Frame, field: Field) -> Array:
    """The frame's rows of a field that it does not give."""
    shape = (len(frame.atoms) if field.rows else 1, *field.shape)
    return np.full(shape, NO_CLASS, field.stored_type) if field.classes else np.full(shape, np.nan)


def frame_field(frame: Frame, field: Field, names: Sequence[str]) -> Array:
    """[the frame's atoms or 1, *field.shape]. Numbers stay float64."""
    offered, rows = frame.offered(field.rows), len(frame.atoms) if field.rows else 1
    dtype = field.stored_type if field.classes else np.dtype(np.float64)
    absent = [name for name in names if name not in offered]
    if absent and not field.may_be_missing:
        message = f"this frame has no `{absent[0]}`, which the input `{field.name}` needs"
        raise frame.fault(Code.DATA_MISSING, message, f"add it; {ONLY_OPTIONAL} absent")
    if absent or not rows:
        return absent_rows(frame, field)
    read = _categories if field.classes else _finite
    values = np.hstack([read(frame, field, name, offered[name], rows) for name in names])
    if values.shape[1] == 1 and not field.classes and np.isnan(values).all():
        return absent_rows(frame, field)
    if values.shape[1] == 6 and field.shape == (3, 3) and field.channel_axis is None:
        values = values[:, VOIGT]
    if values.shape[1] != field.size:
        raise frame.fault(
            Code.DATA_SHAPE,
            f"{listing(names)} has {values.shape[1]} values here, but `{field.name}` holds "
            f"{field.size}",
            f"change the type of `{field.name}`, or bind it to another property",
        )
    return values.astype(dtype).reshape(rows, *field.shape)


def frame_annotation(frames: Sequence[Frame], option: str, names: Sequence[str]) -> Array:
    """float64 [frames, len(names)]. A frame that lacks a property has an empty one."""
    columns = []
    for name in names:
        words = []
        for frame, key in zip(frames, spellings(frames, None, name), strict=True):
            if isinstance(value := frame.own.get(key, ""), Unreadable):
                raise frame.fault(Code.DATA_VALUE, value.cause, value.remedy)
            words.append(" ".join(np.asarray(value).astype(str).ravel()))
        columns.append(words)
    return annotation_values(option, np.array(columns).T, "frame")


def numbers(frame: Frame, name: str, value: object) -> Array:
    if isinstance(value, Unreadable):
        raise frame.fault(Code.DATA_VALUE, value.cause, value.remedy)
    if isinstance(value, str) and value.strip().casefold() in MISSING_WORDS:
        return np.array(np.nan)
    try:
        return np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError):
        message = f"`{name}` must hold numbers, but has {shown(str(value))}"
        raise frame.fault(Code.DATA_VALUE, message, "write plain numbers, with no unit") from None


def _finite(frame: Frame, field: Field, name: str, value: object, rows: int) -> Array:
    values = numbers(frame, name, value).reshape(rows, -1)
    is_fine = (np.abs(values) <= LARGEST_NUMBER) | (np.isnan(values) & field.may_be_missing)
    if at := first_true(~is_fine):
        row, column = at
        message = f"`{field.name}` needs a finite number, but finds {values[row, column]}"
        remedy = f"correct it; {ONLY_OPTIONAL} NaN"
        raise frame.fault(Code.DATA_VALUE, message, remedy, int(row) if field.rows else -1)
    return values


def _categories(frame: Frame, field: Field, name: str, value: object, rows: int) -> Array:
    classes = field.classes or ()
    if isinstance(value, Unreadable):
        # `charge 0` must not pass for a flag, and so for the class 1.
        if not value.is_flag or not any(truth(c) for c in classes if not str(c).isdecimal()):
            raise frame.fault(Code.DATA_VALUE, value.cause, value.remedy)
        value = True
    is_numbered = not field.has_other and all(isinstance(label, int) for label in classes)
    if field.rows and name == "species" and is_numbered:
        value = frame.atoms.numbers
    words = np.asarray(value).astype(str).reshape(rows, -1)
    distinct, codes = np.unique(words, return_inverse=True)
    if field.has_other:
        known = class_positions(distinct.tolist(), field)
    else:
        known = np.array([_position(str(word), classes, field.may_be_missing) for word in distinct])
    positions = known[codes].reshape(words.shape)
    if at := first_true(positions == UNKNOWN):
        row, column = at
        message = f"{shown(words[row, column])} is not a value of `{field.name}`"
        remedy = f"the declared values are {', '.join(f'`{label}`' for label in classes)}"
        raise frame.fault(Code.DATA_VALUE, message, remedy, int(row) if field.rows else -1)
    return positions


def declares(field: Field, symbol: str, number: int) -> bool:
    """Whether the category `field` has this chemical element, by its symbol or atomic number."""
    classes = field.classes or ()
    words = symbol, str(number)
    return field.has_other or any(_position(word, classes, False) != UNKNOWN for word in words)


@lru_cache(maxsize=1024)
def _position(word: str, classes: tuple[Label, ...], may_be_missing: bool) -> int:
    # ASE has turned the file's T and F into truth values.
    spellings = [word, *{"True": ["T", "1"], "False": ["F", "0"]}.get(word, [])]
    for position in to_positions(spellings, classes):
        if position != UNKNOWN:
            return int(position)
    return NO_CLASS if may_be_missing and word.casefold() in MISSING_WORDS else UNKNOWN
