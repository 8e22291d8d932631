"""Choosing the reader for a path, and the checks that hold for every format."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series import framings
from gdldsl.data.annotations import annotated, annotation_fields
from gdldsl.data.arrays import first_true
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, all_fields, input_fields
from gdldsl.data.formats.atoms.stresses import check_stresses
from gdldsl.data.formats.atoms.xyz import is_xyz, read_atoms, read_xyz
from gdldsl.data.formats.folders import files_in
from gdldsl.data.formats.graphs.adjacency import is_adjacency_lists, read_adjacency_lists
from gdldsl.data.formats.graphs.directions import directions_of
from gdldsl.data.formats.graphs.graph6 import is_graph6, read_graph6
from gdldsl.data.formats.graphs.node_folder import is_node_folder, read_node_folder
from gdldsl.data.formats.graphs.tu import is_tu, read_tu
from gdldsl.data.formats.meshes.reader import is_mesh, read_meshes
from gdldsl.data.formats.npz.masks import check_only_split
from gdldsl.data.formats.npz.opening import is_archive
from gdldsl.data.formats.npz.reader import read_npz
from gdldsl.data.formats.series.arrays import FramesReader
from gdldsl.data.formats.series.calendar import with_date_steps
from gdldsl.data.formats.series.matrix import with_matrices, without_matrices
from gdldsl.data.formats.series.reader import read_series
from gdldsl.data.formats.sourced import Reader, sourced_format
from gdldsl.data.formats.tables.notes import missing_targets
from gdldsl.data.formats.tables.table import read_table
from gdldsl.data.formats.unknown import check_readable, unknown_folder
from gdldsl.data.links.listed import as_listed, may_be_drawn, with_edge_targets, with_queries
from gdldsl.data.overlap import check_overlap
from gdldsl.data.precision import at_precision, with_precision
from gdldsl.data.probabilities import as_numbers, has_class_columns, with_probabilities
from gdldsl.data.record import Record, Recorder
from gdldsl.data.series.building import as_series, with_alphabets
from gdldsl.data.structure import check_structure
from gdldsl.data.undirected import with_reverses
from gdldsl.data.vocabularies import decoded, with_lexicons
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error

if TYPE_CHECKING:
    from ase import Atoms


def read_dataset(
    path: Path,
    blueprint: Blueprint,
    *,
    targets: bool = True,
    bound: Collection[str] = (),
    wide: bool = False,
    record: Record | None = None,
    files: Sequence[Path] = (),
    atoms: Sequence["Atoms"] = (),
) -> Dataset:
    """Reads a file or folder in any format of docs/data.md. Raises GdlError.

    Without `targets`, outputs and masks are not looked at. `bound` names the fields whose source
    the user gave for this very file, so that no other may stand in for it. `wide` reads for a
    model in float64. Given the `record` of the training data, the file is read as that was.
    `files` are those to read of a folder of XYZ files. With `atoms`, `path` is only their name.
    """
    read = partial(_read, path, blueprint, targets, bound, wide, record, files, atoms)
    if targets and (open_outputs := may_be_drawn(blueprint)):
        return _with_drawn(partial(read, list(blueprint.train.annotations)), open_outputs)
    options = list(blueprint.train.annotations) if targets else []
    # Held-out data may lack the sources of the `train` block.
    for count in range(len(options) if record else 0, 0, -1):
        for some in combinations(options, count):
            try:
                return read(some)
            except GdlError as failure:
                if failure.first.code is not Code.DATA_MISSING:
                    raise
    return read(() if record else options)


def _with_drawn(read: Callable[[Collection[str]], Dataset], outputs: Sequence[str]) -> Dataset:
    """Reads as many of these `outputs` as the data has. For the others, pairs will be drawn."""
    for count in range(len(outputs)):
        for drawn in combinations(outputs, count):
            try:
                return read(drawn)
            except GdlError as failure:
                if failure.first.code not in (Code.DATA_MISSING, Code.DATA_FORMAT):
                    raise
    return read(outputs)


def _read(
    path: Path,
    whole: Blueprint,
    targets: bool,
    bound: Collection[str],
    wide: bool,
    record: Record | None,
    files: Sequence[Path],
    atoms: Sequence["Atoms"],
    options: Collection[str],
    drawn: Collection[str] = (),
) -> Dataset:
    named = [name for name in may_be_drawn(whole) if targets and name not in drawn]
    blueprint, bound = as_listed(whole, named), {*bound, *named}
    declared = all_fields(blueprint) if targets else input_fields(blueprint)
    fields = with_lexicons([field for field in declared if field.name not in drawn])
    fields, framed = with_alphabets(blueprint, fields), framings(blueprint)
    recorder = Recorder(record, bound, targets)
    try:
        sourced = sourced_format(blueprint)
        is_npz = is_archive(path, blueprint) and not sourced
        reader = None if is_npz or atoms else _text_reader(path, blueprint)
        are_frames = not (is_npz or reader)
        fields = with_precision(fields, blueprint, wide, is_npz=is_npz, is_xyz=are_frames)
        if not (are_frames or recorder.is_format_1):
            check_stresses(blueprint, fields, are_frames=False)
        is_one_sample = sourced.is_one_sample if sourced else reader is read_node_folder
        extra = annotation_fields(blueprint, options, is_one_sample=is_one_sample)
        steady, rest = [f for f in fields if f.name not in framed], without_matrices(blueprint)
        own = [f for f in fields if f.rows is None or f.rows in rest.domains]
        asked = [as_numbers(f) if f in steady and has_class_columns(rest, f) else f for f in own]
        if reader:
            dataset = reader(path, rest, asked + extra, recorder)
        elif is_npz:
            reader_of = partial(FramesReader, fields=own, recorder=recorder)
            dataset = read_npz(path, rest, own + extra, bound, record, targets, reader_of)
        elif atoms:
            dataset = read_atoms(atoms, str(path), rest, asked + extra)
        else:
            dataset = read_xyz(path, rest, asked + extra, files)
        dataset = with_matrices(annotated(dataset, extra), blueprint, fields, recorder)
        if dataset.masks and not is_npz:
            check_only_split(blueprint.train.split)
        dataset = with_probabilities(dataset, steady, whole)
        dataset = with_edge_targets(dataset, drawn, recorder)
        dataset = with_reverses(dataset, declared, recorder)
        _check_edges_stay_in_samples(dataset)
        dataset = with_queries(_recorded(dataset, steady, recorder), whole, drawn, recorder)
        dataset = decoded(dataset, fields, recorder.classes)
        check_structure(dataset)
    except Refusal as refusal:
        raise refusal.at(Span(str(path))) from None
    except OSError as failure:
        raise error(
            Code.FILE,
            f"cannot read the data: {failure.strerror or failure}",
            Span(str(failure.filename or path)),
            "give the path of a table, an NPZ, XYZ, graph6 or mesh file, or a folder of graphs",
        ) from None
    except MemoryError:
        message = "the data does not fit in memory"
        raise error(Code.LIMIT, message, Span(str(path)), "use a part of it") from None
    if not framed:
        return at_precision(dataset, fields)
    return as_series(with_date_steps(dataset, is_later=record is not None), fields)


def frame_files(path: Path, blueprint: Blueprint) -> list[Path]:
    """The XYZ files whose frames are the samples at `path`, in order. Other data has none."""
    files = list(filter(is_xyz, files_in(path)))
    is_other = not files or is_archive(path, blueprint) or _text_reader(path, blueprint)
    return [] if is_other else files


def _text_reader(path: Path, blueprint: Blueprint) -> Reader | None:
    """None for XYZ. Raises Refusal where no format fits."""
    if sourced := sourced_format(blueprint):
        return sourced.read
    if framings(blueprint):
        return read_series
    files = files_in(path)
    if path.is_dir() and any(map(is_tu, files)):
        return read_tu
    if any(map(is_mesh, files)):
        return read_meshes
    if any(map(is_graph6, files)):
        return read_graph6
    if path.is_dir() and is_node_folder(path, blueprint):
        return read_node_folder
    if blueprint.sets and any(map(is_adjacency_lists, files)):
        return read_adjacency_lists
    if any(map(is_xyz, files)):
        return None
    if path.is_dir():
        raise unknown_folder(path)
    check_readable(path)
    return read_table


def _recorded(dataset: Dataset, fields: Sequence[Field], recorder: Recorder) -> Dataset:
    """`dataset` with its record, and with a count of the targets that it lacks."""
    blueprint, notes = dataset.blueprint, dataset.notes
    read = recorder.sources = recorder.sources | dataset.record.sources
    if recorder.targets:
        notes += tuple(missing_targets(dataset, recorder.added))
    if not recorder.is_format_1:
        for rows in dict.fromkeys(field.rows for field in fields):
            check_overlap({f: read[f.name] for f in fields if f.rows == rows and f.name in read})
    if not recorder.given and len(blueprint.sets) == 1:
        edges = {n: dataset.dense(n) for n in blueprint.edges if n not in recorder.directions}
        recorder.directions |= directions_of(blueprint, edges)
    record = recorder.record(dataset.record)
    return replace(dataset, notes=notes, record=record, added=recorder.added)


def _check_edges_stay_in_samples(dataset: Dataset) -> None:
    for name, edges in dataset.blueprint.edges.items():
        at_target = dataset.sample_of[edges.ends[1]][dataset.dense(name)[1]]
        at_source = dataset.sample_of[name]
        if at := first_true(at_source != at_target):
            (edge,) = at
            raise Refusal(
                Code.DATA_VALUE,
                f"edge {edge} of `{name}` joins sample {at_source[edge]} to sample "
                f"{at_target[edge]} (all counted from 0)",
                "number the elements over the whole data set, not within each sample",
            )
