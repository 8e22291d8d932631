"""What a name or a category's value of one spec stands for in another."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.fields import all_fields
from gdldsl.data.record import Record

NEW = -1  # the place of a value that has no counterpart

Values = Mapping[str, tuple[str, ...]]
"""For each category, its values as text, in the order of their positions."""

T = TypeVar("T")


def category_values(blueprint: Blueprint, record: Record) -> Values:
    """Those that the spec lists, or else the words that reading found."""
    fields = record.worded(all_fields(blueprint))
    return {field.name: tuple(map(str, field.classes)) for field in fields if field.classes}


def counterparts(
    these: Collection[T], those: Collection[T], fits: Callable[[T, T], bool] = lambda *_: True
) -> dict[T, T]:
    """For each of `these`, the same among `those`, or else the first spare one that `fits`."""
    spare = [other for other in those if other not in these]
    found = {}
    for name in these:
        other = name if name in those else next((o for o in spare if fits(name, o)), None)
        if other is not None and fits(name, other):
            found[name] = other
            spare = [each for each in spare if each != other]
    return found


def value_places(these: Sequence[str], those: Sequence[str]) -> Array:
    """int64 [these]: where each is among `those`, by its exact spelling before any other case."""
    exact, own = {value: place for place, value in enumerate(those)}, set(these)
    folded = {value.casefold(): place for value, place in exact.items() if value not in own}
    places = [exact[v] if v in exact else folded.pop(v.casefold(), NEW) for v in these]
    return np.array(places, np.int64)
