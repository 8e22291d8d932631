"""What is known of each picture as a whole: its folder's name, and its row in a table."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sources import Images
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.fields import Field, how_to_bind, sources
from gdldsl.data.formats.folders import LABEL_WORDS, at_most_one, is_csv, tables_called
from gdldsl.data.formats.images.files import Picture, name_in
from gdldsl.data.formats.tables.cells import read_cells
from gdldsl.data.formats.tables.columns import Columns, TableJob
from gdldsl.data.formats.tables.computed import Computed
from gdldsl.data.formats.tables.ids import Ids
from gdldsl.data.formats.tables.index_files import states_split
from gdldsl.data.formats.tables.role_columns import SPLIT_WORDS
from gdldsl.data.formats.tables.values import UNKNOWN, Block, fold, shown, to_positions
from gdldsl.data.formats.tables.vocabulary import is_numbered, learn_words
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error, listing

FOLDER = "folder"


class PictureIds(Ids):
    """A picture goes by any end of its path that no other has, with or without the suffix."""

    def __init__(self, root: Path, pictures: Sequence[Picture]) -> None:
        super().__init__(root.name, [name_in(root, each.path) for each in pictures], "picture")
        ends = [
            (row, "/".join(path.parts[start:]))
            for row, name in enumerate(map(PurePosixPath, self.names))
            for path in (name, name.with_suffix(""))
            for start in range(len(path.parts))
        ]
        counts = Counter(end for _, end in ends)
        self.row_of = {end: row for row, end in ends if counts[end] == 1}
        self.known = frozenset(self.row_of)

    def positions(self, words: Array) -> Array:
        paths = [word.replace("\\", "/").removeprefix("./") for word in words]
        found = to_positions(paths, list(self.row_of))
        found[found >= 0] = np.array([*self.row_of.values()], np.int64)[found[found >= 0]]
        return found


def is_folder(blueprint: Blueprint, name: str) -> bool:
    is_picture = isinstance(blueprint.data.get(name), Images)
    return not is_picture and [fold(str(each)) for each in sources(blueprint, name)] == [FOLDER]


def read_folders(
    pictures: Sequence[Picture], field: Field, recorder: Recorder
) -> tuple[Array, list[str]]:
    """`field` from the names of the folders, and notes."""
    names = sorted({picture.folder for picture in pictures} - {""})
    if not names:
        message = f"`{field.name}` is the name of each picture's subfolder, but none is in one"
        raise Refusal(Code.DATA_MISSING, message, "give the folder that has one subfolder a class")

    def fault(row: int, cause: str, remedy: str) -> GdlError:
        message = f"{cause}; the {len(names):,} subfolders are {listing(names)}"
        if field.classes and not recorder.given:
            remedy += f"; list the subfolders' names in its type, or count them: {len(names)}"
        return error(Code.DATA_VALUE, message, Span(str(pictures[row].path)), remedy)

    cells = Computed.of([[picture.folder for picture in pictures]], fault)
    notes = learn_words(recorder, field, names) if is_numbered(field, cells.columns) else []
    return cells.read(field, recorder), notes


def labels_among(files: Sequence[Path], is_needed: bool) -> Path | None:
    """The table that is called so, else the only one."""
    tables = list(filter(is_csv, files))
    named = tables_called(files, LABEL_WORDS)
    if not is_needed:
        named = [file for file in named if file in tables]
        return named[0] if len(named) == 1 else None
    unnamed = [file for file in tables if not states_split(file)]
    return at_most_one(named or unnamed or tables, "the pictures' labels")


def no_labels(blueprint: Blueprint, field: Field) -> Refusal:
    source = str(sources(blueprint, field.name)[0])
    return Refusal(
        Code.DATA_MISSING,
        f"no table beside the pictures gives `{field.name}`",
        f"add `labels.csv`, with a picture's name in each row; or for `{FOLDER}` or "
        f"`images(...)`, {how_to_bind(field, source, [])}",
    )


def label_table(path: Path, ids: PictureIds, blueprint: Blueprint, recorder: Recorder) -> Columns:
    job = TableJob("pictures", blueprint, None, recorder, SPLIT_WORDS)
    job.declared = [
        field
        for field in job.declared
        if not (
            isinstance(blueprint.data.get(field.name), Images) or is_folder(blueprint, field.name)
        )
    ]
    cells = read_cells(path)
    return Columns(job, cells, job.body(cells, ids.known))


def rows_of_pictures(table: Columns, ids: PictureIds) -> tuple[int, Array]:
    """The column that names the pictures, and the row of each. Raises GdlError."""
    body, claimed = table.body, table.claimed()

    def likeness(column: int) -> tuple[bool, int, bool]:
        named = set(ids.positions(Block(body, [column]).words)) - {UNKNOWN}
        is_index = table.header[column : column + 1] == [""]  # as pandas writes one
        return column not in claimed, len(named), not is_index

    key = (table.recorded_keys() or [max(range(max(table.width, 1)), key=likeness)])[0]
    pictures = ids.rows(body, [key], stray_share=1)[:, 0]
    used = np.flatnonzero(pictures != UNKNOWN)
    counts = np.bincount(pictures[used], minlength=len(ids.names))
    if at := first_true(counts > 1):
        first, second = np.flatnonzero(pictures == at[0])[:2]
        cause = f"row {body.line_numbers[first]} is of {shown(ids.names[at[0]])} too"
        raise body.fault(second, key, cause, "give one row a picture")
    if at := first_true(counts == 0):
        message = f"no row names the picture `{ids.names[at[0]]}`"
        remedy = "give each picture a row; its targets may be empty"
        raise error(Code.DATA_MISSING, message, Span(body.path), remedy)
    if len(spare := body.line_numbers[pictures == UNKNOWN]):
        table.notes.append(f"there is no picture for the rows {listing(spare)}")
    return key, used[pictures[used].argsort()]
