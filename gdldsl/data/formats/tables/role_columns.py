"""The split that a table states: a column of `train` and `test`, or one mask column a role."""

import re
from collections.abc import Collection, Iterable, Mapping
from itertools import combinations

import numpy as np

from gdldsl.data.arrays import Array, first_true
from gdldsl.data.dataset import ROLES, Selection
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.values import (
    MISSING_WORDS,
    UNKNOWN,
    Block,
    fold,
    shown,
    to_positions,
)
from gdldsl.diagnostics import counted

ROLE_WORDS = {
    "train": ("train", "training"),
    "valid": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}
ROLE_OF = {word: role for role, words in ROLE_WORDS.items() for word in words}
NO_ROLE = MISSING_WORDS | {"none", "unused", "unlabeled", "unlabelled"}
SPLIT_WORDS = ("split", "splits", "partition")
# Columns of these names hold a split only if all their words are roles.
LOOSE_WORDS = ("fold", "set", "subset", "dataset", "usage", "phase", "mask")
MOST_PARTS = 5  # a column `split` of more distinct values is something else
SAMPLED_ROWS = 50
_TRUTHS = ("0", "1", "false", "true", "f", "t", "no", "yes", "n", "y")
_MASK = re.compile(
    rf"(?:(?P<output>.+)_)??(?:(?:is|in|mask)_?)?(?P<role>{'|'.join(ROLE_OF)})"
    r"(?:_?(?:masks?|set|split|flag)(?:_?\d+)?)?"
)

Roles = dict[str, Array]
"""The rows of each role that is stated: bool [rows]."""


class RoleColumns:
    """The columns of `body` that state roles. Those that are `taken` by a field or id do not."""

    def __init__(self, body: TextCells, taken: Collection[int], outputs: Collection[str]) -> None:
        self.body = body
        width = min(body.width, body.codes.shape[1])
        free = [column for column in range(width) if column not in taken]
        self.masks = self._masks(free, outputs) if body.header else {}
        self.splits = [c for c in free if c not in self.masks and self._is_split(c)]

    @property
    def columns(self) -> list[int]:
        return sorted([*self.masks, *self.splits])

    def read(self, output: str) -> Roles:
        """A column that names `output` replaces the common one of its role. Raises GdlError."""
        stated = {c: self._read_split(c) for c in self.splits}
        own = {role for name, role in self.masks.values() if name == output}
        for column, (name, role) in self.masks.items():
            if name == output or (name is None and role not in own):
                stated[column] = {role: self._read_mask(column)}
        roles: Roles = {}
        for column, more in stated.items():
            if clash := first_clash(roles, more):
                remedy = "give each row one role, and keep the columns of one split only"
                raise self.body.fault(clash[0], column, f"this row {clash[1]}", remedy)
            roles |= more
        return roles

    def _name(self, column: int) -> list[str]:
        return re.findall(r"[^\W_]+", fold(self.body.heading(column)))

    def _masks(
        self, free: Iterable[int], outputs: Collection[str]
    ) -> dict[int, tuple[str | None, str]]:
        """For each mask column, its output if it names one, and its role."""
        by_name = {None: None} | {fold(name): name for name in outputs}
        masks, bare = {}, {}
        for column in free:
            found = _MASK.fullmatch("_".join(self._name(column)))
            if not found or found["output"] not in by_name:
                continue
            meaning = by_name[found["output"]], ROLE_OF[found["role"]]
            if "mask" in found[0]:
                masks[column] = meaning
            elif not found["output"] and (self._truths(column)[1] != UNKNOWN).all():
                bare[column] = meaning
        # Alone, `is_valid` is rather a fact about the sample.
        roles = {role for _, role in bare.values()}
        return {} if roles == {"valid"} and not masks else masks | bare

    def _is_split(self, column: int) -> bool:
        name = self._name(column)
        is_named = not set(SPLIT_WORDS).isdisjoint(name)
        is_loose = not set(LOOSE_WORDS).isdisjoint(name)
        top = self.body.words[self.body.codes[:SAMPLED_ROWS, column]]
        if not (is_named or is_loose or any(_is_role(fold(word)) for word in set(top))):
            return False
        words = set(map(fold, Block(self.body, [column]).words)) - NO_ROLE
        roles = {ROLE_OF.get(word) for word in words}
        if is_named:  # It is read whole or refused, unless it is plainly no split.
            return bool(roles - {None}) or (len(name) == 1 and 1 < len(words) <= MOST_PARTS)
        if is_loose:
            return "train" in roles or (bool(roles) and None not in roles)
        return "train" in roles and len(roles - {None}) > 1 and len(words) <= MOST_PARTS

    def _read_split(self, column: int) -> Roles:
        block = Block(self.body, [column])
        block.refuse(
            ~block.where(lambda word: _is_role(fold(word))),
            lambda word: f"this column states a split, but {shown(word)} is no role",
            "write `train`, `valid`, `test` or nothing; or rename the column, if it is no split",
        )
        roles = np.array([ROLE_OF.get(fold(word), "") for word in block.words])[block.codes[:, 0]]
        return {role: roles == role for role in ROLES if role in roles}

    def _truths(self, column: int) -> tuple[Block, Array]:
        block = Block(self.body, [column])
        positions = to_positions(block.words, _TRUTHS)
        return block, np.where(block.words == "", 0, positions)

    def _read_mask(self, column: int) -> Array:
        block, positions = self._truths(column)
        block.refuse(
            positions == UNKNOWN,
            lambda word: f"this column is a mask, but {shown(word)} is neither true nor false",
            "write 1 or 0",
        )
        return np.asarray(positions % 2 == 1)[block.codes[:, 0]]


def first_clash(roles: Roles, more: Roles, noun: str = "set") -> tuple[int, str] | None:
    """The first row on which two statements of a split disagree, and how."""
    for role in roles.keys() & more.keys():
        if at := first_true(roles[role] != more[role]):
            (row,) = at
            return int(row), f"has the role `{role}` in one place, and not in another"
    for (first, one), (second, other) in combinations((roles | more).items(), 2):
        if at := first_true(one & other):
            (row,) = at
            return int(row), f"is in the {first} {noun} too, not only in the {second} {noun}"
    return None


def as_masks(by_output: Mapping[str, Roles]) -> tuple[dict[str, Selection], list[str]]:
    """`Dataset.masks`, and notes. A role with no rows is not stated."""
    masks: dict[str, dict[str, Array]] = {}
    notes = []
    for output, roles in by_output.items():
        filled = {role: roles[role] for role in ROLES if role in roles and roles[role].any()}
        for role, rows in filled.items():
            masks.setdefault(role, {})[output] = rows
        if filled:
            counts = ", ".join(f"{rows.sum():,} {role}" for role, rows in filled.items())
            idle = int((~np.any(list(filled.values()), 0)).sum()) if "train" in filled else 0
            rest = f"; no role for {counted(idle, 'row')}" if idle else ""
            notes.append(f"the data's own split of `{output}`: {counts}{rest}")
    return dict(masks), notes


def _is_role(word: str) -> bool:
    return word in ROLE_OF or word in NO_ROLE
