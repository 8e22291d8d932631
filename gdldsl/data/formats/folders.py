"""Telling the files of a folder apart by their names."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from gdldsl.diagnostics import Code, Refusal, listing, suggest

CSV_SUFFIXES = (".csv", ".tsv")
TABLE_SUFFIXES = ("", *CSV_SUFFIXES, ".txt", ".dat")
NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
LABEL_WORDS = ("labels", "label", "targets")


def files_in(path: Path) -> list[Path]:
    """A folder's files in the order of their names, without hidden ones; or the file itself."""
    if not path.is_dir():
        return [path]
    return [file for file in sorted(path.iterdir()) if file.is_file() and file.name[0] != "."]


def in_natural_order(files: Iterable[Path]) -> list[Path]:
    """By name, with `2` before `10`."""

    def natural(file: Path) -> tuple[str, str]:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), file.name), file.name

    return sorted(files, key=natural)


def as_path(source: object) -> Path | None:
    """None for data that Python holds."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def is_run(folder: Path) -> bool:
    """A run may lie among its data, and is no part of it."""
    return (folder / "run.json").exists()


def plain_name(path: Path) -> Path:
    """The name in lower case, without `.gz`."""
    return Path(path.name.lower().removesuffix(".gz"))


def by_key(names: Collection[str]) -> dict[str, str]:
    """These files by the keys that a dict may give them: in lower case, with or without suffix."""
    return {plain_name(Path(n)).stem: n for n in names} | {n.lower(): n for n in names}


def named_file(folder: Path, name: str, remedy: str) -> Path:
    """In any letter case, and gzipped or not. Raises Refusal."""
    wanted = folder / name
    files = files_in(wanted.parent) if wanted.parent.is_dir() else []
    alike = [file for file in files if plain_name(file) == plain_name(wanted)]
    if wanted.is_file() or len(alike) == 1:
        return wanted if wanted.is_file() else alike[0]
    names = [file.name for file in files]
    message = f"there is no file `{name}` among {listing(names) or 'the files'}"
    raise Refusal(Code.DATA_MISSING, message, suggest(wanted.name, names, remedy))


def is_csv(path: Path) -> bool:
    return plain_name(path).suffix in CSV_SUFFIXES


def is_netcdf(path: Path) -> bool:
    """Whether it is such a file by its name, or a folder of them with no NPZ file."""
    suffixes = {file.suffix.lower() for file in files_in(path)}
    return not suffixes.isdisjoint(NETCDF_SUFFIXES) and ".npz" not in suffixes


def name_words(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", plain_name(path).name)


def tables_called(files: Iterable[Path], words: Collection[str]) -> list[Path]:
    """The text files that have one of `words` as their suffix or in their name."""
    return [
        file
        for file in files
        if (suffix := plain_name(file).suffix)[1:] in words
        or (suffix in TABLE_SUFFIXES and not set(words).isdisjoint(name_words(file)))
    ]


def at_most_one(files: Collection[Path], role: str) -> Path | None:
    if len(files) > 1:
        message = f"{listing(file.name for file in files)} could each be {role}"
        raise Refusal(Code.DATA_FORMAT, message, "keep one of them in the folder")
    return next(iter(files), None)
