"""Splitting a series in time."""

from itertools import pairwise

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Selection
from gdldsl.data.series.dataset import Series
from gdldsl.data.splits.strata import Strata
from gdldsl.diagnostics import Code, Span, counted, error


class TimeSplit(Strata):
    """Holds out the last moments of all trajectories.

    A sample belongs to a stretch if its first target lies in it, and nothing that it holds lies
    later. Its inputs may reach back before it, as they do when the model is used.
    """

    def __init__(self, series: Series) -> None:
        super().__init__(series, np.random.default_rng(0))
        self._series, reach = series, series.reach(targets=True)
        self._firsts = series.located(np.arange(series.num_samples))[1] + reach.start
        self._length = len(reach)

    def draw(self, pool: Selection, share: float) -> Selection:
        end = self._end(pool)
        return self._between(pool, end - max(round(share * end), self._length), end)

    def deal(self, pool: Selection, parts: int) -> list[Selection]:
        """All but the first of `parts + 1` stretches."""
        bounds = np.linspace(self._own(pool).min(), self._end(pool), parts + 2).round()
        return [self._between(pool, start, stop) for start, stop in pairwise(bounds[1:])]

    def rest(self, pool: Selection, held_out: Selection) -> Selection:
        own = self._own(held_out)
        rest = self._between(pool, 0, own.min() if len(own) else 0)
        if not self.count(rest):
            series = self._series
            length = counted(series.moments.stop + series.reach().stop - 1, "moment")
            message = (
                f"the series has {length}, too few for training, validation and test, since "
                f"{series.needs}"
            )
            remedy = "give a longer series, or `--valid` and `--test` series of their own"
            raise error(Code.DATA_SPLIT, message, Span(series.path), remedy)
        return rest

    def _own(self, pool: Selection) -> Array:
        return self._firsts[self._members(pool)]

    def _end(self, pool: Selection) -> int:
        return int(self._own(pool).max(initial=0)) + self._length

    def _between(self, pool: Selection, start: float, stop: float) -> Selection:
        is_within = (self._firsts >= start) & (self._firsts + self._length <= stop)
        return {name: rows & is_within for name, rows in pool.items()}
