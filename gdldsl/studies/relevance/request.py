"""What the user asks `gdlc relevance` to explain, checked against the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, counted, error, listing, suggest
from gdldsl.studies.relevance.units import all_units

MOST_RESTARTS = 1_024
MOST_UNITS = 2**23  # of one sample, times the restarts

Numbers = Sequence[int | range]


@dataclass(frozen=True)
class Request:
    """None stands for all. `samples` and `rows` count from 0, over the whole data."""

    outputs: Sequence[str] | None = None
    inputs: Sequence[str] | None = None
    samples: Numbers | None = None
    rows: Numbers | None = None
    queries: object = None
    channels: bool = False
    restarts: int = 8
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least, most in (("restarts", 1, MOST_RESTARTS), ("seed", 0, 2**31)):
            if not (
                isinstance(value := getattr(self, name), Integral) and least <= int(value) <= most
            ):
                remedy = f"give a whole number from {least} to {most:,}"
                raise error(Code.ARGUMENT, f"`{name}` is {value!r}", Span(f"--{name}"), remedy)

    def check_size(self, units: int) -> None:
        """Of one sample."""
        if units > (most := MOST_UNITS // self.restarts):
            restarts = counted(self.restarts, "restart")
            message = f"a sample has {units:,} units, and {restarts} may have {most:,}"
            remedy = "take fewer, or narrow the question with `--rows` or `--input`"
            raise error(Code.LIMIT, message, Span("--restarts"), remedy)

    def units(self, blueprint: Blueprint) -> list[Input]:
        """Those that may be replaced, in the order of the spec. Raises GdlError."""
        offered = {units.name: units for units in all_units(blueprint, self.channels)}
        wanted = [self.inputs] if isinstance(self.inputs, str) else self.inputs or list(offered)
        if unknown := [name for name in wanted if name not in offered]:
            message = f"the model reads no input or edges `{unknown[0]}`"
            raise error(Code.UNKNOWN_NAME, message, Span("--input"), suggest(unknown[0], offered))
        if not wanted:
            message = "this model has no input and no edges, and reads only the sizes of its sets"
            raise error(Code.NOT_SUPPORTED, message, Span(blueprint.name), "explain another run")
        return [units for name, units in offered.items() if name in wanted]

    def rows_of(self, outputs: Sequence[Field]) -> str | None:
        """The set or edges that `rows` or `queries` chooses from, if any. Raises GdlError."""
        if self.rows is None and self.queries is None:
            return None
        rows, *others = dict.fromkeys(output.rows for output in outputs)
        if others or not rows:
            names = listing(output.name for output in outputs)
            message = f"`--rows` counts the elements or edges of an output, and {names} "
            message += "are on different domains" if others else "has a row for each sample"
            remedy = "name one with `--output`" if others else "choose those with `--samples`"
            raise error(Code.ARGUMENT, message, Span("--rows"), remedy)
        return rows


def chosen(numbers: Numbers | None, count: int, noun: str, option: str) -> Array:
    """bool [count]. Raises GdlError."""
    found = np.full(count, numbers is None)
    for each in (
        [numbers] if isinstance(numbers, range | Integral) else () if numbers is None else numbers
    ):
        ends = [*each[:1], *each[-1:]] if isinstance(each, range) else [np.asarray(each).tolist()]
        if faults := [n for n in ends if type(n) is not int or not 0 <= n < count]:
            message = f"there is no {noun} {faults[0]!r}: the data has {counted(count, noun)}"
            raise error(Code.ARGUMENT, message, Span(option), "give whole numbers, from 0")
        found[each if isinstance(each, range) else ends] = True
    return found
