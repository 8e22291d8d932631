"""`gdlc predict --steps`: a rollout from one moment of a series."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real

import numpy as np

from gdldsl import limits
from gdldsl.blueprint.causality import is_causal
from gdldsl.blueprint.series import feeds
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.lexicon import Coded, is_value
from gdldsl.data.predictions.spreads import SPREAD
from gdldsl.data.predictions.table import likeliest_positions
from gdldsl.data.series.dataset import Series
from gdldsl.data.series.windows import FrameWindow, windows_of
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, counted, error, whole_number
from gdldsl.training.series.forecasts import Forecast, Predict, target_times


@dataclass(frozen=True)
class Horizon:
    """`--steps`, and what goes with it. Without steps, each moment gets its own prediction."""

    steps: int | None = None
    start: int | None = None
    temperature: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, value in ((name, x) for name, x in vars(self).items() if x is not None):
            span = Span(f"--{name}")
            if name != "temperature":
                whole_number(name, value, {"steps": 1, "seed": 0}.get(name))
            elif not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                remedy = "give a number, 0 or more"
                raise error(Code.ARGUMENT, f"`{name}` is {value!r}", span, remedy)
            if self.steps is None:
                raise error(Code.ARGUMENT, f"`--{name}` is for a rollout", span, "add `--steps N`")


class RolloutRunner:
    """A rollout of all trajectories, on a copy of the series that it writes its steps to."""

    def __init__(self, series: Series, horizon: Horizon) -> None:
        """Raises GdlError."""
        assert horizon.steps
        self._steps, self._horizon = horizon.steps, horizon
        try:
            self.feeds = feeds(series.blueprint)
        except Refusal as refusal:
            raise refusal.at(Span("--steps")) from None
        self._outputs = windows_of(series.blueprint, series.outputs)
        self._random = np.random.default_rng(horizon.seed or 0)
        self.series, self.start = series, self._start(series, horizon.start)
        self._check_size()
        self._check_known_ahead()

    def _start(self, series: Series, start: int | None) -> int:
        length = min(series.whole.dense(name).shape[1] for name in self.feeds)
        if series.windows.keys() - self.feeds:  # its later moments are empty in the fed series
            length = min(length, max(map(series.known_length, self.feeds)) or length)
        moment = length - 1 if start is None else start + length * (start < 0)
        if not 0 <= moment < length:
            message = f"the series has the moments 0 to {length - 1:,}, and no moment {start}"
            raise error(Code.ARGUMENT, message, Span("--start"), "count from 0, or back from -1")
        if moment < series.moments.start and not self._takes_prefixes(series):
            where = f"the series has {counted(length, 'moment')}"
            if start is not None:
                where = f"the start is moment {moment:,}"
            remedy = "give a longer series" if start is None else "start later"
            raise error(Code.DATA_SHAPE, f"{where}, and {series.needs}", Span(series.path), remedy)
        return moment

    def _takes_prefixes(self, series: Series) -> bool:
        """Whether a window may go on beyond the present, since `past` hides all that from it."""
        windows, cells = series.windows.values(), range(-series.moments.start, 1)
        is_unbroken = all(w.framing.offsets == tuple(cells) for w in windows)
        is_next = all(w.framing.offsets == (*cells[1:], 1) for w in self._outputs.values())
        pairs = product((output.name for output in series.outputs), series.windows)
        return is_unbroken and is_next and all(is_causal(series.blueprint, *pair) for pair in pairs)

    def _check_size(self) -> None:
        numbers = self._steps * sum(self.series.whole.dense(name)[:, 0].size for name in self.feeds)
        if self._steps > limits.PREDICTED_STEPS or numbers > limits.ROLLOUT_VALUES:
            message = (
                f"a rollout has at most {limits.PREDICTED_STEPS:,} steps and "
                f"{limits.ROLLOUT_VALUES:,} values, and this has {self._steps:,} and {numbers:,}"
            )
            raise error(Code.LIMIT, message, Span("--steps"), "take fewer steps or trajectories")

    def _check_known_ahead(self) -> None:
        last = max(self.start + self._steps - 1, self.series.moments.start)
        for name, window in self.series.windows.items():
            length, needed = self.series.whole.dense(name).shape[1], last + window.offsets.max() + 1
            if name not in self.feeds and needed > length:
                raise error(
                    Code.DATA_MISSING,
                    f"no output foretells `{name}`, which has {counted(length, 'moment')}, and "
                    f"this rollout needs {needed:,}",
                    Span(self.series.path),
                    "add its later moments, with the other series empty there; or take fewer "
                    "steps, or an earlier `--start`",
                )

    def __call__(
        self, predict: Predict, fields: Sequence[Field], wanted: Sequence[Field]
    ) -> Forecast:
        """`predict` gives the `fields`, all outputs among them."""
        series, by_name = self._with_room(), {each.name: each for each in fields}
        trajectories = np.arange(series.whole.num_samples)
        optional = (name for name in self.feeds if series.windows[name].field.is_optional)
        never_known = {name: self._never_known(name) for name in optional}
        rows, steps = series.rows_in(trajectories), list[dict[str, Array]]()
        for moment in range(self.start, self.start + self._steps):
            at = max(moment, series.moments.start)
            try:
                results = predict(series.part(trajectories, np.full(len(trajectories), at)))
            except GdlError as failure:
                message = f"in step {len(steps) + 1} of the rollout, {failure.first.message}"
                raise failure.with_first(message=message) from None
            found = {}
            for name, each in by_name.items():
                values = self._next(each, np.asarray(results[name]), 1 + moment - at)
                found[name] = np.empty_like(values)
                found[name][rows[each.rows]] = values
            for name, output in self.feeds.items():
                _write(series.whole, name, moment + 1, found[output], by_name[output])
            for name, cells in never_known.items():
                _keep(series.whole, name, moment + 1, cells)
            steps.append(found)
        stacked = {each.name: np.stack([step[each.name] for step in steps], 1) for each in wanted}
        framed, times = list(map(self._framed, wanted)), {"step": np.arange(1, self._steps + 1)}
        times |= target_times(self.series, self.start + times["step"])
        return Forecast.of(self.series, framed, stacked, times)

    def _never_known(self, name: str) -> Array:
        rows = np.arange(len(self.series.whole.dense(name)))
        return self.series.never_known(name, rows, np.full(len(rows), self.start))

    def _with_room(self) -> Series:
        """The fed inputs end at the start, so that no true later value can be read."""
        whole, length = self.series.whole, max(self.start + self._steps, self.series.moments.start)
        arrays, coded = dict(whole.arrays), dict(whole.coded)

        def extended(values: Array, dtype: np.dtype[np.generic]) -> Array:
            room = np.zeros((len(values), length + 1, *values.shape[2:]), dtype)
            room[:, : self.start + 1] = values[:, : self.start + 1]
            return room

        for name in self.feeds:
            given = self.series.windows[name].field
            arrays[name] = extended(whole.dense(name), np.dtype(given.model_type))
            if own := coded.get(name):
                words = (*own.words, *map(str, given.classes or ()))
                coded[name] = Coded(words, extended(np.asarray(own.codes), np.dtype(np.int32)))
        return replace(self.series, whole=replace(whole, arrays=arrays, coded=coded))

    def _window(self, of: Field) -> FrameWindow | None:
        """That of an output, or of its spread, if it has the next moment."""
        window = self._outputs.get(of.name.removesuffix(SPREAD))
        return window if window and 1 in window.framing.offsets else None

    def _framed(self, of: Field) -> Field:
        window = self._window(of)
        return FrameWindow(of, window.framing).frame if window else of

    def _next(self, of: Field, values: Array, offset: int) -> Array:
        """The frame at `offset`, or all of a field that has none; of a category, a draw."""
        if (window := self._window(of)) and offset in window.framing.offsets:
            values = values[window.place(offset)]
        return self._drawn(self._framed(of), values) if of.classes else values

    def _drawn(self, of: Field, chances: Array) -> Array:
        """With a chance in proportion to `chances ** (1 / temperature)`, by the Gumbel trick."""
        temperature = 1 if self._horizon.temperature is None else self._horizon.temperature
        with np.errstate(divide="ignore"):
            scores = np.log(chances.astype(np.float64))
        scores += temperature * self._random.gumbel(size=scores.shape)
        if not of.class_grid:  # a class that stands for no value was never learned
            spare = [n for n, label in enumerate(of.classes or ()) if not is_value(label)]
            np.moveaxis(scores, of.class_axis, 0)[spare[: len(spare) - of.has_other]] = -np.inf
        return likeliest_positions(scores, of.class_axis)


def _write(whole: Dataset, name: str, moment: int, frame: Array, output: Field) -> None:
    values = whole.dense(name)[:, moment]
    values[...] = frame.reshape(values.shape)
    if coded := whole.coded.get(name):
        np.asarray(coded.codes)[:, moment] = len(coded.words) - len(output.classes or ()) + values


def _keep(whole: Dataset, name: str, moment: int, cells: Array) -> None:
    """These `cells` stay as they were a moment before."""
    codes = [np.asarray(whole.coded[name].codes)] if name in whole.coded else []
    for values in (whole.dense(name), *codes):
        values[:, moment][cells] = values[:, moment - 1][cells]
