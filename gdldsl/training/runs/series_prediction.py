"""A run's results for a series, which have an axis of moments or of steps after their rows."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gdldsl.blueprint.series import framings, from_the_present
from gdldsl.blueprint.series_sources import Frames, Text
from gdldsl.data.arrays import Array, Rows
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.folders import as_path
from gdldsl.data.formats.shard_files import series_file, shard_files
from gdldsl.data.formats.tables.formulas import inert
from gdldsl.data.lexicon import is_value
from gdldsl.data.predictions.files import SEPARATORS, checked_kind, write_predictions
from gdldsl.data.predictions.netcdf import names_netcdf
from gdldsl.data.predictions.table import IdColumns, prediction_table
from gdldsl.data.series.dataset import Series
from gdldsl.data.series.windows import TIMES
from gdldsl.diagnostics import Code, Span, error, print_notes
from gdldsl.files import Writer
from gdldsl.training.runs.link_prediction import QueryOptions
from gdldsl.training.runs.prediction import Predictor
from gdldsl.training.runs.run import StoredRun
from gdldsl.training.series.forecasts import Forecast, forecast
from gdldsl.training.series.rollout_scores import RolloutScores, rollout_scores
from gdldsl.training.series.stepping import Horizon, RolloutRunner

TEXT = ".txt"
UNKNOWN_CHARACTER = "\ufffd"


def predictor_of(
    run: StoredRun,
    bindings: Sequence[str],
    outputs: Sequence[str] | None,
    stages: Sequence[str],
    query: QueryOptions,
    horizon: Horizon,
) -> Predictor:
    """Raises GdlError."""
    if framings(run.blueprint):
        predictor = SeriesPredictor(run, bindings, outputs, stages, query)
        predictor.horizon = horizon
        if horizon.steps:
            predictor.blueprint = from_the_present(predictor.blueprint)
        return predictor
    if horizon.steps:
        remedy = "train a spec whose input and output are `frames` of one series"
        raise error(Code.ARGUMENT, "this run has no series to go on with", Span("--steps"), remedy)
    return Predictor(run, bindings, outputs, stages, query)


def scored_rollout(
    run: StoredRun, bindings: Sequence[str], data: object, steps: int, start: int | None
) -> RolloutScores:
    """Raises GdlError."""
    horizon = Horizon(steps, -1 - int(Horizon(steps).steps or 0) if start is None else start, 0)
    predictor = predictor_of(run, bindings, None, (), QueryOptions(), horizon)
    assert isinstance(predictor, SeriesPredictor)
    predictor.forecast(data)
    if not predictor.scores:
        message = f"the data ends before {steps} steps from moment {start} do"
        raise error(Code.ARGUMENT, message, Span("steps"), "take fewer, or start earlier")
    return predictor.scores


class SeriesPredictor(Predictor):
    """After a rollout through moments that the data has, `scores` tells how near it came."""

    horizon: Horizon
    scores: RolloutScores

    def tensors(self, data: object) -> dict[str, Tensor | list[Tensor]]:
        return {name: torch.from_numpy(x) for name, x in self.forecast(data).values.items()}

    def table(self, data: object) -> pd.DataFrame:
        self._only_rows()
        return prediction_table(*self._flat(self.forecast(data), is_inert=False))

    def write(self, data: Path, out: Path, writer: Writer) -> None:
        if (suffix := out.suffix.lower()) == TEXT:
            name = self._spelling(out)
            writer.check(out)
            return writer.write(out, _spelled(self.forecast(data), name).encode())
        if names_netcdf(out):
            output, found = self.netcdf_output(data, out, writer), self.forecast(data)
            return output.write(self._with_moments(found), found.values, _dated(found))
        checked_kind(out, self.fields)
        replace(writer, overwrite=True).check(out)  # whose it is shows once the columns are known
        found = self.forecast(data)
        if suffix in SEPARATORS:
            fields, values, ids = self._flat(found, is_inert=True)
            return write_predictions(out, fields, values, writer, ids)
        return write_predictions(out, self._with_moments(found), found.values, writer)

    def forecast(self, data: object) -> Forecast:
        """For a path or a series in Python. Raises GdlError."""
        with self._stored(data) as files:
            path = series_file(files.path, shard_files(files.path, self.blueprint))
            series, self.scores = self.read(path, files), {}
            assert isinstance(series, Series)
            print_notes(as_path(data) or "<data>", *series.notes)
            found = self._found(series)
        moved = self.in_file_order(series.whole, found.values)
        return replace(found, values={**found.values, **moved})

    def _found(self, series: Series) -> Forecast:
        if not self.horizon.steps:
            return forecast(self._answered, series, self.fields)
        runner, whole = RolloutRunner(series, self.horizon), copy(self)
        fed = (o for o in series.outputs if o.name in runner.feeds.values())
        whole.outputs = list({o.name: o for o in (*fed, *self.outputs)}.values())
        found = runner(whole._answered, whole.fields, self.fields)
        self.scores = rollout_scores(runner, found)
        return found

    def _answered(self, part: Dataset) -> dict[str, Rows]:
        values = self(part)
        if self.refusals:
            raise self.refusals[0]
        return values

    def _as_found(self, found: Forecast) -> list[Field]:
        """What a rollout drew has no probabilities."""
        return [replace(f, classes=None) if self.horizon.steps else f for f in found.fields]

    def _with_moments(self, found: Forecast) -> list[Field]:
        return [replace(f, class_axis=f.class_axis + 1) for f in self._as_found(found)]

    def _flat(
        self, found: Forecast, is_inert: bool
    ) -> tuple[list[Field], dict[str, Rows], IdColumns]:
        values, ids = found.flat()
        for field in found.fields if self.horizon.steps else ():
            if field.classes and not field.class_grid:
                labels = [inert(label) if is_inert else label for label in field.classes]
                values[field.name] = np.array([*labels, None], object)[
                    np.asarray(values[field.name])
                ]
        return self._as_found(found), values, ids

    def _spelling(self, out: Path) -> str:
        """The output that goes on with a text. Raises GdlError."""
        for name in (output.name for output in self.outputs if self.horizon.steps):
            source = self.blueprint.data.get(name)
            is_text = isinstance(source, Frames) and isinstance(source.series, Text)
            if is_text and 1 in framings(self.blueprint)[name].offsets:
                return name
        message = "a text file holds what `--steps` adds to a `text`"
        remedy = "add `--steps N`, or end the name in `.npz`, `.csv` or `.tsv`"
        raise error(Code.ARGUMENT, message, Span(str(out)), remedy)


def _dated(found: Forecast) -> dict[str, Array]:
    """Its `times`, with the foretold ones as dates if the data's are, and else as text."""
    known = found.series.whole.ids.get(TIMES)
    kind = known.dtype if known is not None and known.dtype.kind == "M" else np.dtype(str)
    return {name: x.astype(kind) if x.dtype == object else x for name, x in found.times.items()}


def _spelled(found: Forecast, name: str) -> str:
    (classes,) = (field.classes or () for field in found.fields if field.name == name)
    characters = [str(label) if is_value(label) else UNKNOWN_CHARACTER for label in classes]
    return "".join(characters[position] for position in found.values[name].ravel())
