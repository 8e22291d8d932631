"""Predictions at each moment of a series."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gdldsl.data.arrays import Array, Rows
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.series.calendar import later_times
from gdldsl.data.row_ids import row_ids, rows_read
from gdldsl.data.series.dataset import Series
from gdldsl.data.series.windows import TIMES, windows_of

Predict = Callable[[Dataset], dict[str, Rows]]


@dataclass(frozen=True)
class Forecast:
    """`values` are [rows, moments or steps, *shape] for each of the `fields`.

    A rollout has a category as the positions that it drew. `times` has what a table says of each
    moment or step.
    """

    series: Series
    fields: Sequence[Field]
    values: Mapping[str, Array]
    times: Mapping[str, Array]

    @classmethod
    def of(
        cls,
        series: Series,
        fields: Sequence[Field],
        values: Mapping[str, Array],
        times: Mapping[str, Array],
    ) -> "Forecast":
        """Without the reverses that reading added to undirected edges."""
        read = {f.name: values[f.name][: rows_read(series.whole, f.rows)] for f in fields}
        return cls(series, fields, read, times)

    def flat(self) -> tuple[dict[str, Rows], dict[str, Array]]:
        """The values with a row for each row and moment, and the ids of these."""
        whole, rows = self.series.whole, self.fields[0].rows
        count, length = self.values[self.fields[0].name].shape[:2]
        ids = row_ids(whole, rows) or ({"id": np.arange(count)} if count > 1 else {})
        return (
            {name: x.reshape(-1, *x.shape[2:]) for name, x in self.values.items()},
            {name: own.repeat(length) for name, own in ids.items()}
            | {name: np.tile(own, count) for name, own in self.times.items()},
        )


def forecast(predict: Predict, series: Series, fields: Sequence[Field]) -> Forecast:
    """At each moment that has its inputs. The last of these looks past the series' end."""
    series.require_samples()
    samples = series.tiles(np.arange(series.num_samples)).samples
    moments, values = series.located(samples[samples < len(series.moments)])[1], dict[str, Array]()
    for own, part in series.parts(samples):
        (trajectories, at), results = series.located(own), predict(part)
        rows = series.rows_in(trajectories)
        for each in fields:
            block, count = np.asarray(results[each.name]), len(series.whole.sample_of[each.rows])
            if each.name not in values:
                values[each.name] = np.empty((count, len(moments), *block.shape[1:]), block.dtype)
            places = moments.searchsorted(at)[part.sample_of[each.rows]]
            values[each.name][rows[each.rows], places] = block
    times = {"moment": moments}
    if TIMES in series.whole.ids and 0 <= moments[0] <= moments[-1] < len(series.whole.ids[TIMES]):
        times = {"time": series.whole.ids[TIMES][moments]}
    offsets = {o for w in windows_of(series.blueprint, fields).values() for o in w.framing.offsets}
    if len(offsets) == 1 and offsets != {0}:
        times |= target_times(series, moments + offsets.pop())
    return Forecast.of(series, fields, values, times)


def target_times(series: Series, moments: Array) -> dict[str, Array]:
    """The column that says when the ascending `moments` are, if the series has times."""
    if TIMES not in series.whole.ids or moments[0] < 0:
        return {}
    known = series.whole.ids[TIMES].astype(str).astype(object)
    later = later_times(known, max(int(moments[-1]) + 1 - len(known), 0))
    return {"target_time": np.concatenate([known, later])[moments]}
