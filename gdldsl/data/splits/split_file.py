"""Published splits: a JSON list with the indices of each fold."""

from itertools import combinations
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, StrictInt, TypeAdapter, ValidationError

from gdldsl.data.arrays import first_true
from gdldsl.data.dataset import Dataset, Selection
from gdldsl.data.formats.npz.masks import select, split_domain
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error

FORM = '[{"test": [...], "model_selection": [{"train": [...], "validation": [...]}]}, ...]'


class _ModelSelection(BaseModel):
    train: list[StrictInt]
    validation: list[StrictInt]


class _Fold(BaseModel):
    test: list[StrictInt]
    model_selection: Annotated[list[_ModelSelection], Field(min_length=1)]


def read_split_file(path: Path, dataset: Dataset) -> list[list[Selection]]:
    """For each fold, what it trains, validates and tests on."""
    try:
        size = len(dataset.sample_of[split_domain(dataset, dataset.outputs)])
    except Refusal as refusal:
        raise refusal.at(Span(dataset.path)) from None
    folds: list[list[Selection]] = []
    for number, fold in enumerate(_parse(path), 1):
        inner = fold.model_selection[0]
        masks = {}
        for role, listed in (*inner, ("test", fold.test)):
            for index in listed:
                if not 0 <= index < size:
                    message = f"`{role}` of fold {number} has the index {index}"
                    raise _fault(path, message, f"indices into this data run from 0 to {size - 1}")
            masks[role] = np.zeros(size, dtype=bool)
            masks[role][listed] = True
        for first, second in combinations(masks, 2):
            if at := first_true(masks[first] & masks[second]):
                message = f"fold {number} has the index {at[0]} in both `{first}` and `{second}`"
                raise _fault(path, message, "give each index one role at most")
        folds.append([select(dataset, dataset.outputs, mask) for mask in masks.values()])
    return folds


def _parse(path: Path) -> list[_Fold]:
    try:
        folds = TypeAdapter(list[_Fold]).validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as failure:
        message = f"cannot read the splits: {failure.strerror}"
        raise error(Code.FILE, message, Span(str(path)), "give the path of a JSON file") from None
    except UnicodeDecodeError:
        raise _fault(path, "this is not UTF-8 text", "save it as JSON in UTF-8") from None
    except ValidationError as failure:
        first = failure.errors()[0]
        place = "".join(f"[{step!r}]" for step in first["loc"])
        message = f"{f'at {place}: ' if place else ''}{first['msg']}"
        raise _fault(path, message, f"the form is {FORM}") from None
    if not folds:
        raise _fault(path, "the list has no folds", f"the form is {FORM}")
    return folds


def _fault(path: Path, message: str, remedy: str) -> GdlError:
    return error(Code.DATA_SPLIT, message, Span(str(path)), remedy)
