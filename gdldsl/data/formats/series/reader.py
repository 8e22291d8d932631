"""One series from tables or from a text, with any related tables for what does not change."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series_sources import Frames, Text
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Annotation, Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.related.reader import read_related, tables_of
from gdldsl.data.formats.series.files import file_of
from gdldsl.data.formats.series.moment_table import MomentTable
from gdldsl.data.formats.series.names import are_names, places_by_name
from gdldsl.data.formats.series.text import read_characters
from gdldsl.data.formats.tables.notes import in_file
from gdldsl.data.record import Recorder
from gdldsl.data.series.windows import TIMES, FrameWindow, windows_of
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, counted, error, listing


def read_series(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    """A single trajectory, whose `frames` are [rows, moments, *frame]."""
    windows = windows_of(blueprint, fields)
    others = [f for f in fields if f.name not in windows and f.name != "order_by"]
    if tables_of(blueprint):
        static = read_related(path if path.is_dir() else path.parent, blueprint, others, recorder)
    elif unfilled := [*(field.name for field in others), *blueprint.edges]:
        raise Refusal(
            Code.DATA_MISSING,
            f"the data is one series, which has nothing for {listing(unfilled)}",
            "fields take `frames`, and edges `adjacency`; what stays the same takes a `table`, and "
            "several trajectories an NPZ file",
        )
    else:
        static = Dataset(str(path), blueprint, 1, {})
    reading = _Reading(path, static, recorder)
    arrays = {name: reading.frames(window) for name, window in windows.items()}
    for name, domain in blueprint.sets.items():
        if name not in reading.sizes or (domain.within and name not in static.parents):
            message = f"no table tells the elements of `{name}`"
            raise Refusal(Code.DATA_MISSING, message, f'add `{name} = table("FILE", ...)`')
    notes = [n for table in reading.tables.values() for n in in_file(table.cells.path, table.notes)]
    return replace(
        static,
        path=str(path),
        arrays={**static.arrays, **arrays},
        parents={n: static.parents.get(n, np.zeros(reading.sizes[n], int)) for n in blueprint.sets},
        shapes={grid: np.array([shape]) for grid, shape in reading.shapes.items()},
        notes=tuple(dict.fromkeys([*static.notes, *notes])),
        annotations={
            f.name: Annotation(None, np.zeros((1, 1))) for f in fields if f.name == "order_by"
        },
        ids=reading.ids,
    )


class _Reading:
    """The first table that has a set or a grid gives it its size, and later ones must agree."""

    def __init__(self, path: Path, static: Dataset, recorder: Recorder) -> None:
        self.path, self.blueprint, self.recorder = path, static.blueprint, recorder
        self.tables: dict[str, MomentTable] = {}
        self.ids = dict(static.ids)
        self.sizes = {name: len(rows) for name, rows in static.parents.items()}
        self.sizes |= {name: static.dense(name).shape[1] for name in self.blueprint.edges}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._spellings: dict[object, str] = {}

    def frames(self, window: FrameWindow) -> Array:
        source, frame = self.blueprint.data[window.field.name], window.frame
        assert isinstance(source, Frames)
        if isinstance(source.series, Text):
            file = self._file(source.series.file)
            values = read_characters(file, frame, self.recorder.given is None)[..., None]
        else:
            names = source.names if source.reads_files else [""]
            parts = [self._values(self._table(name), source, frame) for name in names]
            values = np.concatenate(
                [p[:, : min(each.shape[1] for each in parts)] for p in parts], 2
            )
        size, cells = math.prod(frame.per_cell), frame.cells
        if frame.any_size and frame.grid_axes == 1:
            cells = (max(values.shape[2] // size, 1),)
        if values.shape[2] != size * math.prod(cells) or (frame.any_size and frame.grid_axes > 1):
            raise self._misfit(source, frame, values.shape[2])
        if (field := window.field).grid and field.any_size:
            shape = (len(window.offsets), *cells) if window.framing.fills == "grid" else cells
            if self.shapes.setdefault(field.grid, shape) != shape:
                message = f"`{field.name}` gives `{field.grid}` another size than other fields do"
                raise Refusal(Code.DATA_SHAPE, message, "give its fields the same cells")
        return values.reshape(*values.shape[:2], *frame.per_cell, *cells)

    def _table(self, name: str) -> MomentTable:
        """`name` is empty for the data itself, of which the spec names columns."""
        if name not in self.tables:
            calls = [each for each in self.blueprint.data.values() if isinstance(each, Frames)]
            own = [each for each in calls if not name or name in each.names]
            header = next((each.header for each in own if each.header is not None), None)
            columns = [] if name else [column for each in calls for column in each.names]
            if not name and self.path.is_dir():
                message = f"this folder has no NPZ file with {listing(dict.fromkeys(columns))}"
                remedy = 'give the table that has these columns; a file is named as in "speed.csv"'
                raise Refusal(Code.DATA_FORMAT, message, remedy)
            file = self._file(name) if name else self.path
            job = f"series {next(n for n, s in self.blueprint.data.items() if s is own[0])}"
            job += f" {own[0].names.index(name)}" if name else ""
            table = MomentTable(file, job, columns, header, self.blueprint, self.recorder)
            self._check_moments(table)
            self.tables[name] = table
        return self.tables[name]

    def _file(self, name: str) -> Path:
        self._check_spelling((file := file_of(self.path, name, self.blueprint)).resolve(), name)
        return file

    def _check_spelling(self, place: object, name: str) -> None:
        """The spec was checked for leaks by the names of its series, so each has only one."""
        if (other := self._spellings.setdefault(place, name)) != name:
            message = f"`{other}` and `{name}` are the same series"
            raise Refusal(Code.DATA_SPLIT, message, "spell it alike throughout the `data` block")

    def _check_moments(self, table: MomentTable) -> None:
        first = next(iter(self.tables.values()), table)
        if len(table.body) != len(first.body):
            message = (
                f"this table has {counted(len(table.body), 'moment')}, but "
                f"`{Path(first.cells.path).name}` has {len(first.body):,}"
            )
            remedy = "give both the same rows; `NaN` may fill up the end"
            raise error(Code.DATA_SHAPE, message, Span(table.cells.path), remedy)
        if table.times is not None:
            differs = self.ids.setdefault(TIMES, table.times) != table.times
            if differs.any():
                message = f"another table has the time `{self.ids[TIMES][differs.argmax()]}` here"
                span = table.body.span(int(differs.argmax()))
                raise error(Code.DATA_VALUE, message, span, "give both the same times, spelt alike")

    def _values(self, table: MomentTable, source: Frames, frame: Field) -> Array:
        """[rows, moments, values]"""
        if not source.reads_files:
            columns, names = table.named(frame, source.names), list(source.names)
            for column, name in zip(columns, names, strict=True):
                self._check_spelling(column, name)
        else:
            columns, names = table.values, table.names
            if not frame.rows and are_names(names) and are_names(table.names_before):
                places = places_by_name(table.names_before, names, "training's table", table.cells)
                columns = [columns[place] for place in places]
        if frame.rows:
            columns = self._by_element(table, frame.rows, columns, names)
        values = table.read(columns, frame)
        whose = f"{len(columns):,} `{frame.rows}`" if frame.rows else counted(len(columns), "value")
        if source.reads_files:
            first = table.body.line_numbers[0]
            table.notes.append(
                f"{counted(len(table.body), 'moment')} of {whose} start in row {first}"
            )
        return values.T[..., None] if frame.rows else values[None]

    def _by_element(
        self, table: MomentTable, rows: str, columns: list[int], names: list[str]
    ) -> list[int]:
        """The `columns` in the order of the elements of `rows`."""
        if are_names(names) and rows in self.ids and are_names(known := list(self.ids[rows])):
            places = places_by_name(known, names, f"`{rows}`", table.cells)
            return [columns[place] for place in places]
        if self.sizes.setdefault(rows, len(columns)) != len(columns):
            message = f"this table has {len(columns):,} columns for {self.sizes[rows]:,} `{rows}`"
            raise error(Code.DATA_SHAPE, message, Span(table.cells.path), "give each one a column")
        if rows in self.ids and sorted(names) == sorted(self.ids[rows]):
            return [columns[names.index(name)] for name in self.ids[rows]]
        if rows not in self.ids and all(names) and len(set(names)) == len(columns):
            self.ids[rows] = np.array(names, object)
        return columns

    def _misfit(self, source: Frames, frame: Field, count: int) -> GdlError:
        each = f" for each of `{frame.rows}`" if frame.rows else ""
        message = (
            f"`{frame.name}` holds {counted(frame.size, 'value')} at a moment{each}, but "
            f"{listing(source.names)} gives {count:,}"
        )
        remedy = (
            'put it on a set, or give it more channels; `frames("COLUMN", ...)` reads one column'
        )
        if frame.rows:
            remedy = 'list a table for each value, as in `frames(["u.csv", "v.csv"], ...)`'
        elif frame.any_size and frame.grid_axes > 1:
            message = f"a table cannot tell the shape of `{frame.name}`, whose grid has any size"
            remedy = "give the grid its sizes in the spec, or give the data as an NPZ file"
        return error(Code.DATA_SHAPE, message, Span(str(self.path)), remedy)
