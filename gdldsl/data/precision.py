"""Which fields stay float64 on their way from a file to the model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Translate
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, error

ROUNDED_SHARE = 0.05


def with_precision(
    fields: Sequence[Field], blueprint: Blueprint, wide: bool, *, is_npz: bool, is_xyz: bool
) -> list[Field]:
    """The `fields` as a reader should store them. `wide` is for a model in float64."""
    precise = {output.name for output in blueprint.outputs if is_xyz}
    if is_npz and any(isinstance(field.typed.type, Point) for field in blueprint.inputs):
        precise = {output.name for output in blueprint.outputs if not output.site.domains}
    widened = {f.name for f in fields if wide and not f.classes} - precise
    return [replace(f, is_precise=f.name in precise, is_wide=f.name in widened) for f in fields]


def at_precision(dataset: Dataset, fields: Sequence[Field]) -> Dataset:
    """What a reader made of `fields`, ready for the model. Raises GdlError."""
    dataset = replace(dataset, widened=frozenset(f.name for f in fields if f.is_wide))
    _check_phases_survive(dataset)
    return dataset


def _check_phases_survive(dataset: Dataset) -> None:
    """Far from 0, float32 rounds a point by a good part of the lattice's step."""
    moves = (move for line in dataset.blueprint.symmetries for move in line.moves)
    for move in (move for move in moves if isinstance(move, Translate) and move.by):
        step = math.hypot(*move.by or ())
        for field in dataset.blueprint.inputs:
            if field.typed.type == Point(space=move.domain):
                farthest = float(np.abs(dataset.dense(field.name), dtype=float).max(initial=0))
                number = np.finfo("float64" if field.name in dataset.widened else "float32")
                if farthest * float(number.eps) > ROUNDED_SHARE * step:
                    raise error(
                        Code.DATA_VALUE,
                        f"`{field.name}` reaches {farthest:.3g}, where {number.dtype} cannot tell "
                        f"its place within a step of {step:g}",
                        Span(dataset.path),
                        "subtract a multiple of the step from it, which the symmetry allows",
                    )
