"""Breaks long statements at their brackets, as a person would."""

import itertools
import re

WIDTH = 100
INDENT = "    "
OPENERS, CLOSERS = "([{", ")]}"
STATEMENT = re.compile(r"return |[\w., ]+(?:: [^=]+)? = ")


def wrapped(line: str) -> list[str]:
    """Strings in generated code are identifiers, so every bracket and comma is syntax."""
    text = line.lstrip()
    indent = line[: len(line) - len(text)]
    if len(line) <= WIDTH:
        return [line]
    code, _, comment = text.partition("  # ")
    above = [f"{indent}# {comment}"] if comment else []
    opening = match.group() if (match := STATEMENT.match(code)) else ""
    if (
        len(indent + code) > WIDTH
        and len(indent + opening) > 0.7 * WIDTH
        and ", " in opening
        and ": " not in opening
    ):
        first, *rest = wrapped(f"{indent}_ = {code[len(opening) :]}")
        targets = _broken(opening.removesuffix(" = "), indent + INDENT)
        return [*above, f"{indent}(", *targets, first.replace("_", ")", 1), *rest]
    if len(indent + code) > WIDTH and opening and len(_split(code, r" [+-] |, ", len(opening))) > 1:
        return [
            *above,
            f"{indent}{opening}(",
            *_broken(code[len(opening) :], indent + INDENT),
            f"{indent})",
        ]
    return above + _at_brackets(code, indent)


def _depths(text: str) -> list[int]:
    """How many brackets are open around each character."""
    depths, depth = [], 0
    for character in text:
        depth -= character in CLOSERS
        depths.append(depth)
        depth += character in OPENERS
    return depths


def _split(text: str, separator: str, start: int = 0) -> list[str]:
    """Cuts `text` outside brackets: after a comma, or before an operator."""
    depths = _depths(text)
    found = (
        match for match in re.compile(separator).finditer(text, start) if not depths[match.start()]
    )
    cuts = [0, *(match.start() + 1 for match in found), len(text)]
    return [text[begin:end].strip() for begin, end in itertools.pairwise(cuts)]


def _broken(text: str, indent: str) -> list[str]:
    """What stands inside a pair of brackets."""
    if len(indent + text) <= WIDTH:
        return [indent + text]
    if len(items := _split(text, ", ")) > 1:
        items[-1] += ","
        if re.fullmatch(r"[-+\de., ]+", text) or all(
            len(item) < 14 and item[0] == "(" for item in items
        ):
            return _filled(items, indent)
        return [line for item in items for line in _sum(item, indent)]
    return _sum(text, indent)


def _sum(text: str, indent: str) -> list[str]:
    terms = [text] if len(indent + text) <= WIDTH else _split(text, " [+-] ")
    return [line for term in terms for line in _at_brackets(term, indent)]


def _filled(items: list[str], indent: str) -> list[str]:
    lines = [indent + items[0]]
    for item in items[1:]:
        if len(lines[-1]) + len(item) < WIDTH:
            lines[-1] += f" {item}"
        else:
            lines.append(indent + item)
    return lines


def _at_brackets(text: str, indent: str) -> list[str]:
    if len(indent + text) <= WIDTH:
        return [indent + text]
    depths = _depths(text)
    ends = [i for i, c in enumerate(text) if not depths[i] and c in OPENERS + CLOSERS]
    pairs = [(a, b) for a, b in zip(ends[::2], ends[1::2], strict=True) if b > a + 1]
    if not pairs:
        return [indent + text]
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0])
    return [
        indent + text[: start + 1],
        *_broken(text[start + 1 : end], indent + INDENT),
        indent + text[end:],
    ]
