"""Folders in the format of the TU graph collection."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, only_set, sources
from gdldsl.data.formats.folders import files_in
from gdldsl.data.formats.tables.cells import TextCells, read_cells
from gdldsl.data.formats.tables.index_files import refuse_indexes
from gdldsl.data.formats.tables.values import check_decimal_marks, read_field, read_indices
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal, Span, error, listing

INDICATOR = "graph_indicator"
ADJACENCY = "A"


def is_tu(file: Path) -> bool:
    return file.name.endswith((f"{INDICATOR}.txt", f"_{ADJACENCY}.txt"))


def read_tu(
    folder: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    files = _files(folder)
    nodes = only_set(blueprint, "a TU folder")
    if recorder.targets and not recorder.is_format_1:
        refuse_indexes(
            files_in(folder), "move it out of the folder, and give the split by `--splits`"
        )
    indicator = _table(files[INDICATOR], 1)
    if not len(indicator):
        message = "the file lists no nodes"
        raise error(Code.DATA_MISSING, message, Span(indicator.path), "give each node's graph")
    graph_of = read_indices(indicator, [0], len(indicator), "a graph")[:, 0]
    num_samples = int(graph_of.max()) + 1
    levels = {None: ("graph", num_samples), nodes: ("node", len(graph_of))}
    arrays = {}
    for name in blueprint.edges:
        (source, *_) = sources(blueprint, name)
        pairs = _table(_file(files, name, ADJACENCY if source == name else source, ADJACENCY), 2)
        arrays[name] = read_indices(pairs, [0, 1], len(graph_of), "a node").T.copy()
        levels[name] = ("edge", len(pairs))
    for field in fields:
        level, rows = levels[field.rows]
        paths = [_file(files, field.name, name, level) for name in sources(blueprint, field.name)]
        arrays[field.name] = _field(paths, field, level, rows)
        recorder.sources[field.name] = tuple(map(str, sources(blueprint, field.name)))
    notes = tuple(f"the data has no `{name}`" for name in blueprint.edges if not arrays[name].size)
    dataset = Dataset(str(folder), blueprint, num_samples, arrays, {nodes: graph_of}, notes=notes)
    if recorder.targets:
        return dataset
    return replace(dataset, ids={nodes: np.arange(1, len(graph_of) + 1).astype(str).astype(object)})


def _files(folder: Path) -> dict[str, Path]:
    """The files of the data set, by their names without the common prefix and `.txt`."""
    ending = f"{INDICATOR}.txt"
    paths = files_in(folder)
    prefixes = [path.name.removesuffix(ending) for path in paths if path.name.endswith(ending)]
    if len(prefixes) != 1:
        raise Refusal(
            Code.DATA_FORMAT,
            f"a TU folder has one file `NAME_{ending}`, but this one has {len(prefixes)}; it holds "
            + listing(path.name for path in paths),
            "give the folder of one data set, with each node's graph in that file",
        )
    return {
        path.stem.removeprefix(prefixes[0]): path
        for path in paths
        if path.name.startswith(prefixes[0]) and path.suffix == ".txt"
    }


def _file(files: dict[str, Path], field: str, source: object, level: str) -> Path:
    offered = [name for name in files if name != INDICATOR]
    fitting = [name for name in offered if name.startswith(level)]
    if source in fitting:
        return files[str(source)]
    bindings = listing((f"--bind {field}={name}" for name in fitting), "or")
    raise Refusal(
        Code.DATA_MISSING,
        f"`{source}` does not have the rows of `{field}`"
        if source in offered
        else f"there is no `{source}` for `{field}`; the folder has {listing(offered) or 'none'}",
        f"name its source in the spec's `data` block, or with {bindings}"
        if fitting
        else f"add a file for it whose name continues with `{level}`",
    )


def _table(path: Path, width: int | None = None) -> TextCells:
    cells = read_cells(path)
    if len(cells):
        width = width or cells.usual_width
        cells.check_widths(width, width)
    return cells


def _field(paths: Sequence[Path], field: Field, level: str, rows: int) -> Array:
    tables = [_table(path) for path in paths]
    for cells in tables:
        if len(cells) != rows:
            message = f"the file has {len(cells)} rows, but the data set has {rows} {level}s"
            raise error(Code.DATA_SHAPE, message, Span(cells.path), f"give one row a {level}")
    if not rows:
        return np.zeros((0, *field.shape), field.stored_type)
    widths = [cells.usual_width for cells in tables]
    if sum(widths) != field.size:
        raise error(
            Code.DATA_SHAPE,
            f"each {level} has {sum(widths)} values, but `{field.name}` holds {field.size}",
            tables[0].span(0),
            f"declare `{field.name}` with {sum(widths)} channels, or bind it to another file",
        )
    blocks = [
        read_field(cells, range(width), replace(field, shape=(width,)))
        for cells, width in zip(tables, widths, strict=True)
    ]
    for cells, width in zip(tables, widths, strict=True):
        check_decimal_marks(cells, range(width))
    return np.hstack(blocks).reshape(rows, *field.shape)
