"""The pictures in a data folder: their roles, their folders, and which belong together."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gdldsl.data.formats.folders import in_natural_order, is_run, name_words
from gdldsl.data.formats.tables.role_columns import ROLE_OF
from gdldsl.data.formats.tables.values import spelling_among, to_positions
from gdldsl.diagnostics import Code, Refusal, Span, counted, error, listing, suggest

FORMATS = {
    "PNG": (".png",),
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "TIFF": (".tif", ".tiff"),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "WEBP": (".webp",),
    "PPM": (".pbm", ".pgm", ".ppm"),
}


class Picture(NamedTuple):
    """`place` is its path below its source's folder, and below that of its `role`, if any."""

    path: Path
    role: str
    place: PurePosixPath

    @property
    def folder(self) -> str:
        return self.place.parts[0] if self.place.parent.name else ""

    @property
    def stem(self) -> str:
        return str(self.role / self.place.with_suffix(""))


def is_picture(file: Path) -> bool:
    return any(file.suffix.lower() in suffixes for suffixes in FORMATS.values())


def subfolder(root: Path, name: str) -> Path | None:
    """In any letter case."""
    for part in PurePosixPath(name).parts:
        if not (found := spelling_among(part, [each.name for each in _folders(root)])):
            return None
        root /= found
    return root


def pictures_in(root: Path, name: str, is_only: bool) -> tuple[list[Picture], list[Path]]:
    """Those of the source `name`, `2` before `10`, and the other files among them.

    Where it `is_only` one that is read, `root` may itself be a picture, or the source's folder.
    """
    if is_only and is_picture(root) and not root.is_dir():
        return [Picture(root, "", PurePosixPath(root.name))], []
    if folder := subfolder(root, name) if root.is_dir() else None:
        starts = _by_role(folder) or {folder: ""}
    else:
        roles = _by_role(root).items() if root.is_dir() else ()
        starts = {own: role for each, role in roles if (own := subfolder(each, name))}
        if not starts and is_only and any(map(is_picture, _entries(root))):
            starts = {root: ""}
    if not starts:
        present = [each.name for each in _folders(root)]
        message = f"there is no subfolder `{name}` here, only {listing(present) or 'files'}"
        remedy = suggest(name, present, f"give the folder that has `{name}` in it")
        raise Refusal(Code.DATA_MISSING, message, remedy)
    files = {file: start for start in starts for file in _files_below(start)}
    pictures = [
        Picture(file, starts[start], PurePosixPath(*file.relative_to(start).parts))
        for file, start in files.items()
        if is_picture(file)
    ]
    if not pictures:
        message = f"this folder has no picture in {listing(FORMATS, 'or')} format"
        raise error(Code.DATA_MISSING, message, Span(str(next(iter(starts)))), "add some")
    if folder and folder not in starts:
        files |= {file: folder for file in _entries(folder) if file.is_file()}
    read = {picture.path for picture in pictures}
    return pictures, [file for file in files if file not in read]


def matched(
    samples: Sequence[Picture], others: Sequence[Picture]
) -> tuple[list[Path | None], list[Path]]:
    """For each sample, the one of `others` with its stem; and those that no sample has."""
    stems = [picture.stem for picture in samples]
    _check_distinct(samples, stems)
    places = to_positions([picture.stem for picture in others], stems)
    found = [picture for picture, place in zip(others, places, strict=True) if place >= 0]
    _check_distinct(found, places[places >= 0].tolist())
    paths = dict(zip(places[places >= 0].tolist(), (each.path for each in found), strict=True))
    spare = [picture.path for picture, place in zip(others, places, strict=True) if place < 0]
    return list(map(paths.get, range(len(samples)))), spare


def counted_files(files: Sequence[Path], root: Path, noun: str) -> str:
    """As in "2 files (`a/b` and `c`)"."""
    return f"{counted(len(files), noun)} ({listing(name_in(root, file) for file in files)})"


def name_in(root: Path, file: Path) -> str:
    return file.name if file == root else file.relative_to(root).as_posix()


def _check_distinct(pictures: Sequence[Picture], keys: Sequence[object]) -> None:
    for key, count in Counter(keys).most_common(1):
        if count > 1:
            paths = [each.path for each, own in zip(pictures, keys, strict=True) if own == key]
            message = f"{listing(path.name for path in paths)} have one stem, which pairs pictures"
            raise error(Code.DATA_FORMAT, message, Span(str(paths[1])), "keep one of them")


def _by_role(folder: Path) -> dict[Path, str]:
    """Its subfolders, if their names state roles. One `train` among others is a class."""
    folders = [each for each in _folders(folder) if any(map(is_picture, _files_below(each)))]
    if len(folders) == 1 and not _folders(folders[0]):
        return {}
    said = [{ROLE_OF[word] for word in name_words(each) if word in ROLE_OF} for each in folders]
    if all(len(roles) == 1 for roles in said):
        return {each: roles.pop() for each, roles in zip(folders, said, strict=True)}
    roles = {each: ROLE_OF.get(each.name.lower(), "") for each in folders}
    return roles if len(set(roles.values()) - {""}) > 1 else {}


def _entries(folder: Path) -> list[Path]:
    visible = (each for each in folder.iterdir() if not each.name.startswith((".", "__MACOSX")))
    return in_natural_order(visible)


def _folders(folder: Path) -> list[Path]:
    """Without runs, whose curves are pictures too."""
    return [each for each in _entries(folder) if each.is_dir() and not is_run(each)]


def _files_below(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if (real := folder.resolve()) not in above:  # a link may lead back up
        yield from (each for each in _entries(folder) if not each.is_dir())
        for each in _folders(folder):
            yield from _files_below(each, above | {real})
