"""What a blueprint asks of the data."""

import math
from dataclasses import dataclass

from gdldsl.blueprint.base import Label
from gdldsl.blueprint.domains import Labels
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint, Input, Output

NO_CLASS = -1  # the position of a missing category
LARGEST_NUMBER = 3e38  # models compute in float32


@dataclass(frozen=True)
class Field:
    """An input or output as data. Its array is `[rows, *shape]`, with categories as positions."""

    name: str
    rows: str | None  # its set or edges; None for the sample
    shape: tuple[int, ...]
    classes: tuple[Label, ...] | None
    channel_axis: int | None
    class_axis: int  # where its logits have their classes
    is_target: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def input_fields(blueprint: Blueprint) -> list[Field]:
    return [_field(blueprint, declared) for declared in blueprint.inputs]


def output_fields(blueprint: Blueprint) -> list[Field]:
    return [_field(blueprint, declared) for declared in blueprint.outputs]


def sources(blueprint: Blueprint, name: str) -> tuple[Label, ...]:
    """The names or column numbers that hold the field or edges `name`."""
    source = blueprint.data.get(name, name)
    return source if isinstance(source, tuple) else (source,)


def _field(blueprint: Blueprint, declared: Input | Output) -> Field:
    domains, site, typed = blueprint.lookup, declared.site, declared.typed
    after_labels = 1 + sum(isinstance(domains.axis(name), Labels) for name in site.axes)
    return Field(
        name=declared.name,
        rows=site.rows,
        shape=domains.shape(site, typed),
        classes=domains.classes(typed.type) if isinstance(typed.type, Category) else None,
        channel_axis=after_labels if typed.channels else None,
        class_axis=after_labels + bool(typed.channels),
        is_target=isinstance(declared, Output),
    )
