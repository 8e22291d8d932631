"""Writing predictions into a copy of the frames that they are about.

The frames' own text is kept, so no number is rounded and no key is respelt.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, Rows
from gdldsl.data.fields import Field
from gdldsl.data.formats.atoms.comment_line import without_key
from gdldsl.data.formats.atoms.frames import Frame, periodic_cell, read_frames, volume
from gdldsl.data.formats.atoms.stresses import derived_stresses
from gdldsl.data.predictions.spreads import SPREAD
from gdldsl.data.predictions.table import likeliest_positions
from gdldsl.data.reading import frame_files
from gdldsl.diagnostics import Code, Span, error
from gdldsl.files import Kind, Writer

PREFIX = "predicted"


class _Property(NamedTuple):
    """`values` is [atoms or frames, entries]."""

    name: str
    is_column: bool
    values: Array
    is_stress: bool = False


class XyzPredictions:
    """For the `fields` of the frames at `data`. Raises GdlError if `path` cannot take them."""

    def __init__(
        self, path: Path, data: Path, blueprint: Blueprint, fields: Sequence[Field], writer: Writer
    ) -> None:
        self._files, span = frame_files(data, blueprint), Span(str(path))
        remedy = "end the name in `.npz`, `.csv` or `.tsv`"
        if not self._files:
            message = f"an XYZ file is written only for XYZ data, which `{data}` is not"
            raise error(Code.ARGUMENT, message, span, remedy)
        for field in fields:
            if odd := [c for c in field.classes or () if not re.fullmatch(r'[^\s"\\]+', str(c))]:
                message = f"the value {odd[0]!r} of `{field.name}` is no single word, as XYZ needs"
                raise error(Code.ARGUMENT, message, span, remedy)
        self._path, self._fields, self._writer = path, fields, writer
        self._stresses = derived_stresses(blueprint)
        self._kind = Kind("one with these predictions", partial(_has_predictions, fields))
        writer.check(path, self._kind)

    def write(self, values: Mapping[str, Rows]) -> list[str]:
        """Returns the names of the new properties, none of which any frame had."""
        frames = [frame for file in self._files for frame in read_frames(file)]
        taken = {name.casefold() for frame in frames for name in (*frame.own, *frame.columns)}
        prefixes = (f"{PREFIX}{number if number > 1 else ''}_" for number in itertools.count(1))
        prefix = next(p for p in prefixes if not any(name.startswith(p) for name in taken))
        added = [
            each._replace(name=prefix + each.name)
            for field in self._fields
            for each in self._properties(field, np.asarray(values[field.name]))
        ]
        with self._writer.replacing(self._path, self._kind) as file:
            first = 0
            for index, frame in enumerate(frames):
                rows = slice(first, first := first + len(frame.atoms))
                columns = {each.name: each.values[rows] for each in added if each.is_column}
                keys = {
                    each.name: _of_frame(each, index, frame) for each in added if not each.is_column
                }
                file.write(_extended(frame, keys, columns).encode())
        return [each.name for each in added]

    def _properties(self, field: Field, values: Array) -> Iterator[_Property]:
        def flat(name: str, x: Array) -> _Property:
            is_stress = field.name.removesuffix(SPREAD) in self._stresses
            entries = x.reshape(len(x), int(np.prod(x.shape[1:])))
            return _Property(name, bool(field.rows), entries, is_stress)

        if field.classes:
            labels = np.array([*map(str, field.classes), "nan"])
            yield flat(field.name, labels[likeliest_positions(values, field.class_axis)])
            yield flat(f"{field.name}.probability", values.max(field.class_axis))
        else:
            yield flat(field.name, values)


def _of_frame(added: _Property, index: int, frame: Frame) -> Array:
    """A frame's stress is over its whole box, with any vacuum along open axes."""
    if not added.is_stress:
        return added.values[index]
    share = volume(periodic_cell(frame.atoms)) / volume(frame.atoms.cell.array)
    return share * added.values[index]


def _extended(frame: Frame, keys: Mapping[str, Array], columns: Mapping[str, Array]) -> str:
    count, comment, *lines = frame.text.split("\n")[: 2 + len(frame.atoms)]
    layout = frame.layout + "".join(
        f":{name}:{'R' if x.dtype.kind == 'f' else 'S'}:{x.shape[1]}" for name, x in columns.items()
    )
    pairs = [
        f'{name}="{_words(x)}"' if x[1:].size else f"{name}={_words(x)}" for name, x in keys.items()
    ]
    # The new pairs come first, since a free comment may open a quote that it never closes.
    comment = " ".join([f"Properties={layout}", *pairs, without_key(comment, "Properties")])
    # Words beyond those that `Properties` lists stay last.
    width = sum(map(int, frame.layout.split(":")[2::3]))
    listed = re.compile(rf"(\s*\S++){{{width}}}")
    for row, line in enumerate(lines):
        end = match.end() if (match := listed.match(line)) else len(line)
        new = "".join(f" {_words(x[row])}" for x in columns.values())
        lines[row] = line[:end] + new + line[end:]
    return "\n".join([count, comment.rstrip(), *lines, ""])


def _words(values: Array) -> str:
    return " ".join(map(str, values))


def _has_predictions(fields: Sequence[Field], path: Path) -> bool:
    with path.open(encoding="utf-8", errors="replace") as file:
        comment = file.readline(64) and file.readline(2**20)
    names = (re.escape(field.name) for field in fields if field.is_target)
    return all(re.search(rf"[ :]{PREFIX}\d*_{name}[=:]", comment) for name in names)
