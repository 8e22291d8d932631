"""Further rows of edges, in a file of their own: to validate on, to test on, or to predict."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.annotations import annotated, annotation_fields
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.dataset import Annotation, Dataset
from gdldsl.data.fields import Field
from gdldsl.data.formats.folders import as_path
from gdldsl.data.formats.graphs.edge_list import END_NAMES, edge_table, end_columns
from gdldsl.data.formats.npz.archive import Archive, indices, write_arrays
from gdldsl.data.formats.npz.npz_fields import FieldReader
from gdldsl.data.formats.npz.reader import edges_in
from gdldsl.data.formats.npz.samples import as_array
from gdldsl.data.formats.related.pairs import ENDS, Pairs, read_further_rows
from gdldsl.data.formats.related.reader import tables_of
from gdldsl.data.formats.tables.cells import read_text
from gdldsl.data.formats.tables.columns import TableJob
from gdldsl.data.formats.tables.data_frames import FRAME_FORM, write_table
from gdldsl.data.formats.tables.ids import Ids
from gdldsl.data.formats.tables.values import to_numbers
from gdldsl.data.lexicon import Coded
from gdldsl.data.links.listed import as_listed
from gdldsl.data.record import Recorder
from gdldsl.data.splits.folds import training_rows
from gdldsl.data.splits.links import check_held_whole
from gdldsl.data.vocabularies import continued, with_vocabularies
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error, listing
from gdldsl.files import replacing

FORM = "give a table with the ids of a source and a target in each row, or an NPZ file"


def with_pairs(
    data: Dataset,
    spec: Blueprint,
    source: object,
    name: str,
    role: str,
    fields: Sequence[Field] = (),
) -> tuple[Dataset, list[str]]:
    """`data` with those of `source` after its queries `name`, and their `fields`; and notes.

    That is a path, a DataFrame, an array [2, P], or a mapping with the arrays of an NPZ file. It is
    read by the sources of `spec`, since `data` has those of the form in which it came.
    """
    edges, tables = spec.queries[name], tables_of(spec)
    asked = [replace(field, rows=edges) for field in fields]
    if edges in tables:
        implied = set(spec.edges[edges].ends) - tables.keys()
        asked += [field for field in data.inputs if field.rows in implied]
    asked = continued(data, asked)
    with _located(source, role), _as_file(source, spec, name) as path:
        if path.is_dir():
            message = f"`--{role}` lists pairs of the elements of `--data`, but is a folder"
            raise Refusal(Code.DATA_FORMAT, message, FORM)
        if path.suffix.lower() == ".npz":
            pairs = _from_npz(path, data, spec, name, asked)
        elif edges in tables:
            form = FRAME_FORM if isinstance(source, pd.DataFrame) else {}
            pairs = read_further_rows(path, data, spec, edges, asked, form)
        else:
            pairs = _from_edge_list(path, data, spec, edges, asked)
        if not pairs.ends.size:
            raise Refusal(Code.DATA_MISSING, "the file lists no pairs", FORM)
        data = _extended(data, name, pairs, asked)
        _check_pairs(data, name, pairs.ends)
    return data, pairs.notes


def with_held_out(
    data: Dataset, spec: Blueprint, source: object, role: str
) -> tuple[Dataset, list[str]]:
    """`data` with the rows of `source` as further queries, which alone have this `role`."""
    check_held_whole(data)
    name, *others = dict.fromkeys(output.rows for output in data.outputs)
    if others or name not in data.blueprint.queries:
        message = f"`--{role}` lists rows of one kind of edges, and the outputs are on several"
        raise error(Code.ARGUMENT, message, Span(f"--{role}"), "state the roles in the data")
    assert name is not None
    valued = [output for output in data.outputs if output.name not in data.record.drawn]
    read = partial(with_pairs, data, spec, source, name, role)
    stated = [option for option, own in data.annotations.items() if own.rows == name]
    weights = annotation_fields(spec, {"weight_by"}.intersection(stated), is_one_sample=True)
    try:
        joined, notes = read([*valued, *weights])
    except GdlError as failure:  # Held-out data may lack the weights.
        if not weights or failure.first.code is not Code.DATA_MISSING:
            raise
        joined, notes = read(valued)
    is_new = np.arange(joined.dense(name).shape[1]) >= data.dense(name).shape[1]
    padding = 0, int(is_new.sum())
    drawn = {o: np.pad(data.dense(o), padding, constant_values=1) for o in data.record.drawn}
    # The data's own rows of this role stay out of training.
    roles = {**data.masks, "train": training_rows(data)}
    masks = {r: {o: np.pad(rows, padding) for o, rows in by.items()} for r, by in roles.items()}
    masks[role] = {output.name: is_new for output in data.outputs}
    annotations = dict(joined.annotations)
    for option in (option for option in stated if len(annotations[option].values) < len(is_new)):
        # They weigh 1, come after all others, and are a group of their own.
        values = annotations[option].values
        value = 1 if option == "weight_by" else values.max(initial=0) + 1
        values = np.pad(values, (padding, (0, 0)), constant_values=value)
        annotations[option] = Annotation(name, values)
    arrays = {**joined.arrays, **drawn}
    return replace(joined, arrays=arrays, masks=masks, annotations=annotations), notes


def _extended(data: Dataset, name: str, pairs: Pairs, fields: Sequence[Field]) -> Dataset:
    arrays = {**data.arrays, name: np.hstack([data.dense(name), pairs.ends])}
    coded, annotations = dict(data.coded), dict(data.annotations)
    for field in (field for field in fields if field.name in pairs.values):
        new = pairs.values[field.name]
        if field.is_annotation:
            values = np.vstack([annotations[field.name].values, new])
            annotations[field.name] = Annotation(name, values)
        elif field.lexicon:
            codes = np.concatenate([np.asarray(coded[field.name].codes), new])
            coded[field.name] = Coded(field.lexicon.words, codes)
        else:
            kind = field.stored_type if field.classes else field.model_type
            arrays[field.name] = np.concatenate([data.dense(field.name), new]).astype(kind)
    parents = {end: np.zeros(len(ids), np.int64) for end, ids in pairs.ids.items()}
    data = replace(data, arrays=arrays, coded=coded, annotations=annotations)
    ids = {rows: pairs.ids.get(rows or "", own) for rows, own in data.ids.items()}
    data = replace(data, parents={**data.parents, **parents}, ids=ids)
    return with_vocabularies(annotated(data, ()), data.record.classes)


@contextmanager
def _located(source: object, role: str) -> Iterator[None]:
    span = Span(str(as_path(source) or f"<{role}>"))
    try:
        yield
    except Refusal as refusal:
        raise refusal.at(span) from None
    except OSError as failure:
        raise error(Code.FILE, f"cannot read the pairs: {failure.strerror}", span, FORM) from None
    except GdlError as failure:  # a temporary file's name would tell the user nothing
        raise failure.with_first(span=replace(failure.first.span, path=span.path)) from None


@contextmanager
def _as_file(source: object, spec: Blueprint, name: str) -> Iterator[Path]:
    if path := as_path(source):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="gdlc-") as folder:
        if isinstance(source, pd.DataFrame):
            if not tables_of(spec):
                source = source.rename(columns=dict(enumerate(ENDS)))
            write_table(path := Path(folder, "pairs.csv"), source, spec, has_header=True)
        else:
            given = source if isinstance(source, Mapping) else {name: source}
            arrays = {str(key): as_array(value) for key, value in given.items()}
            with replacing(path := Path(folder, "pairs.npz")) as file:
                write_arrays(file, {k: v for k, v in arrays.items() if not v.dtype.hasobject})
        yield path


def _from_npz(
    path: Path, data: Dataset, spec: Blueprint, name: str, fields: Sequence[Field]
) -> Pairs:
    """The pairs count the elements from 0. They go by the name of the queries, or of the edges."""
    edges, sets = spec.queries[name], spec.edges[name].ends
    for end in (end for end in sets if end in data.ids):
        numbers = to_numbers(data.ids[end])
        if (np.abs(numbers - np.arange(len(numbers))) > 0).any():
            message = f"the numbers of an array may be positions in `{end}`, or its ids"
            raise Refusal(Code.DATA_FORMAT, message, "list the ids in a table or a DataFrame")
    plain = {key: source for key, source in spec.data.items() if key not in tables_of(spec)}
    with path.open("rb") as file:
        archive = Archive(file, spec.model_copy(update={"data": plain}), ())
        held = name if name in archive.names else edges
        ends = [
            indices(row, held, len(data.sample_of[end]), f"elements of `{end}`")
            for row, end in zip(edges_in(archive, held), sets, strict=True)
        ]
        values = {f.name: FieldReader(archive).read(f) for f in fields if f.rows == edges}
    if wrong := [field for field, own in values.items() if len(own) != len(ends[0])]:
        message = f"{listing(wrong)} must have a row for each of the {len(ends[0]):,} pairs"
        raise Refusal(Code.DATA_SHAPE, message, "give the pairs as [2, P], and P targets")
    return Pairs(np.stack(ends), values, [])


def _from_edge_list(
    path: Path, data: Dataset, spec: Blueprint, edges: str, fields: Sequence[Field]
) -> Pairs:
    ids = [_ids(data, end) for end in spec.edges[edges].ends]
    recorder = Recorder(data.record, (), targets=bool(fields))
    names = [*END_NAMES[0], *END_NAMES[1]]
    job = TableJob(f"edges {edges}", as_listed(spec), edges, recorder, names)
    either = ids[0] if ids[0].table == ids[1].table else Ids("", [*ids[0].names, *ids[1].names])
    table, renumbered = edge_table(path, read_text(path), either, job)
    if not len(table.body):
        return Pairs(np.zeros((2, 0), np.int64), {}, [])
    columns = end_columns(table, renumbered)
    values = table.read(fields, columns) if fields else {}
    table.body.check_widths(1 + max(columns), table.width)
    if either is ids[0]:  # Matrix Market counts from 1
        ids = [renumbered, renumbered]
    ends = [own.rows(table.body, [column])[:, 0] for own, column in zip(ids, columns, strict=True)]
    return Pairs(np.stack(ends), values, table.told)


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
