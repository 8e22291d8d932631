"""Arrays hold a category as its position. This finds those that may hold something else."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, in_blocks
from gdldsl.data.fields import NO_CLASS, Field, all_fields
from gdldsl.data.formats.npz.opening import is_archive, opened_archive
from gdldsl.data.probabilities import (
    declaration_of_numbers,
    has_class_columns,
    has_logit_layout,
    logit_shape,
)
from gdldsl.diagnostics import Code, Refusal, Span, listing


def check_positions(
    files: Sequence[Path],
    blueprint: Blueprint,
    bound: Collection[str],
    span: Span,
    *,
    is_training: bool = True,
    one_hot: Collection[str] = (),
) -> None:
    """Raises GdlError for a category whose numbers, in all NPZ `files`, may be declared values.

    Once training data has shown that they are positions, only a declared -1 leaves a doubt, since
    as a position it would drop the target.
    """
    archives = [file for file in files if is_archive(file, blueprint) and file.exists()]
    for field in all_fields(blueprint):
        classes = field.classes or ()
        values = {label for label in classes if isinstance(label, int)}
        is_alike = all(label == place for place, label in enumerate(classes) if label in values)
        if (
            is_alike
            or field.class_grid
            or field.name in one_hot
            or not (is_training or NO_CLASS in values)
        ):
            continue
        held = _numbers_held(archives, blueprint, bound, field)
        doubtful = [n for n in sorted(held & values) if n == NO_CLASS or classes[n] != n]
        if held - {NO_CLASS} <= values and doubtful and (is_training or NO_CLASS in held):
            raise _ambiguous(field, sorted(held), doubtful[0]).at(span)


def _numbers_held(
    files: Sequence[Path], blueprint: Blueprint, bound: Collection[str], field: Field
) -> set[int]:
    held: set[int] = set()
    for path in files:
        with opened_archive(path, blueprint, bound, targets=True) as archive:
            names = archive.sources(field.name)
            if len(names) > 1 and has_class_columns(blueprint, field):
                continue
            for array in map(archive.numbers, names):
                if has_logit_layout(array, field):
                    continue
                for _, block in in_blocks(np.atleast_1d(array)):
                    held.update(np.unique(block[~np.isnan(block)]).astype(int).tolist())
    return held


def _ambiguous(field: Field, held: Sequence[int], number: int) -> Refusal:
    classes = field.classes or ()
    meaning = (
        "a target that is left out" if number == NO_CLASS else f"the value `{classes[number]}`"
    )
    return Refusal(
        Code.DATA_VALUE,
        f"`{field.name}` is ambiguous: it holds {listing(held)}, which may be its declared values "
        f"or positions among them; as a position, {number} is {meaning}",
        f"store positions, 0 to {len(classes) - 1}, as `[declared.index(v) for v in values]` gives "
        "them. If these are positions, declare the values as text, which no array can hold: "
        + ", ".join(f'"{label}"' for label in classes[:3])
        + (", ..." if len(classes) > 3 else ""),
    )


def is_soft(array: Array, field: Field) -> bool:
    """Whether the rows of `array` have a number for each class of `field`, and are not one-hot."""
    if not field.classes or array.ndim < 2 or not array.size:
        return False
    if field.any_size:
        return array.ndim > 1 + len(field.shape) and bool((array % 1 > 0).any())
    numbers, rest = divmod(array[0].size, field.size)
    cells = sum(isinstance(label, int) for label in field.classes)  # without the extra classes
    if rest or numbers == 1 or numbers not in (len(field.classes), cells):
        return False
    return not np.isin(array, (0, 1)).all() or array.sum() > len(array) * field.size


def soft_values(blueprint: Blueprint, field: Field) -> Refusal:
    remedy = (
        f"{declaration_of_numbers(blueprint, field)}store only the position of the highest number"
    )
    if field.is_target and not field.any_size:
        remedy = f"lay each row out as its logits are, {list(logit_shape(field))}; or {remedy}"
    message = f"`{field.name}` has a number for each class, but is not one-hot"
    return Refusal(Code.DATA_VALUE, message, remedy)
