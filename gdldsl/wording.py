"""What the reports of the check, the audit, the data, the ablation and the transfer share."""

import json
from collections.abc import Iterable, Sequence
from typing import Literal

Verdict = Literal["fails", "warning", "inconclusive", "holds"]
"""The gravest first."""

WIDTH = 100


def shown(verdict: str) -> str:
    return verdict.upper() if verdict == "fails" else verdict


def entry(head: str, title: str, *details: str) -> str:
    """One finding of a report, with a line for each detail."""
    return "\n".join([f"  {head:16}{title}", *(f"{'':20}{detail}" for detail in details)])


def some(items: list[str], most: int = 4) -> str:
    """The first few, and how many more there are."""
    first = ", ".join(items[:most])
    return f"{first} and {len(items) - most} more" if len(items) > most else first


def table(rows: Sequence[Sequence[str]], gap: int, left: int = 0) -> Iterable[str]:
    """Indented lines. The first `left` columns are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [*map(str.ljust, row[:left], widths), *map(str.rjust, row[left:], widths[left:])]
        yield "  " + (" " * gap).join(cells).rstrip()


def as_json(document: object) -> str:
    """JSON has no NaN or infinity, so they become null."""
    return json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None), indent=2)
