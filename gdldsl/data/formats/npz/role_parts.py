"""An NPZ file with an array for each role of each field, as `x_train` and `x_test`."""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import ROLES
from gdldsl.data.fields import sources
from gdldsl.data.formats.npz.archive import Archive
from gdldsl.data.formats.tables.role_columns import ROLE_OF, Roles
from gdldsl.diagnostics import Code, Refusal, listing

_ROLE = "|".join(sorted(ROLE_OF, key=len, reverse=True))
_AFFIXES = (
    re.compile(rf"(?P<role>{_ROLE})(?:[\W_]?set)?[\W_]?(?P<stem>.+)"),
    re.compile(rf"(?P<stem>.+?)[\W_]?(?P<role>{_ROLE})"),
)
OWN_FILES = "save each role in a file of its own, and give those as `--data`, `--valid`, `--test`"


class PartedArchive(Archive):
    """Where the fields come in parts, a source stands for all of them, in the order of ROLES."""

    def __init__(
        self,
        file: Any,
        blueprint: Blueprint,
        bound: Collection[str],
        targets: bool,
        options: Collection[str] = (),
    ) -> None:
        super().__init__(file, blueprint, bound)
        self.parts: dict[str, dict[str, str]] = {}
        self.roles: Roles = {}
        inputs = self._wanted([*(field.name for field in blueprint.inputs), *blueprint.edges])
        outputs = self._wanted([field.name for field in blueprint.outputs] if targets else [])
        wanted = [*inputs, *outputs, *self._wanted(options)]
        found = {source: self._parts_of(source, wanted) for source in wanted}
        roles = [
            role
            for role in ROLES
            if all(any(role in found[s] for s in side) for side in (inputs, outputs) if side)
        ]
        is_named = all(source in self.names for source in (*inputs, *outputs))
        has_others = any(name != s for s in wanted for r in roles if (name := found[s].get(r)))
        if roles and (not is_named or (targets and has_others)):
            self._join(found, roles)

    def numbers(self, name: str) -> Array:
        return self._joined(name, super().numbers)

    def values(self, name: str) -> Array:
        return self._joined(name, super().values)

    def _joined(self, name: str, read: Callable[[str], Array]) -> Array:
        if name not in self.parts:
            return read(name)
        parts = self.parts[name]
        arrays = [np.atleast_1d(read(part)) for part in parts.values()]
        if len({array.shape[1:] for array in arrays}) > 1:
            shapes = listing(list(array.shape) for array in arrays)
            message = f"{listing(parts.values())} have the shapes {shapes}"
            raise Refusal(Code.DATA_SHAPE, message, OWN_FILES)
        owners = np.repeat(list(parts), list(map(len, arrays)))
        roles = {role: owners == role for role in parts}
        self.roles = self.roles or roles
        for role, array in zip(parts, arrays, strict=True):
            if len(array) != self.roles[role].sum():
                message = f"`{parts[role]}` has {len(array)} rows, not {self.roles[role].sum()}"
                raise Refusal(Code.DATA_SHAPE, message, "give each field of a role the same rows")
        return np.concatenate(arrays)

    def _wanted(self, names: Collection[str]) -> list[str]:
        wanted = []
        for name in names:
            own = list(map(str, sources(self.blueprint, name)))
            is_held = all(source in self.names or self._parts_of(source, ()) for source in own)
            is_plain = name in self.names and not set(own) <= set(self.names)
            wanted += own if name in self.bound or (is_held and not is_plain) else [name]
        return wanted

    def _parts_of(self, source: str, taken: Collection[str]) -> dict[str, str]:
        """By role. Arrays that are `taken` by other fields are no parts."""
        stems = {source.lower(), _parsed(source)[0]}
        parts: dict[str, str] = {}
        for name in self.names:
            stem, role = _parsed(name)
            if not role or stem not in stems or (name != source and name in taken):
                continue
            if parts.setdefault(role, name) != name:
                message = f"`{parts[role]}` and `{name}` have the same role"
                raise Refusal(Code.DATA_SPLIT, message, "keep one of them")
        return parts

    def _join(self, found: dict[str, dict[str, str]], roles: list[str]) -> None:
        for source, parts in found.items():
            if source in self.names and source not in parts.values():
                examples = [name for each in found.values() for name in each.values()]
                raise Refusal(
                    Code.DATA_SPLIT,
                    f"`{source}` has no role, but {listing(examples)} state a split",
                    "give every field an array for each role, and remove the others or `--bind` "
                    "the fields to those that train; or keep whole arrays, with a `test_mask`",
                )
            if lacking := [role for role in roles if role not in parts]:
                message = f"there is no array for `{source}` with the role `{lacking[0]}`"
                remedy = f"add `{_parsed(source)[0]}_{lacking[0]}`, or name another with `--bind`"
                raise Refusal(Code.DATA_MISSING, message, remedy)
        self.parts = {s: {role: parts[role] for role in roles} for s, parts in found.items()}
        if self.blueprint.sets:
            message = f"{listing(self.part_names)} state a split, but their sets cannot be joined"
            raise Refusal(Code.DATA_SPLIT, message, OWN_FILES)
        self.names += [source for source in found if source not in self.names]

    @property
    def part_names(self) -> list[str]:
        return [name for parts in self.parts.values() for name in parts.values()]


def _parsed(name: str) -> tuple[str, str | None]:
    """The name without its role, in lower case, and the role."""
    for pattern in _AFFIXES:
        if match := pattern.fullmatch(name.lower()):
            return match["stem"], ROLE_OF[match["role"]]
    return name.lower(), None
