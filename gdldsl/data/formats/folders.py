"""Telling the files of a folder apart by their names."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from gdldsl.diagnostics import Code, Refusal, listing

TABLE_SUFFIXES = ("", ".csv", ".tsv", ".txt", ".dat")
LABEL_WORDS = ("labels", "label", "targets")


def files_in(path: Path) -> list[Path]:
    """A folder's files in the order of their names, without hidden ones; or the file itself."""
    if not path.is_dir():
        return [path]
    return [file for file in sorted(path.iterdir()) if file.is_file() and file.name[0] != "."]


def plain_name(path: Path) -> Path:
    """The name in lower case, without `.gz`."""
    return Path(path.name.lower().removesuffix(".gz"))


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
