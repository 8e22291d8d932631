"""The roles that a folder gives its files by name, as in `train.npz` and `test.npz`."""

import re
from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.folders import files_in, plain_name
from gdldsl.data.graph6 import is_graph6
from gdldsl.data.role_columns import ROLE_OF
from gdldsl.data.shards import in_natural_order, shard_files
from gdldsl.data.xyz import is_xyz
from gdldsl.diagnostics import Code, Span, error, listing

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".data", ".dat")
# In a file's name, these too say that it is not to be trained on.
_ROLE_OF_NAME = {**ROLE_OF, "eval": "valid", "holdout": "test", "heldout": "test"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def files_by_role(path: Path, blueprint: Blueprint) -> dict[str, list[Path]]:
    """Empty unless names in the folder `path` state roles. Raises GdlError.

    Shards and XYZ files that state none are trained on, as a file of isolated atoms should be.
    """
    if not path.is_dir():
        return {}
    files = files_in(path)
    joined = shard_files(path, blueprint) or list(filter(is_xyz, files))
    named = [file for file in files if _holds_samples(file, blueprint) and _roles(file)]
    folders = [
        each for each in path.iterdir() if each.is_dir() and each.name.lower() in _ROLE_OF_NAME
    ]
    found: dict[str, list[Path]] = {}
    for entry in in_natural_order([*(joined or named), *folders]):
        role, *others = _roles(entry) or ["train"]
        if others:
            message = f"this name says both {listing([role, *others])}"
            raise error(Code.DATA_SPLIT, message, Span(str(entry)), "give it a name with one role")
        found.setdefault(role, []).append(entry)
    if not any(_roles(entry) for entries in found.values() for entry in entries):
        return {}
    if "train" not in found:
        names = listing(entry.name for entries in found.values() for entry in entries)
        message = f"by their names, {names} are held out, and nothing is left to train on"
        remedy = "add the training data, with `train` in its name, or rename these"
        raise error(Code.DATA_SPLIT, message, Span(str(path)), remedy)
    return found


def _holds_samples(file: Path, blueprint: Blueprint) -> bool:
    """With a set, a table is a part of some other format, such as the index of a graph's nodes."""
    return is_graph6(file) or (not blueprint.sets and plain_name(file).suffix in TABLE_SUFFIXES)


def _roles(path: Path) -> list[str]:
    words = (re.sub("set$", "", word.lower()) for word in _WORD.findall(path.name))
    text = " ".join(words).replace("trainval", "train").replace("train val", "train")
    said = text.replace("hold out", "holdout").replace("held out", "heldout").split()
    roles = [ROLE_OF[word] for word in said if word in ROLE_OF]
    roles = roles or [_ROLE_OF_NAME[word] for word in said if word in _ROLE_OF_NAME]
    return list(dict.fromkeys(roles))
