"""The writer of a command's outputs, which loses nothing that the user did not give up."""

import errno
import itertools
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gdldsl.diagnostics import Code, GdlError, Span, error, print_notes
from gdldsl.files.atomic import replacing, writing

MARKED_BYTES = 2**24  # no file that is known by a mark has it later


def _never(_: Path) -> bool:
    return False


class Kind(NamedTuple):
    """A kind of output. A file that `is_own` may be replaced, and is kept if it `is_edited`."""

    noun: str
    is_own: Callable[[Path], bool]
    is_edited: Callable[[Path], bool] = _never


def marked(noun: str, *marks: bytes) -> Kind:
    """The kind of file that holds all the `marks`."""

    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            content = file.read(MARKED_BYTES)
        return all(mark in content for mark in marks)

    return Kind(noun, is_own)


@dataclass(frozen=True)
class Writer:
    """Never writes one of the command's `inputs`, nor where the next read would find data.

    Any other file is replaced if it is empty or of the kind that is written, or with `overwrite`.
    """

    inputs: Collection[Path] = ()
    overwrite: bool = False
    would_be_data: Callable[[Path], bool] = _never

    def check(self, path: Path, kind: Kind | None = None) -> None:
        """Raises the GdlError that `write` would, so that it can come before any costly work."""
        target = _target(path)
        with writing(path):
            is_data = self.would_be_data(path) or self.would_be_data(target)
            remedy = "write under another name"
            if is_data:
                remedy += ", or outside the data's folder"
            if read := self._inputs.get(_identity(target)):
                message = "the output would replace this input"
                if str(read) != str(path):
                    message += f", which is read as `{read}`"
                raise _refusal(path, message, remedy)
            if is_data:
                message = "a file of this name would be read as part of the data"
                raise _refusal(path, message, remedy)
            if os.path.lexists(target):
                self._check_replaceable(path, target, kind)
            _check_folder(target)

    def write(self, path: Path, content: bytes, kind: Kind | None = None) -> None:
        with self.replacing(path, kind) as file:
            file.write(content)

    @contextmanager
    def replacing(self, path: Path, kind: Kind | None = None) -> Iterator[BinaryIO]:
        """A file that takes the place of `path` if the block ends well. A link stays a link."""
        self.check(path, kind)
        target = _target(path)
        with replacing(target) as file:
            yield file
            self.check(path, kind)  # the block may have taken long
            if target.exists():
                shutil.copymode(target, file.name)
                if kind and kind.is_edited(target):
                    note = f"this may have been edited, so it is kept as {_kept(target).name}"
                    print_notes(path, note)

    @cached_property
    def _inputs(self) -> dict[object, Path]:
        return {_identity(_target(path)): path for path in self.inputs}

    def _check_replaceable(self, path: Path, target: Path, kind: Kind | None) -> None:
        if target.is_dir():
            raise _refusal(path, "the output would replace this folder", "name a file")
        if not target.is_file():
            raise _refusal(path, "this is not an ordinary file", "name a file")
        if self.overwrite or not target.stat().st_size or (kind and kind.is_own(target)):
            return
        message = "this file already exists" + (f", and is not {kind.noun}" if kind else "")
        raise _refusal(path, message, "write to another place, or pass `--overwrite` to replace it")


def _target(path: Path) -> Path:
    """Without links and `..`, also past folders that do not exist yet."""
    return Path(os.path.realpath(path))


def _identity(target: Path) -> object:
    """Equal for all names of one file, hard links among them."""
    with suppress(OSError):
        status = target.stat()
        if status.st_ino:  # some network drives number no files
            return status.st_dev, status.st_ino
    return target


def _check_folder(target: Path) -> None:
    nearest = next(folder for folder in target.parents if os.path.lexists(folder))
    if not nearest.is_dir():
        raise OSError(errno.ENOTDIR, f"`{nearest.name}` is not a folder")
    if not os.access(nearest, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def _kept(target: Path) -> Path:
    """A copy: `NAME.bak`, or else the first of `NAME.2.bak`, `NAME.3.bak`, ... that is free."""
    endings = itertools.chain([".bak"], (f".{number}.bak" for number in itertools.count(2)))
    copies = (target.with_name(target.name + ending) for ending in endings)
    copy = next(each for each in copies if not os.path.lexists(each))
    with copy.open("xb") as file:
        file.write(target.read_bytes())
    return copy


def _refusal(path: Path, message: str, remedy: str) -> GdlError:
    return error(Code.FILE, message, Span(str(path)), remedy)
