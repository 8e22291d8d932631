"""Further rows of edges, in a file of their own: to validate on, to test on, or to predict."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.data.arrays import Array, first_true
from gdldsl.data.dataset import Annotation, Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.graphs.edge_list import END_NAMES, edge_table, end_columns
from gdldsl.data.formats.npz.archive import Archive, indices, write_arrays
from gdldsl.data.formats.npz.npz_fields import FieldReader
from gdldsl.data.formats.npz.reader import edges_in
from gdldsl.data.formats.npz.samples import as_array
from gdldsl.data.formats.tables.cells import read_text
from gdldsl.data.formats.tables.columns import TableJob
from gdldsl.data.formats.tables.ids import Ids
from gdldsl.data.formats.tables.values import fold
from gdldsl.data.links.listed import as_listed
from gdldsl.data.links.splitting import check_held_whole
from gdldsl.data.record import Recorder
from gdldsl.data.splits.folds import training_rows
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error, listing
from gdldsl.files import replacing

FORM = "give a table with the ids of a source and a target in each row, or an NPZ file"


@dataclass(frozen=True)
class Pairs:
    """`arrays` has the queries [2, P] under their name, and the targets that were asked for."""

    arrays: dict[str, Array]
    notes: list[str]


def read_pairs(
    source: object, data: Dataset, name: str, role: str, outputs: Sequence[Field] = ()
) -> Pairs:
    """Queries `name` between the elements of `data`, from a path or a Python object.

    That is a DataFrame, an array [2, P], or a mapping with the arrays of an NPZ file.
    """
    with _as_file(source, name, role) as (path, span):
        try:
            if path.is_dir():
                message = f"`--{role}` lists pairs of the elements of `--data`, but is a folder"
                raise Refusal(Code.DATA_FORMAT, message, FORM)
            pairs = (_from_npz if path.suffix.lower() == ".npz" else _from_table)(
                path, data, name, outputs
            )
            _check_pairs(data, name, pairs.arrays[name])
        except Refusal as refusal:
            raise refusal.at(span) from None
        except OSError as failure:
            raise error(
                Code.FILE, f"cannot read the pairs: {failure.strerror}", span, FORM
            ) from None
        except GdlError as failure:  # a temporary file's name would tell the user nothing
            first, *others = failure.diagnostics
            place = replace(first.span, path=span.path)
            raise GdlError(replace(first, span=place), *others) from None
    return pairs


def with_held_out(data: Dataset, source: object, role: str) -> tuple[Dataset, list[str]]:
    """`data` with the rows of `source` as further queries, which alone have this `role`."""
    check_held_whole(data)
    name, *others = dict.fromkeys(output.rows for output in data.outputs)
    if others or name not in data.blueprint.queries:
        message = f"`--{role}` lists rows of one kind of edges, and the outputs are on several"
        raise error(Code.ARGUMENT, message, Span(f"--{role}"), "state the roles in the data")
    assert name is not None
    valued = [output for output in data.outputs if output.name not in data.record.drawn]
    if worded := [output.name for output in valued if output.has_other]:
        message = f"the classes of {listing(worded)} are found in the rows of `--data` alone"
        raise error(
            Code.ARGUMENT, message, Span(f"--{role}"), "list all rows there, with their roles"
        )
    pairs = read_pairs(source, data, name, role, valued)
    count = pairs.arrays[name].shape[1]
    arrays = {**data.arrays, name: np.hstack([data.dense(name), pairs.arrays[name]])}
    for output in data.outputs:
        values = pairs.arrays.get(output.name, np.ones(count, np.int8))
        arrays[output.name] = np.concatenate([data.dense(output.name), values])
    # The data's own rows of this role stay out of training.
    stated = {**data.masks, "train": training_rows(data)}
    masks = {r: {o: np.pad(rows, (0, count)) for o, rows in by.items()} for r, by in stated.items()}
    is_new = np.arange(arrays[name].shape[1]) >= data.dense(name).shape[1]
    masks[role] = {output.name: is_new for output in data.outputs}
    annotations = {option: _padded(option, own, count) for option, own in data.annotations.items()}
    return replace(data, arrays=arrays, masks=masks, annotations=annotations), pairs.notes


def _padded(option: str, stated: Annotation, count: int) -> Annotation:
    """The further rows weigh 1. They come after all others, and are a group of their own."""
    if stated.rows is None:
        return stated
    value = 1 if option == "weight_by" else stated.values.max(initial=0) + 1
    return replace(
        stated, values=np.pad(stated.values, ((0, count), (0, 0)), constant_values=value)
    )


@contextmanager
def _as_file(source: object, name: str, role: str) -> Iterator[tuple[Path, Span]]:
    if isinstance(source, str | os.PathLike):
        yield Path(source), Span(os.fspath(source))
        return
    with tempfile.TemporaryDirectory(prefix="gdlc-") as folder:
        path = Path(folder, "pairs.csv" if isinstance(source, pd.DataFrame) else "pairs.npz")
        with replacing(path) as file:
            if isinstance(source, pd.DataFrame):
                is_named = any(isinstance(label, str) for label in source.columns)
                source.to_csv(file, index=False, header=is_named, lineterminator="\n")
            else:
                given = source if isinstance(source, Mapping) else {name: source}
                arrays = {str(key): as_array(value) for key, value in given.items()}
                write_arrays(file, {k: v for k, v in arrays.items() if not v.dtype.hasobject})
        yield path, Span(f"<{role}>")


def _from_npz(path: Path, data: Dataset, name: str, outputs: Sequence[Field]) -> Pairs:
    """The pairs count the elements from 0. They go by the name of the queries, or of the edges."""
    blueprint = data.blueprint
    with path.open("rb") as file:
        archive = Archive(file, blueprint, ())
        held = name if name in archive.names else blueprint.queries[name]
        ends = [
            indices(row, held, len(data.sample_of[end]), f"elements of `{end}`")
            for row, end in zip(edges_in(archive, held), blueprint.edges[name].ends, strict=True)
        ]
        arrays = {output.name: FieldReader(archive).read(output) for output in outputs}
    if wrong := [output for output, values in arrays.items() if len(values) != len(ends[0])]:
        message = f"{listing(wrong)} must have a row for each of the {len(ends[0]):,} pairs"
        raise Refusal(Code.DATA_SHAPE, message, "give the pairs as [2, P], and P targets")
    return Pairs(arrays | {name: np.stack(ends)}, [])


def _from_table(path: Path, data: Dataset, name: str, outputs: Sequence[Field]) -> Pairs:
    edges, blueprint = data.blueprint.queries[name], as_listed(data.blueprint)
    ids = [_ids(data, end) for end in blueprint.edges[edges].ends]
    stated = [getattr(blueprint.data.get(edges), end, None) for end in ("source", "target")]
    names = [*END_NAMES[0], *END_NAMES[1], *(end for end in stated if isinstance(end, str))]
    recorder = Recorder(data.record, (), targets=bool(outputs))
    job = TableJob(f"edges {edges}", blueprint, edges, recorder, names)
    either = ids[0] if ids[0].table == ids[1].table else Ids("", [*ids[0].names, *ids[1].names])
    table, renumbered = edge_table(path, read_text(path), either, job)
    if not len(table.body):
        raise Refusal(Code.DATA_MISSING, "the file lists no pairs", FORM)
    found = [table.called([fold(end)]) if isinstance(end, str) else None for end in stated]
    if None in map(table.called, END_NAMES) and all(isinstance(end, int) for end in stated):
        found = [end for end in stated if end is not None and end < table.width]
    columns = [column for column in found if column is not None]
    columns = columns if len(columns) == 2 else end_columns(table, renumbered)
    fields = [replace(output, rows=edges) for output in outputs]
    arrays = table.read(fields, columns) if fields else {}
    table.body.check_widths(1 + max(columns), table.width)
    if either is ids[0]:  # Matrix Market counts from 1
        ids = [renumbered, renumbered]
    ends = [own.rows(table.body, [column])[:, 0] for own, column in zip(ids, columns, strict=True)]
    return Pairs(arrays | {name: np.stack(ends)}, table.told)


def _ids(data: Dataset, rows: str) -> Ids:
    """Where the data names no ids, the elements count from 0."""
    names = data.ids[rows] if rows in data.ids else range(len(data.sample_of[rows]))
    return Ids(rows, list(map(str, names)), f"row of `{rows}`")


def _check_pairs(data: Dataset, name: str, pairs: Array) -> None:
    ends = zip(data.blueprint.edges[name].ends, pairs, strict=True)
    first, second = (data.sample_of[rows][index] for rows, index in ends)
    if at := first_true(first != second):
        message = f"pair {at[0]} joins sample {first[at]} to sample {second[at]} (all from 0)"
        raise Refusal(Code.DATA_VALUE, message, "number the elements over the whole data set")
