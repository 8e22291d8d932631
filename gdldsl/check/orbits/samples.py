"""A data set's samples as batches that a group element can move, targets and all."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from gdldsl.blueprint.field_types import Category, Point, Pseudoscalar, Scalar
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.moves import Matrix, Rotate, is_continuous, translated_spaces
from gdldsl.blueprint.names import batch_argument
from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array, Ragged, alike
from gdldsl.data.batches import Gatherer
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, input_fields

CHUNK_NUMBERS = 2**19
TARGET_TOLERANCE = 1e-3  # these three are shares of a channel's spread
TURNED_TOLERANCE = 3e-5  # a turned copy was computed, and then written with few digits
COPIED_TOLERANCE = 1e-6
ROUNDING = 4 * float(np.finfo(np.float32).eps)  # of a channel's largest value
MISSING = "(missing)"


@dataclass(frozen=True)
class FieldScale:
    """Of each channel of a field of numbers: [channels, 1, 1], to broadcast as in `Table`."""

    spread: Array
    tolerance: Array
    is_discrete: bool  # no two of its values are within the tolerance, even after a move


class Samples:
    """In `blueprint` the outputs are inputs too, so that categories move as positions."""

    def __init__(
        self,
        dataset: Dataset,
        tolerance: float = TARGET_TOLERANCE,
        scales: dict[str, FieldScale] | None = None,
    ) -> None:
        self.dataset, spec = dataset, dataset.blueprint
        self.targets = [output.name for output in spec.outputs]
        inputs = (*spec.inputs, *map(as_input, spec.outputs))
        self.blueprint = spec.model_copy(update={"inputs": inputs})
        self.fields = {field.name: field for field in (*input_fields(spec), *dataset.outputs)}
        if scales is None:
            numbers = (f for f in inputs if not self.fields[f.name].classes)
            scales = {f.name: _scale(dataset, f, self.fields[f.name], tolerance) for f in numbers}
        self.scales = scales
        self._gather = Gatherer(dataset)
        self._numbers = sum(_values(array).size for array in dataset.arrays.values())

    def batch(self, samples: Array, targets: bool = False) -> Batch:
        """Numbers are float64. The `samples` must have grids of the same size."""
        dataset, gathered = self.dataset, self._gather(samples)
        arrays = dict(gathered.arguments)
        for output in dataset.outputs if targets else ():
            arrays[output.name] = dataset.arrays[output.name][gathered.rows[output.rows]]
        blueprint = self.blueprint if targets else dataset.blueprint
        shapes = {name: sides[samples[0]].tolist() for name, sides in dataset.shapes.items()}
        fields = {
            f.name: torch.from_numpy(arrays[f.name].astype(float if f.name in self.scales else int))
            for f in blueprint.inputs
        }
        return Batch(
            blueprint.sized(shapes),
            ("",) * len(samples),
            {name: torch.from_numpy(arrays[batch_argument(name)]) for name in blueprint.sets},
            {name: torch.from_numpy(arrays[name]) for name in blueprint.edges},
            fields,
        )

    def chunks(self, *columns: Array) -> Iterator[Array]:
        """Places in the `columns` of samples, few at a time and with one size in each column."""
        size_of = self.dataset.size_of
        sizes = np.ravel_multi_index(
            [size_of[column] for column in columns], [size_of.max() + 1] * len(columns)
        )
        count = max(CHUNK_NUMBERS * self.dataset.num_samples // max(self._numbers, 1), 1)
        for places in alike(sizes):
            yield from (places[start : start + count] for start in range(0, len(places), count))


def copy_scales(dataset: Dataset) -> dict[str, FieldScale]:
    """For the inputs. Outside a space, a move only reorders and negates, so images are exact."""
    exact = FieldScale(np.ones((1, 1, 1)), np.zeros((1, 1, 1)), is_discrete=True)
    return {
        field.name: _scale(dataset, declared, field)
        if in_space(dataset.blueprint, declared)
        else exact
        for declared, field in zip(dataset.blueprint.inputs, dataset.inputs, strict=True)
        if not field.classes
    }


def in_space(blueprint: Blueprint, field: Input) -> bool:
    """Whether its components are coordinates in a `space`."""
    kind = field.typed.type
    if isinstance(kind, Scalar | Pseudoscalar | Category):
        return False
    return not blueprint.lookup.is_axis(kind.space)


def _scale(
    dataset: Dataset, declared: Input, field: Field, target_tolerance: float = TARGET_TOLERANCE
) -> FieldScale:
    kind, spec = declared.typed.type, dataset.blueprint
    stored = _values(dataset.arrays[field.name])
    values = _by_channel(stored, field)
    largest = np.fmax.reduce(np.abs(values), 1, initial=0).astype(float)
    spread = _spread(values)
    if isinstance(kind, Point) and kind.space in translated_spaces(spec.symmetries):
        within = _spread(_by_channel(_from_first(dataset, field, stored), field))
        spread = np.where(within > 0, within, spread)
    spread = np.where(spread > 0, spread, np.where(largest > 0, largest, 1))
    is_turned = getattr(kind, "space", None) in _turned_spaces(spec) and in_space(spec, declared)
    share = TURNED_TOLERANCE if is_turned else COPIED_TOLERANCE
    tolerance = (target_tolerance if field.is_target else share) * spread
    if np.array_equal(stored, stored.astype(np.float32), equal_nan=True):
        tolerance += ROUNDING * largest
    is_copied = not (in_space(spec, declared) or field.is_target)
    is_discrete = is_copied and _are_apart(values, tolerance)
    return FieldScale(spread[:, None, None], tolerance[:, None, None], is_discrete)


def _from_first(dataset: Dataset, field: Field, points: Array) -> Array:
    """Each point less the first of its sample: where a sample lies says nothing of its size."""
    if field.any_size:
        return points
    _, firsts, owners = np.unique(dataset.sample_of[field.rows], True, True)
    first = points
    for axis in set(range(1, points.ndim)) - {field.class_axis}:
        first = first.take([0], axis)
    return points - first[firsts[owners]]


def as_input(output: Output) -> Input:
    """A missing category, -1, moves as a last class that stays put."""
    typed, kind = output.typed, output.typed.type
    if isinstance(kind, Category):
        kind = kind.model_copy(update={"extra": (*kind.extra, MISSING)})
    return Input(name=output.name, site=output.site, typed=typed.model_copy(update={"type": kind}))


def _values(array: Array | Ragged) -> Array:
    return array.values[None] if isinstance(array, Ragged) else array


def _by_channel(values: Array, field: Field) -> Array:
    if field.channel_axis is None:
        return values.reshape(1, -1)
    return np.moveaxis(values, field.channel_axis, 0).reshape(values.shape[field.channel_axis], -1)


def _spread(values: Array) -> Array:
    """The standard deviation of each channel's known values."""
    known = (row[np.isfinite(row)] for row in values)
    return np.array([row.std(dtype=float) if len(row) else 0.0 for row in known])


def _are_apart(values: Array, tolerance: Array) -> bool:
    gaps = np.diff(np.sort(np.abs(values), 1))
    return not ((gaps > 0) & (gaps <= tolerance[:, None])).any()


def _turned_spaces(blueprint: Blueprint) -> set[str]:
    return {
        getattr(move, "domain", "")
        for move in blueprint.moves
        if isinstance(move, Rotate | Matrix) or is_continuous(move, blueprint.domains)
    } - {name for name in blueprint.domains if blueprint.lookup.is_axis(name)}
