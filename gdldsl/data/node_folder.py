"""One graph as a folder: a table of nodes, edge lists, and index files with the split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.cells import read_cells
from gdldsl.data.columns import Columns, source_names
from gdldsl.data.dataset import Dataset, Selection
from gdldsl.data.edge_list import NodeIds, read_edge_list
from gdldsl.data.fields import Field, only_set, sources
from gdldsl.data.folders import at_most_one, files_in, name_words, plain_name, tables_called
from gdldsl.data.header import below_header
from gdldsl.data.values import fold, shown
from gdldsl.diagnostics import Code, Refusal, Span, error, listing

NODE_WORDS = ("content", "nodes", "node", "vertices", "nodelist")
EDGE_WORDS = ("cites", "edges", "edge", "edgelist", "links")
ID_NAMES = ("id", "node", "node_id", "nodeid", "node id")
ROLE_WORDS = {
    "train": ("train", "training"),
    "valid": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing"),
}


def is_node_folder(folder: Path, blueprint: Blueprint) -> bool:
    domains = map(str.lower, [*blueprint.sets, *blueprint.edges])
    return bool(tables_called(files_in(folder), [*NODE_WORDS, *EDGE_WORDS, *domains]))


def read_node_folder(folder: Path, blueprint: Blueprint, fields: Sequence[Field]) -> Dataset:
    nodes = only_set(blueprint, "a node table", most_edges=len(blueprint.edges))
    for field in (field for field in fields if not field.rows):
        message = f"a node table is one graph, with no place for `{field.name}` on the sample"
        raise Refusal(Code.DATA_FORMAT, message, "give the data as a TU folder or an NPZ file")
    files = files_in(folder)
    index_files = {
        role: [f for f in files if not set(words).isdisjoint(name_words(f)) and _is_index(f)]
        for role, words in ROLE_WORDS.items()
    }
    others = [f for f in files if not any(f in each for each in index_files.values())]
    general = EDGE_WORDS if len(blueprint.edges) == 1 else ()
    lists = {name: _file(others, blueprint, name, general, "edge list") for name in blueprint.edges}
    others = [file for file in others if file not in lists.values()]
    table = _file(others, blueprint, nodes, NODE_WORDS, "node table")
    ids, arrays, notes = _read_nodes(table, blueprint, nodes, fields)
    for name, path in lists.items():
        own, own_notes = read_edge_list(path, ids, blueprint, name, fields)
        arrays, notes = arrays | own, notes + own_notes
    outputs = [field.name for field in fields if field.is_target and field.rows == nodes]
    masks = _read_split(index_files, ids, outputs) if outputs else {}
    parents = {nodes: np.zeros(len(ids.names), dtype=np.int64)}
    return Dataset(str(folder), blueprint, 1, arrays, parents, masks=masks, notes=tuple(notes))


def _is_index(file: Path) -> bool:
    return bool(tables_called([file], ["index", "idx", "ids", *sum(ROLE_WORDS.values(), ())]))


def _file(
    files: Sequence[Path], blueprint: Blueprint, domain: str, words: Sequence[str], role: str
) -> Path:
    """The file that a source names; else that named after `domain`; else by one of `words`."""
    source = str(sources(blueprint, domain)[0]).lower()
    found = [f for f in files if source in (f.name.lower(), plain_name(f).stem)]
    if source == domain.lower():
        by_suffix = [file for file in files if plain_name(file).suffix[1:] in words]
        named = tables_called(found, name_words(Path(source)))
        found = by_suffix or named or tables_called(files, words)
    if path := at_most_one(found, f"the {role} of `{domain}`"):
        return path
    examples = [
        f"{source}.csv",
        *(["nodes.csv"] if words == NODE_WORDS else ["edges.csv"] * bool(words)),
    ]
    raise Refusal(
        Code.DATA_MISSING,
        f"there is no {role} for `{domain}` among {listing(f.name for f in files) or 'the files'}",
        f"call it {listing(dict.fromkeys(examples), 'or')}",
    )


def _read_nodes(
    path: Path, blueprint: Blueprint, nodes: str, fields: Sequence[Field]
) -> tuple[NodeIds, dict[str, Array], list[str]]:
    cells = read_cells(path, spaced=True)
    body = below_header(cells, [*ID_NAMES, *source_names(blueprint, nodes)])
    if not len(body):
        raise error(Code.DATA_MISSING, "the file lists no nodes", Span(str(path)), "give one a row")
    table = Columns(cells, body, blueprint, nodes)
    key = table.called(ID_NAMES)
    own = table.named([field for field in fields if field.rows == nodes])
    if key is None and any(0 in columns for columns in own.values()):
        ids = NodeIds(path.name, list(map(str, range(len(body)))))
        note = f"`{path.name}` has no column of ids, so its rows count from 0"
        return ids, table.read(fields), [note, *table.notes]
    key = key or 0
    names = body.words[body.codes[:, key]]
    for row in np.flatnonzero(pd.Index(names).duplicated() | (names == ""))[:1]:
        cause = f"{shown(names[row])} cannot be this node's id, since ids are filled in and differ"
        raise body.fault(row, key, cause, "put the ids in the first column, or in one called `id`")
    return NodeIds(path.name, list(names)), table.read(fields, [key]), table.notes


def _read_split(
    index_files: dict[str, list[Path]], ids: NodeIds, outputs: Sequence[str]
) -> dict[str, Selection]:
    chosen: dict[str, Array] = {}
    for role, files in index_files.items():
        if path := at_most_one(files, f"the {role} index"):
            mask = np.bincount(_read_index(path, ids), minlength=len(ids.names)) > 0
            for other, earlier in chosen.items():
                for row in np.flatnonzero(mask & earlier)[:1]:
                    message = f"the node {shown(ids.names[row])} is in the {other} index too"
                    raise error(Code.DATA_SPLIT, message, Span(str(path)), "give it one role")
            chosen[role] = mask
    return {role: dict.fromkeys(outputs, mask) for role, mask in chosen.items()}


def _read_index(path: Path, ids: NodeIds) -> Array:
    """int64: the nodes that a column or a single row of ids names."""
    body = below_header(read_cells(path, spaced=True), ID_NAMES, ids.known)
    header = list(map(fold, body.header))
    if named := [header.index(name) for name in ID_NAMES if name in header]:
        columns = named[:1]
    elif header[:1] == [""]:  # as pandas saves a series
        columns = [1] if len(header) == 2 else [0]
    elif len(body) == 1:
        columns = [column for column in range(int(body.widths[0])) if body.row(0)[column]]
    else:
        columns = [0]
    rows = ids.rows(body, columns).ravel()
    if len(rows) == len(ids.names) > 2 >= len(np.unique(rows)):
        message = "this looks like a mask, with one of two values for each node"
        raise error(Code.DATA_SPLIT, message, Span(str(path)), "list the ids of the nodes instead")
    return rows
