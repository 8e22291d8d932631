"""Matching the columns of two tables by their names."""

import re
from collections.abc import Sequence

from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.values import UNKNOWN, to_positions
from gdldsl.diagnostics import Code, Span, error, listing


def are_names(words: Sequence[str]) -> bool:
    """Not if they only count the columns, as the `0, 1, ...` of pandas and the `V1, ...` of R."""
    numbers = [re.sub(r"^[VX]", "", word) for word in words]
    counts = any(numbers == [str(first + n) for n in range(len(words))] for first in (0, 1))
    return all(words) and len(set(words)) == len(words) and not counts


def places_by_name(
    wanted: Sequence[str], names: Sequence[str], whose: str, cells: TextCells
) -> list[int]:
    """Where each of `wanted`, which are those of `whose`, is among `names`. Raises GdlError."""
    places = to_positions(wanted, names).tolist()
    lacking = [name for name, place in zip(wanted, places, strict=True) if place == UNKNOWN]
    spare = [names[place] for place in sorted(set(range(len(names))) - set(places))]
    if lacking or spare:
        fault = f"lacks {listing(lacking)} of" if lacking else f"has {listing(spare)}, unlike"
        remedy = "give both the same names, in any order"
        raise error(Code.DATA_MISSING, f"this table {fault} {whose}", Span(cells.path), remedy)
    return [int(place) for place in places]
