"""What a spec gives for each axis of a grid: one value for all of them, or a list."""

import math
from typing import TypeVar

from gdldsl.diagnostics import Code, Refusal, counted

T = TypeVar("T")

Scale = tuple[int | tuple[int, ...], ...]
"""The factors that a grid was coarsened by, the first first."""


def per_axis(given: T | tuple[T, ...], dimensions: int) -> tuple[T, ...]:
    return given if isinstance(given, tuple) else (given,) * dimensions


def check_per_axis(given: object, dimensions: int, about: str) -> None:
    """`about` is the parameter's name."""
    if isinstance(given, tuple) and len(given) != dimensions:
        message = f"`{about}` lists {counted(len(given), 'value')}, for a {dimensions}-D grid"
        remedy = "list one for each axis, or write a single value for all"
        raise Refusal(Code.CALL_ARGUMENTS, message, remedy, about)


def factors(scale: Scale, dimensions: int) -> tuple[int, ...]:
    """How much coarser than the grid it is along each axis."""
    steps = [per_axis(step, dimensions) for step in scale]
    return tuple(math.prod(step[axis] for step in steps) for axis in range(dimensions))
