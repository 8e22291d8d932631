"""The forecast that any model should beat: a series stays as it last was."""

import torch
from torch import Tensor
from torch.nn import functional

from gdldsl.training.answers import Constant
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.evaluation import judge
from gdldsl.training.feed import Feed
from gdldsl.training.metrics import Metrics
from gdldsl.training.series.feeds import SeriesFeed
from gdldsl.training.team import Team

OF_CHANCES = ("loss", "auc", "average_precision")  # say nothing of an answer that is certain


def last_value_scores(feed: Feed, constant: Constant, team: Team) -> dict[str, Metrics]:
    """For the outputs whose series an input holds at an earlier offset than each of theirs."""
    if not isinstance(feed, SeriesFeed):
        return {}
    answer = _LastValue(feed, constant)
    objectives = [each for each in constant.objectives if each.output.name in answer.sources]
    fed = feed.rollout.feeds.values() if feed.rollout else ()
    if not objectives or not answer.sources.keys() >= set(fed):
        return {}
    found = judge(answer, feed, objectives, team, channels=True).metrics
    certain = {o.output.name for o in objectives if o.output.classes}
    return {
        name: {n: x for n, x in own.items() if name not in certain or not n.startswith(OF_CHANCES)}
        for name, own in found.items()
    }


class _LastValue:
    """Where the last value is absent, the `constant` answers."""

    def __init__(self, feed: SeriesFeed, constant: Constant) -> None:
        self._windows, self._rollout, self._constant = feed.dataset.windows, feed.rollout, constant
        inputs = (window for window in self._windows.values() if not window.field.is_target)
        latest_last = sorted(inputs, key=lambda window: int(window.offsets.max()))
        self.sources = {
            name: given
            for name, own in self._windows.items()
            for given in latest_last
            if own.field.is_target and given.offsets.min() < own.offsets.min()
            if (given.framing.series, given.field.classes)
            == (own.framing.series, own.field.classes)
        }

    def __call__(self, batch: DeviceBatch) -> dict[str, Tensor]:
        found = self._rollout.through(batch, self._step) if self._rollout else self._step(batch)
        usual = self._constant(batch)
        return {n: torch.where(found[n].isnan(), usual[n], found[n]) for n in usual.keys() & found}

    def _step(self, batch: DeviceBatch) -> dict[str, Tensor]:
        results = {}
        for name, given in self.sources.items():
            own, values = self._windows[name], batch.tensors[given.field.name]
            result = values.new_empty(len(values), *batch.targets[name].shape[1:])
            for offset in own.framing.offsets:
                frame = values[given.place(int(given.offsets[given.offsets < offset].max()))]
                result[own.place(offset)] = frame.reshape(result[own.place(offset)].shape)
            if own.field.classes:
                chances = functional.one_hot(result.clamp(min=0), len(own.field.classes)).float()
                chances[result < 0] = torch.nan
                result = chances.movedim(-1, own.field.class_axis)
            results[name] = result
        return results
