"""The second line of an extended XYZ frame: `key=value` pairs, and perhaps words between them."""

import re
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gdldsl.data.formats.tables.values import shown
from gdldsl.diagnostics import Code, Refusal

_QUOTED = r"""(?:"(?:\\.|[^"\\])*"|'[^']*')"""
_BRACKETED = r"\{[^{}]*\}|\[(?:[^][]|\[[^][]*\])*\]|\([^()]*\)(?!\S)"
# In `note= pbc="T T T"`, the value of `note` is empty, and not the next pair.
_PAIR = re.compile(
    rf"""(?P<key>{_QUOTED}|[^\s=]+)
    (?P<equals>\s*=(?:\s+(?![A-Za-z_][^\s="']*\s*=))?(?P<value>{_QUOTED}|{_BRACKETED}|\S*))?""",
    re.VERBOSE,
)
_VALUE = re.compile(r"""\s*(["'[{(]|[-+.]?\d|[TF]\b)""")
TRUTHS = {"t": True, "true": True, "1": True, "f": False, "false": False, "0": False}


@dataclass(frozen=True)
class Unreadable:
    """Stands for a value, so that its fault stops only those who read it."""

    cause: str
    remedy: str
    is_flag: bool = False  # a word alone, which the format takes for true


def read_pairs(line: str) -> dict[str, Any]:
    """Each key's value, typed as ASE types it. Raises Refusal."""
    pairs: dict[str, Any] = {}
    words = {}
    for match in _PAIR.finditer(line):
        key = match["key"].strip("\"'")
        if not match["equals"]:
            remedy = f"write `{key}=VALUE`, or reword the comment"
            words[key] = Unreadable(f"`{key}` stands here without `=`", remedy, is_flag=True)
            if key.casefold() in ("lattice", "pbc") and _VALUE.match(line, match.end()):
                raise Refusal(Code.DATA_FORMAT, words[key].cause, remedy)
        elif line[match.end() : match.end() + 1].isalnum():
            message = f"the value of `{key}` runs on after {shown(match['value'])}"
            raise Refusal(Code.DATA_FORMAT, message, "close its quotes, and leave a space")
        else:
            put(pairs, key, _typed(match["value"]))
    keys = set(map(str.casefold, pairs))
    return pairs | {word: each for word, each in words.items() if word.casefold() not in keys}


def without_key(line: str, name: str) -> str:
    """The rest of `line`, as it was typed. `name` matches in any letter case."""

    def kept(match: re.Match[str]) -> str:
        is_named = match["equals"] and match["key"].strip("\"'").casefold() == name.casefold()
        return "" if is_named else match[0]

    return _PAIR.sub(kept, line).strip()


def put(pairs: dict[str, Any], key: str, value: object) -> None:
    """A key that comes again with another value could mean either."""
    if key in pairs and not np.array_equal(pairs[key], value):  # type: ignore[arg-type]
        value = Unreadable(f"`{key}` is given twice, with different values", "keep one")
    pairs[key] = value


def truth(word: object) -> bool | None:
    return TRUTHS.get(str(word).strip(".").casefold())


@lru_cache(maxsize=256)  # most values come again in every frame
def _typed(text: str) -> object:
    from ase.io.extxyz import key_val_str_to_dict

    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = re.sub(r"\\(.)", r"\1", text[1:-1])

    def parsed(content: str) -> object:
        escaped = re.sub(r'(["\\])', r"\\\1", content)
        return key_val_str_to_dict(f'value="{escaped}"')["value"]

    if text.startswith("_JSON "):
        with suppress(ValueError):
            return parsed(text)
        return text
    plain = re.sub(r"[][(){}]", " ", text).replace("\N{MINUS SIGN}", "-")
    value = parsed(plain) if plain.strip() else text
    return text if isinstance(value, str) else value
