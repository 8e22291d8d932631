"""From the trajectories that a reader returns to a `Series`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series_sources import Frames, Text
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.lexicon import OTHER, Lexicon
from gdldsl.data.precision import at_precision
from gdldsl.data.series.dataset import Series
from gdldsl.data.series.windows import windows_of
from gdldsl.diagnostics import Code, GdlError, Span, counted, error


def with_alphabets(blueprint: Blueprint, fields: Sequence[Field]) -> list[Field]:
    """A `category(n)` of a text is read as codes, since training's span decides its classes."""
    names = spelled_out(blueprint)
    return [replace(f, lexicon=Lexicon()) if f.name in names else f for f in fields]


def spelled_out(blueprint: Blueprint) -> set[str]:
    """The fields of a text whose classes the spec only counts."""
    kinds = {field.name: field.typed.type for field in blueprint.fields}
    return {
        name
        for name, source in blueprint.data.items()
        if isinstance(source, Frames) and isinstance(source.series, Text)
        if isinstance(kind := kinds[name], Category) and isinstance(kind.classes, int)
    }


def as_series(whole: Dataset, fields: Sequence[Field]) -> Series:
    """Raises GdlError. Without targets there may be no sample: a rollout can do with less."""
    windows = windows_of(whole.blueprint, fields)
    shapes = {name: whole.dense(name).shape for name in windows}
    flat = {name: whole.dense(name).reshape(-1, *shape[2:]) for name, shape in shapes.items()}
    frames = [windows[f.name].frame if f.name in windows else f for f in fields]
    whole = at_precision(replace(whole, arrays={**whole.arrays, **flat}), frames)
    arrays = {name: whole.dense(name).reshape(shape) for name, shape in shapes.items()}
    whole = replace(whole, arrays={**whole.arrays, **arrays})
    check_alphabet(whole)
    for option, stated in whole.annotations.items():
        if stated.rows and option != "weight_by":
            raise _by_element(whole, f"`{option}`")
    for output in whole.outputs:
        owners = whole.sample_of[output.rows]
        for rows in (own[output.name] for own in whole.masks.values() if output.name in own):
            if np.isin(owners[rows], owners[~rows]).any():
                raise _by_element(whole, "the file's split")
    has_targets = any(field.is_target for field in fields)
    ahead = whole.blueprint.train.rollout - 1 if has_targets else 0
    first = max(-int(window.offsets.min()) for window in windows.values())
    stop = min(shapes[name][1] - int(w.offsets.max()) for name, w in windows.items()) - ahead
    series = Series.of(whole, range(first, max(stop, first)))
    if has_targets:
        series.require_samples()
        return replace(series, notes=(*series.notes, *_unused_end(series)))
    return series


def _unused_end(series: Series) -> list[str]:
    """A note, if the targets go on after an input has ended."""
    targets = {name: w for name, w in series.windows.items() if w.field.is_target}
    last = series.moments.stop + series.steps - 1
    left = (series.known_length(name) - last - int(w.offsets.max()) for name, w in targets.items())
    lengths = {name: series.whole.dense(name).shape[1] for name in series.windows}
    name = min(lengths, key=lambda name: lengths[name] - series.windows[name].offsets.max())
    if name in targets or (count := max(left, default=0)) <= 0:
        return []
    return [
        f"`{name}` ends with moment {lengths[name] - 1:,}, so the targets of the last "
        f"{counted(count, 'moment')} are not used"
    ]


def check_alphabet(whole: Dataset) -> None:
    """Raises GdlError for a character that has no class, where none is left for the rest."""
    for name, coded in whole.coded.items():
        classes = whole.record.classes[name]
        if classes[-1] != OTHER:
            is_new: Array = np.array([word not in classes for word in coded.words])
            if at := first_true(is_new[codes := np.asarray(coded.codes).ravel()]):
                raise error(
                    Code.DATA_VALUE,
                    f"character {at[0] + 1:,} of the text, {coded.words[codes[at]]!r}, is none of "
                    f"the {len(classes)} that training saw",
                    Span(whole.path),
                    f"replace it, or train with `other=true` in the category of `{name}`",
                )


def _by_element(whole: Dataset, what: str) -> GdlError:
    message = f"{what} divides elements, but a series is split in time or by whole trajectories"
    return error(Code.DATA_SPLIT, message, Span(whole.path), "give one value for each trajectory")
