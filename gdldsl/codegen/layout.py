"""Python code as nested brackets and operators, broken into lines as a person would."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

WIDTH = 100
INDENT = "    "


class Binds(IntEnum):
    """Python's precedence, from the loosest."""

    UNION = 1
    SUM = 2
    PRODUCT = 3
    SIGN = 4
    POWER = 5
    ATOM = 6


@dataclass(frozen=True)
class Brackets:
    opening: str
    items: tuple["Code", ...]
    closing: str

    @cached_property
    def text(self) -> str:
        return self.opening + ", ".join(item.text for item in self.items) + self.closing


class Operator(str):
    """One before which a line may break."""


@dataclass(frozen=True)
class Code:
    parts: tuple[str | Brackets, ...]
    binds: Binds = Binds.ATOM

    @cached_property
    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.parts)

    def at_least(self, binds: int) -> "Code":
        return self if self.binds >= binds else code(Brackets("(", (self,), ")"))


def code(*parts: str | Brackets | Code, binds: Binds = Binds.ATOM) -> Code:
    flat = (each for p in parts for each in (p.parts if isinstance(p, Code) else [p]))
    return Code(tuple(flat), binds)


def brackets(pair: str, items: Iterable[Code]) -> Brackets:
    return Brackets(pair[0], tuple(items), pair[1])


def statement(
    targets: list[str], operator: str, values: list[Code], indent: str, comment: str = ""
) -> list[str]:
    """`a, b = x, y`, or `return x`, or `x` alone. A comment goes above where it does not fit."""
    head = ", ".join(targets) + operator
    line = indent + head + ", ".join(value.text for value in values)
    if len(commented := f"{line}  # {comment}" if comment else line) <= WIDTH:
        return [commented]
    above = [f"{indent}# {comment}"] if comment else []
    if len(line) <= WIDTH:
        return [*above, line]
    if len(targets) > 1 and len(indent + head) > 0.7 * WIDTH:
        above += [f"{indent}(", *_items([code(each) for each in targets], indent + INDENT)]
        head = f"){operator}"
    *start, last = values[0].parts
    if len(values) == 1 and not any(isinstance(part, Operator) for part in start):
        return above + lines(code(head, values[0]), indent)
    enclosed = [f"{indent}{head}(", *_items(values, indent + INDENT), f"{indent})"]
    opening = head + Code(tuple(start)).text
    if len(values) == 1 and isinstance(last, Brackets) and len(indent + opening) < WIDTH:
        # A sum can also break within its last term alone.
        return above + min(enclosed, lines(code(opening, last), indent), key=len)
    return above + enclosed


def lines(whole: Code, indent: str) -> list[str]:
    """It breaks before its operators, so it must stand within brackets if it has any."""
    if len(indent + whole.text) <= WIDTH:
        return [indent + whole.text]
    parts = whole.parts
    if cuts := [at for at, part in enumerate(parts) if at and isinstance(part, Operator)]:
        pieces = [parts[: cuts[0]]]
        for start, end in zip(cuts, [*cuts[1:], None], strict=True):
            pieces.append((str(parts[start]).lstrip(), *parts[start + 1 : end]))
        return [line for piece in pieces for line in lines(Code(piece), indent)]
    found = [
        (at, part) for at, part in enumerate(parts) if isinstance(part, Brackets) and part.items
    ]
    if not found:
        return [indent + whole.text]
    at, longest = max(found, key=lambda pair: len(pair[1].text))
    *first, last = longest.items
    if first and len(last.parts) == 1 and _is_table(last.parts[0]) and all(map(_is_small, first)):
        # A table at the end shares the lines of the brackets around it.
        opening = longest.opening + "".join(f"{item.text}, " for item in first)
        return lines(code(*parts[:at], opening, last, longest.closing, *parts[at + 1 :]), indent)
    return [
        *lines(code(*parts[:at], longest.opening), indent),
        *_items(list(longest.items), indent + INDENT),
        *lines(code(longest.closing, *parts[at + 1 :]), indent),
    ]


def _items(items: list[Code], indent: str) -> list[str]:
    """What stands inside a pair of brackets."""
    if len(line := indent + ", ".join(item.text for item in items)) <= WIDTH:
        return [line]
    if len(items) == 1:
        return lines(items[0], indent)
    if any(len(item.text) > WIDTH // 2 for item in items):
        return [line for item in items for line in lines(code(item, ","), indent)]
    filled = [f"{indent}{items[0].text},"]
    for item in items[1:]:
        if len(filled[-1]) + len(item.text) + 2 <= WIDTH:
            filled[-1] += f" {item.text},"
        else:
            filled.append(f"{indent}{item.text},")
    return filled


def _is_small(item: Code) -> bool:
    """Whether it is a few numbers or constants, of which several fit a line."""
    return len(item.text) <= WIDTH // 2 and bool(re.fullmatch(r"[A-Z_0-9.e(), -]+", item.text))


def _is_table(part: str | Brackets) -> bool:
    if isinstance(part, str) or len(part.text) <= WIDTH // 2:
        return False
    return all(map(_is_small, part.items))
