"""The user's data a part at a time, and the arrays that have its rows and cells."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdldsl.blueprint.model import Input
from gdldsl.blueprint.series import framings
from gdldsl.data.arrays import Array
from gdldsl.data.compositions import compositions
from gdldsl.data.coordinates import CellOrder, in_file_order
from gdldsl.data.coverage import unseen
from gdldsl.data.dataset import Dataset
from gdldsl.data.formats.shard_files import series_file, shard_files
from gdldsl.data.row_ids import rows_read
from gdldsl.data.series.dataset import Series
from gdldsl.data.torch_data import Stored
from gdldsl.diagnostics import Span, print_notes
from gdldsl.training.runs.prediction import Predictor

Values = Array | list[Array]
"""[rows, ...], or a list of the rows where their grids differ in size."""

ADDED = -1  # the number of a reverse that reading added to undirected edges


class Placed(NamedTuple):
    """A part's rows, with the number of each and of its sample in the user's data."""

    values: Values
    numbers: Array
    samples: Array


@dataclass(frozen=True)
class Part:
    """Some samples in memory. `numbers` has each row's place in the user's data, by its domain."""

    data: Dataset
    numbers: Mapping[str | None, Array]
    cell_orders: Mapping[str, CellOrder]
    ids: Mapping[str | None, Array]  # of its rows, where the files have any

    def as_in_file(self, values: Array, units: Input) -> Array:
        order = self.cell_orders.get(self.data.blueprint.lookup.grid_of(units.site) or "")
        return in_file_order(values, order) if order else values

    def placed(self, units: Input, values: Values) -> Placed:
        rows = units.site.rows
        return Placed(values, self.numbers[rows], self.numbers[None][self.data.sample_of[rows]])

    def blank(self, units: Input) -> Values:
        """NaN for each of the `units`."""
        data, rows = self.data, self.data.sample_of[units.site.rows]
        shapes = {}
        for size, sample in zip(*np.unique(data.size_of, return_index=True), strict=True):
            sides = {grid: own[sample].tolist() for grid, own in data.shapes.items()}
            shape = data.blueprint.sized(sides).lookup.shape(units.site, units.typed)
            shapes[size] = self.as_in_file(np.empty((0, *shape)), units).shape[1:]
        if len(set(shapes.values())) == 1:
            return np.full((len(rows), *shapes[0]), np.nan, np.float32)
        return [np.full(shapes[size], np.nan, np.float32) for size in data.size_of[rows]]


class Parts:
    """Goes through the shards, or the moments of a series, as often as it is asked to."""

    def __init__(self, predictor: Predictor, files: Stored, source: object) -> None:
        self._predictor, self._files = predictor, files
        self._paths = shard_files(files.path, predictor.blueprint) or [files.path]
        if framings(predictor.blueprint):
            series_file(files.path, self._paths)  # refuses several
        self._first = predictor.read(self._paths[0], files)
        self.place = os.fspath(source) if isinstance(source, str | os.PathLike) else "<data>"
        if not files.reader:
            print_notes(self.place, *self._first.notes)
        self._first = self._asked(self._first)

    def _asked(self, dataset: Dataset) -> Dataset:
        """With the pairs of `--queries`. Refuses what a prediction would."""
        predictor = self._predictor
        if isinstance(dataset, Series):
            dataset.require_samples()
        if gap := unseen(predictor.blueprint, predictor.run.coverages, compositions(dataset)):
            raise gap.refusal(gap.place(dataset)).at(Span(dataset.path))
        query, outputs = predictor.query, predictor.outputs
        return query.answer(lambda _: {}, dataset, outputs, predictor.blueprint)[0]

    def __iter__(self) -> Iterator[Part]:
        if isinstance(self._first, Series):
            yield from _moments(self._first)
            return
        firsts = Counter[str | None]()
        for path in self._paths:
            is_first = path == self._paths[0]
            data = self._first if is_first else self._asked(self._predictor.read(path, self._files))
            yield Part(data, _numbers(data, firsts), data.cell_orders, data.ids)
            firsts.update({rows: rows_read(data, rows) for rows in data.sample_of})

    def joined(self, units: Input, blocks: Sequence[Placed]) -> Values:
        """The rows that the files have. For a series, its moments follow, as in a prediction."""
        rows = units.site.rows
        numbers = np.concatenate([block.numbers for block in blocks])
        arrays = [block.values for block in blocks if isinstance(block.values, np.ndarray)]
        if len(arrays) < len(blocks) or len({array.shape[1:] for array in arrays}) > 1:
            each = (row for block in blocks for row in block.values)
            return [row for row, number in zip(each, numbers, strict=True) if number != ADDED]
        values, is_read = np.concatenate(arrays), numbers != ADDED
        if not isinstance(series := self._first, Series):
            return values[is_read]
        samples = np.concatenate([block.samples for block in blocks])
        count = len(_tiles(series)) // series.whole.num_samples
        trajectories, moments = np.divmod(samples[is_read], count)
        shape = rows_read(series.whole, rows), count, *values.shape[1:]
        found = np.full(shape, np.nan, np.float32)
        found[numbers[is_read] if rows else trajectories, moments] = values[is_read]
        return found


def _numbers(data: Dataset, firsts: Counter[str | None]) -> dict[str | None, Array]:
    places = {rows: np.arange(len(owners)) for rows, owners in data.sample_of.items()}
    return {
        rows: np.where(own < rows_read(data, rows), own + firsts[rows], ADDED)
        for rows, own in places.items()
    }


def _tiles(series: Series) -> Array:
    """The samples that a prediction has."""
    return series.tiles(np.arange(series.num_samples)).samples


def _moments(series: Series) -> Iterator[Part]:
    tiles, whole = _tiles(series), series.whole
    numbers = _numbers(whole, Counter())
    for samples, data in series.parts(tiles):
        rows = series.rows_in(series.located(samples)[0])
        own = {name: numbers[name][places] for name, places in rows.items()}
        ids = {name: whole.ids[name][places] for name, places in rows.items() if name in whole.ids}
        yield Part(data, own | {None: tiles.searchsorted(samples)}, whole.cell_orders, ids)
