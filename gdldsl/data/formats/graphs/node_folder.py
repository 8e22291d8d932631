"""One graph as a folder: a table of nodes, edge lists, and index files with the split."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, first_true
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, only_set, sources
from gdldsl.data.formats.folders import at_most_one, files_in, name_words, plain_name, tables_called
from gdldsl.data.formats.graphs.edge_list import read_edge_list
from gdldsl.data.formats.tables.cells import read_text
from gdldsl.data.formats.tables.columns import TARGET_NAMES, Columns, TableJob
from gdldsl.data.formats.tables.header import ID_NAMES
from gdldsl.data.formats.tables.ids import Ids
from gdldsl.data.formats.tables.index_files import is_index, is_split_table, read_split
from gdldsl.data.formats.tables.role_columns import Roles, as_masks
from gdldsl.data.formats.tables.values import fold, shown
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, Refusal, Span, error, listing

NODE_WORDS = ("content", "nodes", "node", "vertices", "nodelist")
EDGE_WORDS = ("cites", "edges", "edge", "edgelist", "links")


def is_node_folder(folder: Path, blueprint: Blueprint) -> bool:
    domains = map(str.lower, [*blueprint.sets, *blueprint.edges])
    return bool(tables_called(files_in(folder), [*NODE_WORDS, *EDGE_WORDS, *domains]))


def read_node_folder(
    folder: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    nodes = only_set(blueprint, "a node table", most_edges=len(blueprint.edges))
    for field in fields:
        if not field.rows:
            message = f"a node table is one graph, with no place for `{field.name}` on the sample"
            raise Refusal(Code.DATA_FORMAT, message, "give the data as a TU folder or an NPZ file")
    files = files_in(folder)
    others = [file for file in files if not is_index(file)]
    general = EDGE_WORDS if len(blueprint.edges) == 1 else ()
    lists = {name: _file(others, blueprint, name, general, "edge list") for name in blueprint.edges}
    others = [file for file in others if file not in lists.values()]
    path = _file(others, blueprint, nodes, NODE_WORDS, "node table")
    table, keys, ids = _node_table(
        path, TableJob("nodes", blueprint, nodes, recorder, [*ID_NAMES, *TARGET_NAMES])
    )
    arrays = table.read(fields, keys)
    rest = [file for file in files if file != path and file not in lists.values()]
    outputs = [field for field in fields if field.is_target and field.rows == nodes]
    if blueprint.queries and recorder.targets:
        table.notes += [
            f"`{file.name}` beside it counts only if `--valid` or `--test` names it"
            for file in _lists_by_role(rest, blueprint)
        ]
    elif not recorder.is_format_1 and any(f.is_target and f.rows != nodes for f in fields):
        _refuse_lists_by_role(rest, blueprint)
    if recorder.targets and not outputs and (table.role_columns(keys) or any(map(is_index, rest))):
        table.notes.append(f"the roles are not used, since no output is on `{nodes}`")
    notes = table.told
    roles: dict[str, Roles] = {}
    for output in outputs:
        stating = list(filter(is_index, rest)) if recorder.is_format_1 else rest
        roles[output.name], told = read_split(stating, ids, output.name, table.roles(output))
        notes += told
    for name, file in lists.items():
        edges = read_edge_list(file, ids, blueprint, name, fields, recorder)
        arrays, roles, notes = arrays | edges.arrays, roles | edges.roles, notes + edges.notes
    masks, told = as_masks(roles)
    added = {output.name: recorder.added.get(output.site.rows, 0) for output in blueprint.outputs}
    masks = {  # Added reverses have no role.
        role: {name: np.pad(rows, (0, added[name])) for name, rows in own.items()}
        for role, own in masks.items()
    }
    parents = {nodes: np.zeros(len(ids.names), dtype=np.int64)}
    notes = list(dict.fromkeys(notes + told))
    named: dict[str | None, Array] = {nodes: np.array(ids.names, object)} if keys else {}
    return Dataset(
        str(folder), blueprint, 1, arrays, parents, masks=masks, notes=tuple(notes), ids=named
    )


def _lists_by_role(files: Sequence[Path], blueprint: Blueprint) -> list[Path]:
    return tables_called(filter(is_index, files), [*EDGE_WORDS, *map(str.lower, blueprint.edges)])


def _refuse_lists_by_role(files: Sequence[Path], blueprint: Blueprint) -> None:
    if lists := _lists_by_role(files, blueprint):
        raise Refusal(
            Code.DATA_SPLIT,
            f"`{lists[0].name}` gives edges a role, but each domain is read from one edge list",
            "list all edges in one file, with a column `split`",
        )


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
        if words == EDGE_WORDS and not found:
            found = [file for file in files if plain_name(file).suffix == ".mtx"]
        found = [file for file in found if not is_split_table(file)] or found
    if path := at_most_one(found, f"the {role} of `{domain}`"):
        return path
    examples = [f"{source}.csv"]
    if words:
        examples.append("nodes.csv" if words == NODE_WORDS else "edges.csv")
    raise Refusal(
        Code.DATA_MISSING,
        f"there is no {role} for `{domain}` among {listing(f.name for f in files) or 'the files'}",
        f"call it {listing(dict.fromkeys(examples), 'or')}",
    )


def _node_table(path: Path, job: TableJob) -> tuple[Columns, list[int], Ids]:
    """The table, its column of ids if it has one, and the ids."""
    cells = job.spaced(path, read_text(path))
    body = job.body(cells)
    if not len(body):
        raise error(Code.DATA_MISSING, "the file lists no nodes", Span(str(path)), "give one a row")
    table = Columns(job, cells, body)
    key = _key(table)
    if key is None:
        table.notes.append("there is no column of ids, so the rows count from 0")
        return table, [], Ids(path.name, list(map(str, range(len(body)))))
    names = body.column(key)
    if at := first_true(pd.Index(names).duplicated() | (names == "")):
        (row,) = at
        cause = f"{shown(names[row])} cannot be this node's id, since ids are filled in and differ"
        raise body.fault(row, key, cause, "put the ids in the first column, or in one called `id`")
    return table, [key], Ids(path.name, list(names), heading=body.heading(key))


def _key(table: Columns) -> int | None:
    layout = table.precedent.layout
    if layout and layout.header and (recorded := table.recorded_keys()):
        return recorded[0]
    if (key := table.called(ID_NAMES)) is not None:
        return key
    if layout and not layout.keys:
        return 0 if table.header[:1] == [""] else None
    if layout and not table.header:
        return (table.recorded_keys() or [0])[0]
    recorded_names = set(map(fold, table.precedent.names()))
    is_read = 0 in table.claimed() or not recorded_names.isdisjoint(table.header[:1])
    if not is_read and 0 not in table.role_columns():
        return 0
    if layout and layout.header[:1] != ("",):
        raise error(
            Code.DATA_MISSING,
            "this table has no column of ids, by which the edges of training named their nodes",
            table.cells.span(0),
            "add one, called `id`",
        )
    return None
