"""The arrays by which an NPZ file or a Python sample states roles, known by their names."""

import re
from collections.abc import Collection, Iterable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.dataset import ROLES
from gdldsl.data.formats.npz.archive import indices, require
from gdldsl.data.formats.tables.role_columns import (
    LOOSE_WORDS,
    NO_ROLE,
    ROLE_OF,
    SPLIT_WORDS,
    Roles,
    first_clash,
)
from gdldsl.data.formats.tables.values import fold
from gdldsl.diagnostics import Code, Refusal, listing

MASK_WORDS = {"mask", "masks", "flag", "flags"}
ID_WORDS = {"id", "ids"}
INDEX_WORDS = {"idx", "idxs", "ix", "ind", "inds", "index", "indexes", "indices", *ID_WORDS}
FILLERS = {"is", "in", "set", "split", "node", "nodes", "row", "rows", "sample", "samples", "graph"}
UNCLEAR_ROLES = {"trainval", "eval", "holdout", "heldout"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_GLUED = re.compile(rf"\b({'|'.join(ROLE_OF)})(masks?|idx|index|indices|set)\b")
NAMES = "`train_mask`, `valid_mask` and `test_mask`, or with `_idx` in place of `_mask`"


class Form(Enum):
    MASK = auto()
    INDEX = auto()
    MASK_OR_INDEX = auto()
    SPLIT = auto()  # each row's role, as a word
    MAYBE_SPLIT = auto()  # one only if its words are roles


class Selector(NamedTuple):
    """`scope` is the output or the domain that the `name` starts with."""

    name: str
    scope: str | None
    form: Form
    role: str = ""

    def counts_rows(self, array: Array) -> bool:
        """Whether `array` lists rows by their numbers, rather than has a value for each."""
        if self.role == "" or self.form is Form.MASK or array.dtype == bool:
            return False
        return array.size <= 2 or not np.isin(array, (0, 1)).all()

    def fits(self, array: Array, size: int) -> bool:
        """Whether `array` has a value for each of `size` edges. Else it is about their ends."""
        return array.size == size and not self.counts_rows(array)

    def states_nothing(self, array: Array) -> bool:
        """As an array `fold` of proteins' folds."""
        if self.form is not Form.MAYBE_SPLIT:
            return False
        return array.dtype.kind not in "SU" or ROLE_OF.keys().isdisjoint(_words(array)[0])

    def one_split(self, array: Array, split: int | None) -> Array:
        """Of several, which lie along the shorter of two axes, the one that `split` chooses."""
        if sum(side > 1 for side in array.shape) < 2:
            return array
        count, shape = min(array.shape), f"`{self.name}` has the shape {list(array.shape)}"
        if array.ndim > 2 or count == max(array.shape):
            message = f"{shape}, which does not tell its splits from its rows"
            raise Refusal(Code.DATA_SPLIT, message, "keep one split, with a value for each row")
        if split is None or split >= count:
            raise Refusal(
                Code.DATA_SPLIT,
                f"{shape}, as if it held several splits"
                if split is None
                else f"{shape}, and so no split {split}",
                f"choose one from 0 to {count - 1} in the `train` block, or as `--set split=0`",
            )
        return array.take(split, array.shape.index(count))

    def roles(self, array: Array, size: int, each: str) -> Roles:
        """For `size` rows, of which one is `each`, such as "sample"."""
        array = array.ravel()
        if self.role and array.dtype.kind not in "biuf":
            message = f"`{self.name}` holds neither truth values nor indices"
            raise Refusal(Code.DATA_SPLIT, message, f"give true or false for each {each}")
        if self.counts_rows(array):
            rows = indices(array, self.name, size, f"rows, one for each {each}")
            return {self.role: np.bincount(rows, minlength=size) > 0}
        if len(array) != size:
            raise Refusal(
                Code.DATA_SHAPE,
                f"`{self.name}` has the shape {list(array.shape)}, but needs [{size}]: a value for "
                f"each {each}",
                "`train_mask` selects samples where there are several; `OUTPUT_train_mask` selects "
                "the rows of one output",
            )
        if not self.role:
            return self._split(array)
        remedy = f"a mask holds true and false, not indices; those go in `{self.role}_idx`"
        require((array == 0) | (array == 1), array, self.name, remedy)
        return {self.role: array.astype(bool)}

    def _split(self, array: Array) -> Roles:
        words, codes = _words(array)
        if others := [word for word in words if word not in ROLE_OF and word not in NO_ROLE]:
            raise Refusal(
                Code.DATA_SPLIT,
                f"`{self.name}` states a split, but holds {listing(others)}, which name no role",
                f"write `train`, `valid` or `test`; or give {NAMES}; or rename it",
            )
        roles = np.array([ROLE_OF.get(word, "") for word in words], dtype=str)[codes]
        return {role: roles == role for role in ROLES}


@lru_cache(maxsize=64)  # every sample of a data set asks
def find_selectors(
    names: tuple[str, ...], taken: frozenset[str], scopes: tuple[str, ...], is_format_1: bool
) -> tuple[Selector, ...]:
    """Those among the `names` that no field has `taken`. Refuses a name that is half of one.

    A run that `is_format_1` resumes with the split that it began with, which took masks alone.
    """
    if is_format_1:
        starts = ["", *(f"{scope}_" for scope in scopes)]
        names = tuple(n for n in names if any(n == f"{s}{r}_mask" for s in starts for r in ROLE_OF))
    # Such as the outputs of another spec, which may have masks of their own.
    unread = tuple(f"{name}_" for name in names if name not in taken and not has_role_word(name))
    found = []
    for name in (name for name in names if name not in taken):
        starts = [s for s in scopes if name.lower().startswith((f"{s.lower()}_", f"{s.lower()}."))]
        readings = [_selector(name, scope) for scope in (*starts, None)]
        if selector := next(filter(None, readings), None):
            _check_ids(selector, names)
            found.append(selector)
        elif not name.startswith(unread):
            _check_is_none(name)
    # Alone, `valid` or `val` is rather a fact about the sample.
    if {"train", "test"}.isdisjoint(each.role for each in found):
        return tuple(each for each in found if each.form is not Form.MASK_OR_INDEX)
    return tuple(found)


def has_role_word(name: str) -> bool:
    return not ROLE_OF.keys().isdisjoint(_name_words(name))


def merged(output: str, stated: Iterable[tuple[Selector, Roles]]) -> Roles:
    """The roles of the rows of `output`. What has a scope replaces what is common."""
    levels: tuple[Roles, Roles] = {}, {}
    for selector, more in stated:
        roles = levels[selector.scope is not None]
        if clash := first_clash(roles, more):
            message = f"with `{selector.name}`, row {clash[0]} of `{output}` {clash[1]}"
            raise Refusal(Code.DATA_SPLIT, message, "give each row one role, and keep one split")
        roles |= more
    if clash := first_clash({}, levels[0] | levels[1]):
        message = f"row {clash[0]} of `{output}` {clash[1]}"
        raise Refusal(Code.DATA_SPLIT, message, "give each row one role at most")
    return levels[0] | levels[1]


def _name_words(name: str) -> list[str]:
    words = " ".join(_WORD.findall(name)).lower()
    return _GLUED.sub(r"\1 \2", words).split()


def _selector(name: str, scope: str | None) -> Selector | None:
    words = set(_name_words(name[len(scope or "") :]))
    roles = {ROLE_OF[word] for word in words if word in ROLE_OF}
    rest = words - ROLE_OF.keys() - FILLERS
    if len(roles) == 1:
        forms = {Form.MASK_OR_INDEX: set(), Form.MASK: MASK_WORDS, Form.INDEX: INDEX_WORDS}
        for form, own in forms.items():
            if rest <= own:
                return Selector(name, scope, form, *roles)
    if words & set(SPLIT_WORDS) and len(roles) != 1:  # as `split`, or `train_test_split`
        is_plain = rest <= {*SPLIT_WORDS, *ID_WORDS, *MASK_WORDS}
        return Selector(name, scope, Form.SPLIT if is_plain else Form.MAYBE_SPLIT)
    if words & {*LOOSE_WORDS, "role", "roles"} and not (roles or words & UNCLEAR_ROLES):
        return Selector(name, scope, Form.MAYBE_SPLIT)
    return None


def _check_is_none(name: str) -> None:
    words = set(_name_words(name))
    if words & {*ROLE_OF, *UNCLEAR_ROLES} and words & {*MASK_WORDS, *INDEX_WORDS, *SPLIT_WORDS}:
        message = (
            f"`{name}` looks like a part of a split, but does not say which role of which rows"
        )
        raise Refusal(Code.DATA_SPLIT, message, f"remove it, or keep one split, as {NAMES}")


def _check_ids(selector: Selector, names: Collection[str]) -> None:
    if selector.role and ID_WORDS & set(_name_words(selector.name)):
        ids = [n for n in names if ID_WORDS & set(_name_words(n)) and not has_role_word(n)]
        if ids:
            message = f"`{selector.name}` may count rows, or hold values of `{ids[0]}`"
            raise Refusal(Code.DATA_SPLIT, message, f"give {NAMES}")


def _words(array: Array) -> tuple[list[str], Array]:
    """The distinct words, and which of them each entry is."""
    distinct, codes = np.unique(array, return_inverse=True)
    texts = (
        each.decode(errors="replace") if isinstance(each, bytes) else each for each in distinct
    )
    return [fold(str(text)) for text in texts], codes.ravel()
