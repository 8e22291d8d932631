"""Whether a listed edge means both directions."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.formats.folders import name_words
from gdldsl.data.record import Direction, Recorder
from gdldsl.diagnostics import Code, Span, error

# As SNAP, KONECT and Matrix Market say it, and as a setting does.
_SAID = re.compile(
    r"\b(?:is_)?(?P<un>(?:un|non|not)[- ]?)?directed\b(?! by\b)(?P<no>\W*[:=]\W*(?:false|no|0)\b)?"
    r"|^%\s*(?P<a>a)?sym\b|^%%matrixmarket\b.*\b(?:symmetric|(?P<general>general))\b"
)


def stated_direction(path: Path, remarks: Iterable[str]) -> bool | None:
    """Whether the file's name or its `remarks` call it directed; None if they do not say."""
    named = {"directed", "undirected"}.intersection(name_words(path))
    said = {
        _is_directed(found) for remark in remarks for found in _SAID.finditer(remark.casefold())
    }
    said |= {word == "directed" for word in named}
    if len(said) > 1:
        message = "this file's name and comments call it both directed and undirected"
        remedy = "leave only the word that is true of these rows"
        raise error(Code.DATA_FORMAT, message, Span(str(path)), remedy)
    return said.pop() if said else None


def _is_directed(said: re.Match[str]) -> bool:
    if "directed" in said[0]:
        return bool(said["un"]) == bool(said["no"])
    return bool(said["a"] or said["general"])


def lacks_reverse(edges: Array) -> Array:
    """bool [E]. Of repeated edges, each needs a reverse of its own."""
    size = int(edges.max(initial=0)) + 1
    keys = pd.Series(edges[0] * size + edges[1])
    reverses = keys.value_counts().reindex(edges[1] * size + edges[0], fill_value=0)
    return keys.groupby(keys).cumcount().to_numpy() >= reverses.to_numpy()


def adds_reverses(
    path: Path,
    blueprint: Blueprint,
    name: str,
    recorder: Recorder,
    stated: bool | None,
    edges: Array,
    lone: int,
) -> bool:
    """Whether the `lone` ones of `edges` [2, E], which have no reverse, get one. Records that."""
    proper = int((edges[0] != edges[1]).sum())
    before = None if recorder.is_format_1 else recorder.directions.get(name)
    if stated and lone and before == "reverses added":
        raise error(
            Code.DATA_FORMAT,
            f"this file says that it is directed, but training added the reverses of `{name}`",
            Span(str(path)),
            "train on a file that says so too; or remove the word, to add the reverses here",
        )
    if stated is not None:
        adds = not stated
    elif any(spectrum.edges == name for spectrum in blueprint.spectra):
        adds = True
    elif before:
        adds = before != "directed"
    else:
        adds = lone == proper and _is_reversible(blueprint, name)
    if proper:
        found: Direction = "reverses added" if adds and lone else "directed"
        if not lone and not stated and (adds or _is_reversible(blueprint, name)):
            found = "both listed"
        recorder.directions.setdefault(name, found)
    return adds


def directions_of(blueprint: Blueprint, edges: Mapping[str, Array]) -> dict[str, Direction]:
    """For formats that list each edge that they mean: what a later edge list is held to."""
    return {
        name: "both listed"
        if _is_symmetric(own) and _is_reversible(blueprint, name)
        else "directed"
        for name, own in edges.items()
        if own.size
    }


def _is_symmetric(edges: Array) -> bool:
    sources, targets = edges.astype(np.int64)
    size = int(edges.max()) + 1
    return np.array_equal(np.sort(sources * size + targets), np.sort(targets * size + sources))


def _is_reversible(blueprint: Blueprint, name: str) -> bool:
    """A vector along an edge would not be the same for its reverse."""
    on_edges = (field for field in blueprint.inputs if field.site.rows == name)
    return all(isinstance(field.typed.type, Scalar | Category) for field in on_edges)
