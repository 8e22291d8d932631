"""What a blueprint asks of the data."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.domains import Labels
from gdldsl.blueprint.field_types import Category, may_be_absent
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.source_calls import SourceCall
from gdldsl.data.arrays import Array
from gdldsl.data.lexicon import Lexicon
from gdldsl.diagnostics import Code, Refusal, listing, suggest

NO_CLASS = -1  # the position of a missing category
LARGEST_NUMBER = 3e38  # models compute in float32
ONLY_OPTIONAL = "only a target, or an input declared with `missing=true`, may be"

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Field:
    """An input or output as data. Its array is `[rows, *shape]`, with categories as positions.

    Until the field is `sized`, a grid of any size counts as one cell, in `shape` and `classes`.
    """

    name: str
    rows: str | None  # its set or edges; None for the sample
    shape: Shape
    classes: tuple[Label, ...] | None
    channel_axis: int | None
    class_axis: int  # where its logits have their classes
    is_target: bool
    grid: str | None = None  # that of its last axes
    grid_axes: int = 0
    any_size: bool = False
    latitudes: str | None = None  # their spacing, if its grid is a sphere
    class_grid: str | None = None  # a grid of any size, whose cells are its classes
    is_precise: bool = False  # a target that stays float64 for any model
    is_wide: bool = False  # given to the model in float64
    is_optional: bool = False  # an input with `missing=true`
    has_other: bool = False  # a category whose classes come from the training data
    lexicon: Lexicon | None = None  # while that is read, its values so far
    is_annotation: bool = False  # the source of a `train` option, whose name it has

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def may_be_missing(self) -> bool:
        return self.is_target or self.is_optional

    @property
    def absent(self) -> float:
        """What its array holds in place of a value."""
        return NO_CLASS if self.classes else math.nan

    def known(self, values: Array) -> Array:
        """Where its `values` are not absent."""
        return values != NO_CLASS if self.classes else ~np.isnan(values)

    @property
    def label_axes(self) -> int:
        return (self.channel_axis or self.class_axis) - 1

    @property
    def per_cell(self) -> Shape:
        return self.shape[: len(self.shape) - self.grid_axes]

    @property
    def cells(self) -> Shape:
        return self.shape[len(self.per_cell) :]

    @property
    def after_cells(self) -> tuple[Label, ...]:
        """The extra classes that follow the cells of its `class_grid`."""
        return self.classes[1:] if self.classes and self.class_grid else ()

    @property
    def model_type(self) -> type[np.generic]:
        return np.int64 if self.classes else np.float64 if self.is_wide else np.float32

    @property
    def stored_type(self) -> np.dtype[Any]:
        """The type to read it in. Numbers are narrowed afterwards, where that loses nothing."""
        if self.lexicon:
            return np.dtype(np.int32)
        if self.classes:
            return np.min_scalar_type(-len(self.classes))
        return np.dtype(np.float64)

    def sized(self, shapes: Mapping[str, Shape]) -> "Field":
        """The field on grids of these `shapes`."""
        if self.any_size and self.grid and self.grid in shapes:
            return replace(self, shape=(*self.per_cell, *shapes[self.grid]), any_size=False)
        if self.class_grid and self.class_grid in shapes:
            classes = (*range(math.prod(shapes[self.class_grid])), *self.after_cells)
            return replace(self, classes=classes, class_grid=None)
        return self


def input_fields(blueprint: Blueprint) -> list[Field]:
    return [_field(blueprint, declared) for declared in blueprint.inputs]


def output_fields(blueprint: Blueprint) -> list[Field]:
    return [_field(blueprint, declared) for declared in blueprint.outputs]


def all_fields(blueprint: Blueprint) -> list[Field]:
    return [_field(blueprint, declared) for declared in blueprint.fields]


def sources(blueprint: Blueprint, name: str) -> tuple[Label, ...]:
    """The names or column numbers that hold the field or edges `name`."""
    source = blueprint.data.get(name, name)
    if isinstance(source, SourceCall):
        return source.names
    return source if isinstance(source, tuple) else (source,)


def how_to_bind(field: Field, source: str, offered: Collection[str]) -> str:
    """The remedy for a `source` that is not among the `offered` names."""
    binding = f"name its source in the spec's `data` block, or with `--bind {field.name}=NAME`"
    if field.is_annotation:
        binding = f"correct it in the spec's `train` block, or with `--set {field.name}=NAME`"
    return f"{suggest(source, offered, ' ').strip()} {binding}".strip()


def only_set(blueprint: Blueprint, holder: str, most_edges: int = 1) -> str:
    """The set of a spec for graphs. Raises Refusal where a format, `holder`, cannot fill it."""
    if len(blueprint.sets) != 1 or len(blueprint.edges) > most_edges:
        raise Refusal(
            Code.DATA_FORMAT,
            f"{holder} holds one set and its edges, but the spec has {len(blueprint.sets)} "
            f"sets and {len(blueprint.edges)} edges domains",
            "give the data as an NPZ file",
        )
    if blueprint.any_size_grids:
        message = f"{holder} does not tell the size of {listing(blueprint.any_size_grids)}"
        raise Refusal(Code.DATA_FORMAT, message, "give the data as an NPZ file")
    return next(iter(blueprint.sets))


def _field(blueprint: Blueprint, declared: Input | Output) -> Field:
    domains, site, typed = blueprint.lookup, declared.site, declared.typed
    after_labels = 1 + sum(isinstance(domains.axis(name), Labels) for name in site.axes)
    grid = domains.grid_of(site)
    of_cells = typed.type.domain if isinstance(typed.type, Category) else None
    return Field(
        name=declared.name,
        rows=site.rows,
        shape=domains.shape(site, typed),
        classes=domains.classes(typed.type) if isinstance(typed.type, Category) else None,
        channel_axis=after_labels if typed.channels else None,
        class_axis=after_labels + bool(typed.channels),
        is_target=isinstance(declared, Output),
        grid=grid,
        grid_axes=domains.dimensions(grid) if grid else 0,
        any_size=domains.is_any_size(grid),
        latitudes=sphere.latitudes if (sphere := domains.sphere(grid)) else None,
        class_grid=of_cells if domains.is_any_size(of_cells) else None,
        is_optional=may_be_absent(typed.type),
        has_other=isinstance(typed.type, Category) and typed.type.other,
    )
