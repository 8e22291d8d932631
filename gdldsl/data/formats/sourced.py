"""The formats that a spec chooses itself, by a call in its `data` block."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.source_calls import SourceCall
from gdldsl.blueprint.sources import Images, Smiles, Table
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.folders import is_csv
from gdldsl.data.formats.images.reader import is_picture_data, read_images
from gdldsl.data.formats.molecules.reader import read_molecules
from gdldsl.data.formats.related.reader import is_related_table, read_related, tables_of
from gdldsl.data.formats.series.files import is_named_file, series_files
from gdldsl.data.formats.series.reader import read_series
from gdldsl.data.record import Recorder

Reader = Callable[[Path, Blueprint, Sequence[Field], Recorder], Dataset]


class SourcedFormat(NamedTuple):
    """`reads` tells whether a file in the data folder is, or would be, a part of the data.

    Data that `is_one_sample` has its `split_by` and the like on the outputs' rows. A format
    that `is_one_table` may have several in a folder, as `train.csv` and `test.csv`.
    """

    read: Reader
    reads: Callable[[Blueprint, Path], bool]
    is_one_sample: bool = False
    is_one_table: bool = False


FORMATS: dict[type[SourceCall], SourcedFormat] = {
    Smiles: SourcedFormat(read_molecules, lambda _, file: is_csv(file), is_one_table=True),
    Images: SourcedFormat(read_images, is_picture_data),
    Table: SourcedFormat(read_related, is_related_table, is_one_sample=True),
}


def sourced_format(blueprint: Blueprint) -> SourcedFormat | None:
    """None where the files have to tell their format."""
    if series_files(blueprint):
        return SourcedFormat(read_series, is_named_file, is_one_sample=bool(tables_of(blueprint)))
    calls = (source for source in blueprint.data.values() if isinstance(source, SourceCall))
    return next((FORMATS[type(call)] for call in calls if call.chooses_reader), None)
