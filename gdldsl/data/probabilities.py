"""Targets that give each class a probability. Their likeliest class stands for them in splits."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import NO_CLASS, Field, Shape, sources
from gdldsl.diagnostics import Code, Refusal

SUM_TOLERANCE = 0.05  # for probabilities that were rounded to two digits


def logit_shape(field: Field) -> Shape:
    at = field.class_axis - 1
    return (*field.shape[:at], len(field.classes or ()), *field.shape[at:])


def has_logit_layout(array: Array, field: Field) -> bool:
    """Whether the rows of `array` have a number for each class of the target `field`."""
    shape = logit_shape(field)
    fixed = len(shape) - field.grid_axes * field.any_size
    is_alike = array.ndim == 1 + len(shape) and array.shape[1 : 1 + fixed] == shape[:fixed]
    return _may_be_soft(field) and is_alike


def has_class_columns(blueprint: Blueprint, field: Field) -> bool:
    """Whether the source of the target `field` lists a column for each class."""
    is_fixed = _may_be_soft(field) and not (field.any_size or field.class_grid)
    return is_fixed and len(sources(blueprint, field.name)) == math.prod(logit_shape(field))


def _may_be_soft(field: Field) -> bool:
    """The classes of one with `other` are not known until the data is split."""
    return field.is_target and len(field.classes or ()) > 1 and not field.has_other


def as_numbers(field: Field) -> Field:
    """What a reader fills in place of a category that `has_class_columns`."""
    return replace(field, classes=None, shape=logit_shape(field))


def with_probabilities(dataset: Dataset, fields: Sequence[Field], spec: Blueprint) -> Dataset:
    """Of the `fields` that were read as numbers, the arrays get the likeliest class.

    Raises Refusal. Probabilities of only 0 and 1 are not kept.
    """
    arrays, probabilities = dict(dataset.arrays), {}
    for field in (field for field in fields if field.is_target and field.classes):
        field = field.sized({grid: tuple(shapes[0]) for grid, shapes in dataset.shapes.items()})
        values = arrays[field.name]
        if isinstance(values, np.ndarray) and has_logit_layout(values, field):
            if spec.output(field.name).site.rows in spec.queries:
                message = f"`{field.name}` is on queries, where a link has one class"
                raise Refusal(Code.DATA_VALUE, message, "give the position of its class")
            values = _normalized(values.astype(np.float32), field, dataset.blueprint)
            is_known = ~np.isnan(values).any(field.class_axis)
            positions = np.where(is_known, values.argmax(field.class_axis), NO_CLASS)
            arrays[field.name] = positions.astype(field.stored_type)
            if (values % 1 > 0).any():
                probabilities[field.name] = np.nan_to_num(values)
    return replace(dataset, arrays=arrays, probabilities=probabilities)


def one_hot(positions: Array, field: Field) -> Array:
    """float32, in the layout of the logits."""
    chances = positions[..., None] == np.arange(len(field.classes or ()))
    return np.moveaxis(chances, -1, field.class_axis).astype(np.float32)


def declaration_of_numbers(blueprint: Blueprint, field: Field) -> str:
    """The start of a remedy: the type with a number for each class, which must move as they do."""
    declared = next(f for f in blueprint.fields if f.name == field.name)
    category, channels = declared.typed.type, declared.typed.channels
    assert isinstance(category, Category)
    grids = [name for name, domain in blueprint.domains.items() if isinstance(domain, Grid)]
    domains, rest = list(declared.site.domains), ""
    if category.domain:
        domains.append(category.domain)
        rest = f", which moves as `{category.domain}` does"
        if category.extra:
            rest += f", with another field `scalar[{len(category.extra)}]` for the extra classes"
    else:
        channels = (channels or 1) * len(field.classes or ())
    kind = f"scalar[{channels}]" if channels else "scalar"
    if domains:
        kind += f" on {', '.join(domains)}"
    is_possible = sum(name in grids for name in domains) < 2  # no field is on two
    return f"declare it as `{kind}`{rest}; or " if is_possible else ""


def _normalized(values: Array, field: Field, blueprint: Blueprint) -> Array:
    axis = field.class_axis
    sums = values.sum(axis, keepdims=True)
    is_fine = (values >= 0).all(axis, keepdims=True) & (np.abs(sums - 1) <= SUM_TOLERANCE)
    if at := first_true(~(is_fine | np.isnan(values).all(axis, keepdims=True))):
        fault = (
            f"add up to {sums[at]:g}"
            if abs(sums[at] - 1) > SUM_TOLERANCE
            else "include a negative one"
        )
        raise Refusal(
            Code.DATA_VALUE,
            f"the probabilities of `{field.name}` in row {at[0]} of the data (from 0) "
            + ("lack some classes" if np.isnan(sums[at]) else fault),
            f"{declaration_of_numbers(blueprint, field)}give numbers of 0 or more that add up to "
            "1; NaN for all classes leaves a target out",
        )
    return values / sums
