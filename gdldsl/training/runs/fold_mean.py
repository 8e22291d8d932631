"""The mean of a run's models, each of which has the vocabularies of its own fold."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from torch import nn

from gdldsl.data.arrays import Array, Ragged, Rows, values_of
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.vocabularies import with_vocabularies
from gdldsl.training.runs.run import StoredRun

Predict = Callable[[Sequence[nn.Module], Dataset, Sequence[Field]], dict[str, Rows]]


def fold_mean(
    predict: Predict, run: StoredRun, dataset: Dataset, outputs: Sequence[Field]
) -> dict[str, Rows]:
    """Probabilities are of the first fold's classes. Those that it lacks count as `<other>`."""
    models, vocabularies = run.aligned(), [fold.vocabularies for fold in run.coverages]
    if all(own == vocabularies[0] for own in vocabularies):
        return predict(models, dataset, outputs)
    size = run.blueprint.train.ensemble  # a spread is then the mean of those of the folds
    means = predict(models[:size], dataset, outputs)
    for first in range(size, len(models), size):
        members, own = models[first : first + size], vocabularies[first]
        found = predict(members, with_vocabularies(dataset, own), outputs)
        for output in outputs:
            mean, values = values_of(means[output.name]), values_of(found[output.name])
            if output.has_other:
                axis = output.class_axis - isinstance(found[output.name], Ragged)
                values = _regrouped(values, axis, own[output.name], vocabularies[0][output.name])
            mean += (values - mean) / ((first + len(members)) / len(members))
    return means


def _regrouped(values: Array, axis: int, classes: Sequence[str], wanted: Sequence[str]) -> Array:
    places = pd.Index(wanted).get_indexer(pd.Index(classes)) % len(wanted)
    sums = np.zeros_like(values)
    np.add.at(np.moveaxis(sums, axis, 0), places, np.moveaxis(values, axis, 0))
    return sums
