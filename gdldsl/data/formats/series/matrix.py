"""Edges from a square matrix. They are added to what any reader makes of the rest of a spec."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series_sources import Adjacency, is_table_name
from gdldsl.data.arrays import Array
from gdldsl.data.checksums import checksum
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import LARGEST_NUMBER, Field
from gdldsl.data.formats.npz.archive import Archive, require
from gdldsl.data.formats.series.files import file_of
from gdldsl.data.formats.series.header import table_cells
from gdldsl.data.formats.series.names import are_names, places_by_name
from gdldsl.data.formats.tables.cells import TextCells
from gdldsl.data.formats.tables.header import TITLE_ROWS, headed_by
from gdldsl.data.formats.tables.values import (
    Block,
    are_numbers,
    check_decimal_marks,
    shown,
    to_numbers,
)
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal, Span, counted, error


def matrices_of(blueprint: Blueprint) -> dict[str, str]:
    return {n: s.matrix for n, s in blueprint.data.items() if isinstance(s, Adjacency)}


def without_matrices(blueprint: Blueprint) -> Blueprint:
    """What a reader sees: none of these edges, nor of the fields on them."""
    if not (edges := matrices_of(blueprint)):
        return blueprint
    domains = {name: domain for name, domain in blueprint.domains.items() if name not in edges}
    inputs = tuple(field for field in blueprint.inputs if field.site.rows not in edges)
    outputs = tuple(field for field in blueprint.outputs if field.site.rows not in edges)
    return blueprint.model_copy(update={"domains": domains, "inputs": inputs, "outputs": outputs})


def with_matrices(
    dataset: Dataset, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    """What was read `without_matrices`, with each matrix's edges in each of its samples."""
    if not (matrices := matrices_of(blueprint)):
        return dataset
    arrays, path = dict(dataset.arrays), Path(dataset.path)
    for name, source in matrices.items():
        rows = blueprint.edges[name].source
        owners, ids = dataset.sample_of[rows], list(dataset.ids.get(rows, ()))
        if is_table_name(source):
            matrix, names = _from_table(cells := table_cells(file_of(path, source, blueprint)))
            if are_names(ids) and are_names(names):
                places = places_by_name(ids, names, f"`{rows}`", cells)
                matrix = matrix[np.ix_(places, places)]
            elif are_names(ids):
                _check_order(source, ids, checksum([matrix]), recorder)
        else:
            matrix = _from_archive(path, source, blueprint)
        sizes = np.bincount(owners, minlength=dataset.num_samples)
        if (sizes != len(matrix)).any():
            raise Refusal(
                Code.DATA_SHAPE,
                f"`{source}` is a matrix of {len(matrix):,} x {len(matrix):,}, but the data has "
                f"{sizes[sizes != len(matrix)][0]:,} `{rows}`",
                "give it a row and a column for each; in the array of a series, they come first",
            )
        elements, ends = np.argsort(owners, kind="stable").reshape(len(sizes), -1), matrix.nonzero()
        arrays[name] = np.stack([elements[:, end].ravel() for end in ends])
        for field in (field for field in fields if field.rows == name):
            arrays[field.name] = np.tile(matrix[ends], len(sizes)).reshape(-1, *field.shape)
    return replace(dataset, blueprint=blueprint, arrays=arrays)


def _check_order(source: str, ids: list[str], digest: str, recorder: Recorder) -> None:
    """A matrix without names follows the elements' order, so training's fits no other order."""
    before = recorder.orders.setdefault(digest, tuple(ids))
    if list(before) != ids and sorted(before) == sorted(ids):
        raise Refusal(
            Code.DATA_VALUE,
            f"the elements are in another order than in training, but `{source}` is the same",
            "restore the order of the columns, or give the matrix a header with their names",
        )


def _from_archive(path: Path, name: str, blueprint: Blueprint) -> Array:
    remedy = 'add it to the NPZ file, or name a table, as in `adjacency("roads.csv")`'
    if path.suffix.lower() == ".npz":
        with path.open("rb") as file:
            if name in (archive := Archive(file, blueprint, ())).names:
                matrix = archive.numbers(name).astype(np.float64)
                if matrix.ndim != 2 or len(matrix) != len(matrix.T):
                    message = f"the array `{name}` has the shape {list(matrix.shape)}"
                    raise Refusal(Code.DATA_SHAPE, message, "give a square matrix")
                require(np.abs(matrix) <= LARGEST_NUMBER, matrix, name, "write 0 for no edge")
                return matrix
    raise Refusal(Code.DATA_MISSING, f"the data has no array `{name}`", remedy)


def _from_table(cells: TextCells) -> tuple[Array, list[str]]:
    """The matrix, and the names that head its columns or its rows, if any do."""
    width = cells.usual_width

    def is_title(row: int) -> bool:
        filled = list(filter(None, cells.row(row)))
        is_text = not are_numbers(filled[:1]).any()
        return is_text and 2 * len(filled) <= width and len(cells) - row > width

    top = range(min(len(cells), TITLE_ROWS))
    body = cells.starting_at(next((row for row in top if not is_title(row)), 0))
    if not len(body):
        raise error(Code.DATA_MISSING, "this matrix is empty", Span(cells.path), "give it its rows")
    first, labels = body.row(0)[:width], list(body.column(0))
    has_corner = not are_numbers(first[:1]).any()
    has_header = len(body) - width == 1 and len(set(first)) == width
    has_labels = len(body) - width == -1 and has_corner
    if len(body) == width and has_corner:
        is_text = not are_numbers(labels).any()
        has_header = has_labels = is_text or sorted(labels[1:]) == sorted(first[1:])
    body = headed_by(body, 0) if has_header else body
    columns = list(range(has_labels, width))
    if len(body) != len(columns):
        raise error(
            Code.DATA_SHAPE,
            f"this matrix has {counted(len(body), 'row')} of {counted(len(columns), 'number')}",
            Span(cells.path),
            "make it square; a list of edges is a `table(..., source=, target=)`",
        )
    body.check_widths(width, width)
    check_decimal_marks(body, columns)
    block = Block(body, columns)
    numbers = to_numbers(block.words)
    block.refuse(
        ~(np.abs(numbers) <= LARGEST_NUMBER),
        lambda word: f"the matrix needs a finite number, but has {shown(word)}",
        "write 0 where there is no edge",
    )
    matrix, labels = numbers[block.codes], labels[has_header:]
    names = first[has_labels:] if has_header else labels if has_labels else []
    if has_header and has_labels:
        matrix = matrix[places_by_name(names, labels, "its own header", cells)]
    return matrix, names
