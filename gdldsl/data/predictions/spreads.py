"""How far the models of an ensemble are apart, as one more field of a prediction."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field

SPREAD = ".spread"


def with_spreads(outputs: Sequence[Field]) -> list[Field]:
    spreads = (
        replace(o, name=o.name + SPREAD, classes=None, class_grid=None, has_other=False)
        for o in outputs
    )
    return [*outputs, *spreads]


def spread_of(blocks: Sequence[Array], output: Field) -> Array:
    """The standard deviation of each model's values; of probabilities, at the predicted class."""
    spread = np.std(blocks, 0, np.float64)
    if not output.classes:
        return spread
    chosen = np.mean(blocks, 0, np.float64).argmax(output.class_axis, keepdims=True)
    return np.take_along_axis(spread, chosen, output.class_axis).squeeze(output.class_axis)
