"""How far apart the dates of a series lie, and which come after its last."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from itertools import product

import numpy as np
import pandas as pd

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.formats.series.times import DIGITS, UNEVEN, is_regular
from gdldsl.data.formats.tables.annotation_values import date_formats, parsed_dates
from gdldsl.data.formats.tables.values import are_numbers, to_numbers
from gdldsl.data.series.windows import TIMES
from gdldsl.diagnostics import Code, Span, error

SAMPLED_TIMES = 400  # the last ones
MONTHS = ("%b %Y", "%b-%Y", "%B %Y")  # which pandas does not guess
FEWEST_TIMES = 3  # two may lie around a weekend


def with_date_steps(whole: Dataset, *, is_later: bool) -> Dataset:
    """Records training's, and raises GdlError for a later file whose dates step otherwise."""
    if TIMES not in whole.ids or not is_regular(whole.blueprint):
        return whole
    own, before = _steps(whole.ids[TIMES]), whole.record.date_steps
    if not is_later:
        return replace(whole, record=whole.record.model_copy(update={"date_steps": own}))
    if own and before and all(abs(a / b - 1) >= UNEVEN for a, b in product(own, before)):
        here, there = (
            str(timedelta(seconds=s[0])).removesuffix(", 0:00:00") for s in (own, before)
        )
        message = f"these moments lie {here} apart, and those of training {there}"
        remedy = "resample the series, since the model has learned training's step"
        raise error(Code.DATA_VALUE, message, Span(whole.path), remedy)
    return whole


def _steps(times: Array) -> tuple[float, ...]:
    """The least step in seconds, for each way to read these as dates."""
    return tuple(sorted({float(np.diff(seconds).min()) for _, seconds in _dates(times)}))


def later_times(times: Array, count: int) -> Array:
    """The next `count`, spelt as `times` are. They are empty unless just one rule fits."""
    found, readings = set[tuple[str, ...]](), list(_dates(times)) if count else []
    for form, seconds in readings:
        with suppress(ValueError, OverflowError, NotImplementedError):  # past the calendar's end
            dates = pd.to_datetime(seconds, unit="s", utc=True)
            if rule := pd.DatetimeIndex(dates, freq="infer").freq:
                later = pd.date_range(dates[-1], periods=count + 1, freq=rule)[1:]
                found.add(tuple(later.strftime(form)))
    numbers = to_numbers(times[-SAMPLED_TIMES:])
    if not readings and len(steps := np.diff(numbers)) and np.allclose(steps, steps[0], 1e-3, 0):
        found.add(tuple(f"{numbers[-1] + n * steps.mean():.15g}" for n in range(1, count + 1)))
    return np.array(found.pop() if len(found) == 1 else [""] * count, object)


def _dates(times: Array) -> Iterator[tuple[str, Array]]:
    """Each format in which the last `times` are rising dates, and their seconds."""
    if len(words := times[-SAMPLED_TIMES:].astype(str).astype(object)) < FEWEST_TIMES:
        return
    is_numeric = are_numbers(words).any()
    forms = [DIGITS.get(len(words[0]))] if is_numeric else [*date_formats(words), *MONTHS]
    for form in dict.fromkeys(filter(None, forms)):
        if (np.diff(seconds := parsed_dates(words, form)) > 0).all():
            yield form, seconds
