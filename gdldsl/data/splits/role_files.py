"""The roles that a folder gives its files by name, as in `train.npz` and `test.npz`."""

import re
from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.formats.atoms.xyz import is_xyz
from gdldsl.data.formats.folders import (
    CSV_SUFFIXES,
    files_in,
    in_natural_order,
    is_csv,
    is_run,
    plain_name,
)
from gdldsl.data.formats.graphs.graph6 import is_graph6
from gdldsl.data.formats.graphs.node_folder import is_node_folder
from gdldsl.data.formats.graphs.tu import is_tu
from gdldsl.data.formats.meshes.reader import is_mesh
from gdldsl.data.formats.shard_files import shard_files
from gdldsl.data.formats.sourced import sourced_format
from gdldsl.data.formats.tables.role_columns import ROLE_OF
from gdldsl.diagnostics import Code, Span, error, listing

_SAMPLE_TABLES = (*CSV_SUFFIXES, ".txt", ".data", ".dat")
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
    shards = shard_files(path, blueprint)
    is_whole = any(is_tu(file) or is_mesh(file) for file in files)
    is_whole = is_whole or bool(not shards and blueprint.sets and is_node_folder(path, blueprint))
    sourced = sourced_format(blueprint)
    if not sourced.is_one_table if sourced else is_whole:
        return {}  # such formats state roles in their own way
    joined = [] if sourced else shards or list(filter(is_xyz, files))
    named = [file for file in files if _holds_samples(file, blueprint) and _roles(file)]
    folders = [each for each in path.iterdir() if each.name.lower() in _ROLE_OF_NAME]
    folders = [each for each in folders if each.is_dir() and _may_be_data(each, blueprint, joined)]
    found: dict[str, list[Path]] = {}
    for entry in in_natural_order([*(joined or named), *folders]):
        role, *others = _roles(entry) or ["train"]
        if others:
            message = f"this name says both {listing([role, *others])}"
            raise error(Code.DATA_SPLIT, message, Span(str(entry)), "give it a name with one role")
        found.setdefault(role, []).append(entry)
    if not any(_roles(entry) for entries in found.values() for entry in entries):
        return {}
    if len(found) == 1 and "train" not in found:
        return {}  # a word that all have divides nothing
    if "train" not in found:
        names = listing(entry.name for entries in found.values() for entry in entries)
        message = f"by their names, {names} are held out, and nothing is left to train on"
        remedy = "add the training data, with `train` in its name, or rename these"
        raise error(Code.DATA_SPLIT, message, Span(str(path)), remedy)
    return {
        role: [each for entry in entries for each in _tables_in(entry, blueprint) or [entry]]
        for role, entries in found.items()
    }


def _may_be_data(folder: Path, blueprint: Blueprint, beside: list[Path]) -> bool:
    """Not a run, nor empty; and of the kind of the shards or XYZ files `beside` it."""
    files = files_in(folder)
    if not files or is_run(folder):
        return False
    return not beside or bool(shard_files(folder, blueprint)) or any(map(is_xyz, files))


def _tables_in(entry: Path, blueprint: Blueprint) -> list[Path]:
    """Those of a subfolder, where each holds samples."""
    if not _reads_tables(blueprint) or not entry.is_dir() or shard_files(entry, blueprint):
        return []
    return in_natural_order(filter(is_csv, files_in(entry)))


def _holds_samples(file: Path, blueprint: Blueprint) -> bool:
    is_table = plain_name(file).suffix in _SAMPLE_TABLES
    return is_graph6(file) or (is_table and _reads_tables(blueprint))


def _reads_tables(blueprint: Blueprint) -> bool:
    """With a set, a table is mostly a part of another format, as the index of a graph's nodes."""
    sourced = sourced_format(blueprint)
    return sourced.is_one_table if sourced else not blueprint.sets


def _roles(path: Path) -> list[str]:
    words = (re.sub("set$", "", word.lower()) for word in _WORD.findall(path.name))
    text = " ".join(words).replace("trainval", "train").replace("train val", "train")
    said = text.replace("hold out", "holdout").replace("held out", "heldout").split()
    roles = [ROLE_OF[word] for word in said if word in ROLE_OF]
    roles = roles or [_ROLE_OF_NAME[word] for word in said if word in _ROLE_OF_NAME]
    return list(dict.fromkeys(roles))
