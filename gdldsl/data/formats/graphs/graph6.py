"""graph6: one undirected graph a line, with a table of labels beside it."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset, Selection
from gdldsl.data.fields import Field, only_set
from gdldsl.data.formats.folders import (
    LABEL_WORDS,
    at_most_one,
    files_in,
    name_words,
    plain_name,
    tables_called,
)
from gdldsl.data.formats.properties import joined_edges
from gdldsl.data.formats.tables.cells import read_text
from gdldsl.data.formats.tables.columns import TARGET_NAMES, Columns, TableJob
from gdldsl.data.formats.tables.ids import numbered_rows
from gdldsl.data.formats.tables.index_files import refuse_indexes
from gdldsl.data.formats.tables.role_columns import as_masks
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal, Span, error


def is_graph6(path: Path) -> bool:
    return plain_name(path).suffix in (".g6", ".graph6")


def read_graph6(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    nodes = only_set(blueprint, "a graph6 file")
    for field in fields:
        if field.rows:
            message = f"a graph6 file has no values on nodes or edges, which `{field.name}` needs"
            raise Refusal(Code.DATA_MISSING, message, "give the data as a TU folder or an NPZ file")
    file = at_most_one(list(filter(is_graph6, files_in(path))), "the graphs") or path
    lines = enumerate(read_text(file).split("\n"), 1)
    codes = ((number, line.strip().removeprefix(">>graph6<<")) for number, line in lines)
    graphs = [_graph(Span(str(file), number, text=code)) for number, code in codes if code]
    if not graphs:
        raise Refusal(Code.DATA_MISSING, "the file holds no graphs", "give one a line")
    sizes, edges = zip(*graphs, strict=True)
    job = TableJob("graphs", blueprint, None, recorder, TARGET_NAMES)
    arrays, masks, notes = _labels(file, job, fields, len(graphs)) if fields else ({}, {}, [])
    if path.is_dir() and recorder.targets and not recorder.is_format_1:
        refuse_indexes(files_in(path), "give the table of labels a column `split` instead")
    arrays |= dict.fromkeys(blueprint.edges, joined_edges(sizes, edges))
    parents = {nodes: np.arange(len(sizes)).repeat(sizes)}
    return Dataset(
        str(path), blueprint, len(sizes), arrays, parents, masks=masks, notes=tuple(notes)
    )


def _graph(line: Span) -> tuple[int, Array]:
    """The number of nodes, and the edges [2, E] in both directions."""
    import networkx as nx

    remedy = "give one graph a line; convert sparse6 or digraph6 with nauty's `copyg -g`"
    if foreign := re.search(r"[^?-~]", line.text):
        raise error(Code.DATA_FORMAT, f"`{foreign[0]}` is no character of graph6", line, remedy)
    try:
        graph = nx.from_graph6_bytes(line.text.encode())
    except (nx.NetworkXError, IndexError):
        message = "this line's length does not fit the number of nodes that it starts with"
        raise error(Code.DATA_FORMAT, message, line, remedy) from None
    pairs = np.array(list(graph.edges), dtype=np.int64).reshape(-1, 2).T
    return len(graph), np.hstack([pairs, pairs[::-1]])


def _labels(
    file: Path, job: TableJob, fields: Sequence[Field], count: int
) -> tuple[dict[str, Array], dict[str, Selection], list[str]]:
    tables = tables_called(files_in(file.parent), LABEL_WORDS)
    stem = name_words(plain_name(file).with_suffix(""))
    own = [table for table in tables if name_words(table)[: len(stem)] == stem]
    is_alone = sum(map(is_graph6, files_in(file.parent))) == 1
    labels = at_most_one(own or (tables if is_alone else []), "the labels")
    if not labels:
        raise Refusal(
            Code.DATA_MISSING,
            f"a graph6 file holds no labels, and no table beside it gives `{fields[0].name}`",
            f"add `{plain_name(file).stem}_labels.txt`, with a row for each graph",
        )
    cells = job.spaced(labels, read_text(labels))
    body = job.body(cells)
    if len(body) != count:
        message = f"the file has {len(body)} rows, but `{file.name}` has {count} graphs"
        raise error(Code.DATA_SHAPE, message, Span(str(labels)), "give one row a graph")
    table = Columns(job, cells, body)
    keys, order = numbered_rows(table, "graph")
    arrays = {name: array[order] for name, array in table.read(fields, keys).items()}
    outputs = [field for field in fields if field.is_target]
    masks, notes = as_masks({output.name: table.roles(output, order) for output in outputs})
    return arrays, masks, table.told + notes
