"""How far a rollout is from the moments that the data has after its start."""

import numpy as np
import torch
from torch.nn import functional

from gdldsl.data.arrays import Array
from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.training.batch import Owners
from gdldsl.training.metrics import (
    Metrics,
    class_metrics,
    class_sums,
    describe,
    number_metrics,
    number_sums,
)
from gdldsl.training.series.forecasts import Forecast
from gdldsl.training.series.last_value import OF_CHANCES
from gdldsl.training.series.stepping import RolloutRunner

RolloutScores = dict[str, dict[str, Metrics]]
"""Those of the `rollout`, and of the `last_value` at its start, each by output."""


def rollout_scores(runner: RolloutRunner, found: Forecast) -> RolloutScores:
    """Over all steps, with a trajectory as one sample. Empty unless the data has all of them."""
    scores: RolloutScores = {}
    inputs, whole = {output: name for name, output in runner.feeds.items()}, found.series.whole
    for field in (field for field in found.fields if field.name in inputs):
        values = found.values[field.name]
        data = whole.dense(inputs[field.name])[: len(values), runner.start :]
        if data.shape[1] <= (steps := values.shape[1]):
            return {}
        truth = data[:, 1 : steps + 1].reshape(values.shape)
        owners = whole.sample_of[field.rows][: len(values)].repeat(steps)
        last = _last_known(runner, inputs[field.name])[: len(values)]
        last = last.repeat(steps, 1).reshape(values.shape)
        for name, answer in (("rollout", values), ("last_value", last)):
            if metrics := _metrics(field, answer, truth, owners):
                scores.setdefault(name, {})[field.name] = metrics
    return scores


def _last_known(runner: RolloutRunner, name: str) -> Array:
    """[rows, 1, *frame]: each value of that input as it last was by the start."""
    back = runner.series.known(name)[:, runner.start :: -1].argmax(1, keepdims=True)
    return np.take_along_axis(runner.series.whole.dense(name), runner.start - back, 1)


def rollout_lines(scores: RolloutScores, steps: int | None) -> list[str]:
    titles = {"rollout": f"{steps} steps, against the data", "last_value": "the last value"}
    return [f"{titles[name]}: {describe(own)}" for name, own in scores.items()]


def _metrics(field: Field, answer: Array, truth: Array, owners: Array) -> Metrics:
    values, target = (torch.from_numpy(x.reshape(-1, *x.shape[2:]).copy()) for x in (answer, truth))
    if not field.classes:
        target = target.double().masked_fill(values.double().isnan(), torch.nan)
        samples = Owners(torch.from_numpy(owners), int(owners.max()) + 1)
        return number_metrics(field, [number_sums(field, values, target, samples)], False)
    count = max(int(values.max()) + 1, int(target.max()) + 1, len(field.classes))
    chances = functional.one_hot(values.long().clamp(min=0), count).movedim(-1, field.class_axis)
    sums = class_sums(field, chances.float(), target.long().masked_fill(values < 0, NO_CLASS))
    found = class_metrics(field, [sums], False)
    return {name: value for name, value in found.items() if name not in OF_CHANCES}
