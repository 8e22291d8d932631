"""The files that a spec's `frames` and `adjacency` name."""

from pathlib import Path

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series_sources import Adjacency, Frames, is_table_name
from gdldsl.blueprint.sources import Table
from gdldsl.data.formats.folders import named_file, plain_name


def series_files(blueprint: Blueprint) -> list[str]:
    calls = (each for each in blueprint.data.values() if isinstance(each, Frames))
    return list(dict.fromkeys(name for each in calls if each.reads_files for name in each.names))


def named_files(blueprint: Blueprint) -> list[str]:
    """Those of the series, the matrices and any related tables."""
    sources = blueprint.data.values()
    matrices = [s.matrix for s in sources if isinstance(s, Adjacency) and is_table_name(s.matrix)]
    return [*series_files(blueprint), *matrices, *(s.file for s in sources if isinstance(s, Table))]


def is_named_file(blueprint: Blueprint, file: Path) -> bool:
    return any(plain_name(file) == plain_name(Path(name)) for name in named_files(blueprint))


def file_of(data: Path, name: str, blueprint: Blueprint) -> Path:
    """In any letter case, and gzipped or not. Raises Refusal.

    A file in place of the folder stands for the spec's only series, and has the others beside it.
    """
    if not data.is_dir() and (series_files(blueprint) == [name] or not data.exists()):
        return data
    remedy = "put it there, or correct its name in the `data` block"
    return named_file(data if data.is_dir() else data.parent, name, remedy)
