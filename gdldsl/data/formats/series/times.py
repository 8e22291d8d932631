"""Whether the times of a series rise in even steps."""

import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series_sources import Frames
from gdldsl.data.arrays import Array
from gdldsl.data.formats.tables.annotation_values import ISO, date_formats, parsed_dates
from gdldsl.data.formats.tables.values import are_numbers, shown, to_numbers

UNEVEN = 0.5  # of the usual step. Months differ by less, and so do days when the clocks change.
DAY = 86_400
DIGITS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")


class TimeFault(NamedTuple):
    moment: int
    cause: str
    remedy: str


def is_regular(blueprint: Blueprint) -> bool:
    return all(each.regular for each in blueprint.data.values() if isinstance(each, Frames))


def are_dates(words: Array) -> bool:
    """Whether they are no numbers, and most of them read as times."""
    is_text = not are_numbers(words).any()
    return is_text and any(np.isnan(each).mean() < 0.5 for each in _readings(words))


def time_fault(times: Array, regular: bool) -> TimeFault | None:
    """Of numbers, dates or their spellings, [moments]. Any reading that has no fault will do.

    Only the steps matter, so it may stay open whether the day or the month comes first.
    """
    if len(times) < 2:
        return None
    words = times.astype(str).astype(object)
    found = []
    for reading in _readings(words):
        is_unread, steps = np.isnan(reading), np.diff(reading, prepend=-np.inf)
        usual = (
            np.quantile(rises, 0.5, method="lower") if (rises := steps[steps > 0][1:]).size else 1
        )
        is_uneven = regular & np.isfinite(steps) & (np.abs(steps / usual - 1) >= UNEVEN)
        faults = [is_unread, steps < 0, steps == 0, is_uneven]
        if not np.any(faults):
            return None
        found.append(([int(each.sum()) for each in faults], faults, steps / usual))
    _, faults, steps = min(found, key=lambda each: each[0])
    kind, at = next((kind, int(each.argmax())) for kind, each in enumerate(faults) if each.any())
    now, before = shown(words[at]), shown(words[at - 1])
    if kind == 0:
        return TimeFault(at, f"{now} is no time like the others", f"write numbers, or {ISO}")
    if kind == 1:
        remedy = "sort them, the earliest first; several series take a column each"
        return TimeFault(at, f"the times are not in order: {now} follows {before}", remedy)
    if kind == 2:
        remedy = "keep one of them, or write times in UTC; several series take a column each"
        return TimeFault(at, f"the time {now} is repeated", remedy)
    anyway = "to take the moments as they come, write `frames(..., regular=false)`"
    if steps[at] < 1:
        cause = f"the times are uneven: {now} follows {before} after {steps[at]:.2g} usual steps"
        return TimeFault(at, cause, f"resample the series; {anyway}")
    cause = f"the series has a gap: {now} follows {before} after {steps[at]:.3g} usual steps"
    remedy = f"fill it in, or add empty moments and declare the inputs `missing=true`; {anyway}"
    return TimeFault(at, cause, remedy)


def _readings(words: Array) -> Iterator[Array]:
    """The times as numbers, in each way that they may be meant. NaN is a word that does not fit."""
    yield (numbers := to_numbers(words))
    is_numeric = not np.isnan(numbers).all()
    is_read = False
    for form in filter(None, [DIGITS.get(len(words[0]))]) if is_numeric else _date_forms(words):
        if form == "mixed" and is_read:  # it takes each word by itself, which is slow
            return
        with warnings.catch_warnings(action="ignore"):
            seconds = parsed_dates(words, form)
        is_read |= not np.isnan(seconds).any()
        yield seconds
        if form in _CLOCKS:  # these go round at midnight
            yield seconds + DAY * (np.diff(seconds, prepend=0) < -DAY / 2).cumsum()
        elif (np.diff(seconds) > DAY / 2).all() and not np.isnan(seconds[0]):
            days = ((seconds - seconds[0] % DAY) / DAY).round().astype("datetime64[D]")
            if np.is_busday(days).all():  # a weekend is no gap among working days
                yield np.busday_count(days[0], days).astype(float)


def _date_forms(words: Array) -> Iterator[str]:
    if re.fullmatch(r"\d+(:\d+)+( [AP]M)?", words[0], re.IGNORECASE):
        yield from _CLOCKS
    yield "ISO8601"
    yield from dict.fromkeys(date_formats(words))
    yield "mixed"
