"""A list of edges between nodes that have ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field
from gdldsl.data.formats.folders import plain_name
from gdldsl.data.formats.graphs.attributes import attribute_cells, has_attributes
from gdldsl.data.formats.graphs.directions import adds_reverses, lacks_reverse, stated_direction
from gdldsl.data.formats.graphs.matrix_market import entries, is_matrix_market
from gdldsl.data.formats.tables.cells import TextCells, read_text
from gdldsl.data.formats.tables.columns import Columns, TableJob
from gdldsl.data.formats.tables.counting import (
    counts_columns,
    heads_fractions,
    in_doubt,
    is_first_an_edge,
    is_likely_edge,
)
from gdldsl.data.formats.tables.header import headed_by
from gdldsl.data.formats.tables.ids import Ids
from gdldsl.data.formats.tables.role_columns import Roles
from gdldsl.data.formats.tables.values import UNKNOWN, Block, to_numbers
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import Code, counted, error

END_NAMES = [
    [word + ending for ending in ("", "_id", " id", "id") for word in words]
    for words in (("source", "src", "from"), ("target", "dst", "to", "destination"))
]
NUMBER_NAMES = ("", "id", "index", "edge", "edge_id", "edge id")
STRAY_SHARE = 0.01  # of citations, which may lead out of the corpus


@dataclass(frozen=True)
class EdgeList:
    """`arrays` has the edges [2, E] and the fields on them. Added reverses come last."""

    arrays: dict[str, Array]
    roles: dict[str, Roles]  # by output, for the listed edges
    notes: list[str]


def read_edge_list(
    path: Path,
    ids: Ids,
    blueprint: Blueprint,
    name: str,
    fields: Sequence[Field],
    recorder: Recorder,
) -> EdgeList:
    job = TableJob(f"edges {name}", blueprint, name, recorder, [*END_NAMES[0], *END_NAMES[1]])
    text = read_text(path)
    table, ids = edge_table(path, text, ids, job)
    body, fields = table.body, [field for field in fields if field.rows == name]
    if not len(body):
        empty = table.read(fields) | {name: np.zeros((2, 0), np.int64)}
        return EdgeList(empty, {}, [*table.told, f"the data has no `{name}`"])
    ends = end_columns(table, ids)
    arrays = table.read(fields, ends)
    outputs = [field for field in job.declared if field.is_target and recorder.targets]
    if recorder.targets and not outputs and table.role_columns(ends):
        table.notes.append(f"the roles are not used, since no output is on `{name}`")
    notes = table.told
    edges = ids.rows(body, ends, STRAY_SHARE if plain_name(path).suffix == ".cites" else 0).T
    if _starts_by_counting(body) and not is_first_an_edge(edges):
        notes.append(f"row {body.line_numbers[0]} of `{path.name}` is read as an edge")
    kept = np.flatnonzero((edges != UNKNOWN).all(0))
    if strays := len(body) - len(kept):
        notes.append(
            f"`{path.name}` has {counted(strays, 'row')} with an id that is not in "
            f"`{ids.table}`, left out"
        )
    stated = stated_direction(path, [] if recorder.is_format_1 else _remarks(text, body))
    # Those that the spec calls undirected get their reverses as in any other format.
    lone = kept[:0] if blueprint.edges[name].undirected else kept[lacks_reverse(edges[:, kept])]
    adds = adds_reverses(path, blueprint, name, recorder, stated, edges[:, kept], len(lone))
    added = lone if adds else lone[:0]
    recorder.added[name] = len(added)
    if len(lone):
        notes.append(
            f"{len(lone):,} of the {len(kept):,} edges in `{path.name}` are listed in one direction"
            + (", so their reverses are added" if len(added) else ", and are read as directed")
        )
    for field in fields:
        values = arrays[field.name] = arrays[field.name][np.concatenate([kept, added])]
        if field.is_target:  # or a test edge's twin could be trained on
            values[len(kept) :] = field.absent
    roles = {output.name: table.roles(output, kept) for output in outputs}
    return EdgeList(arrays | {name: np.hstack([edges[:, kept], edges[::-1, added]])}, roles, notes)


def _remarks(text: str, body: TextCells) -> list[str]:
    """The comments and titles above the edges."""
    lines = text.split("\n", int(body.line_numbers[0]) - 1)[:-1]
    filled = [line for line in lines if line.strip()]
    is_named = body.header and filled and not filled[-1].startswith(("#", "%"))
    return filled[:-1] if is_named else filled


def edge_table(path: Path, text: str, ids: Ids, job: TableJob) -> tuple[Columns, Ids]:
    """The table of edges in `text`, and the `ids` as it numbers them."""
    if has_attributes(text):
        cells = attribute_cells(path, text, ids.known)
        return Columns(job, cells, headed_by(cells, 0)), ids
    cells = job.spaced(path, text, ids.known)
    if is_matrix_market(text):
        body, ids = entries(cells, ids)
        return Columns(job, cells, body), ids
    body = job.body(cells, ids.known)
    layout = job.precedent.layout
    if len(body) == 1 and layout and tuple(body.row(0)) == layout.header:
        body = headed_by(body, 0)
    if _starts_by_counting(body):
        first = text.split("\n", int(body.line_numbers[0]))[body.line_numbers[0] - 1]
        is_pandas = " " not in first.strip()  # It puts no spaces between cells.
        if not {"0", "1"} <= ids.known or (is_pandas and _is_pandas_header(body, ids, job)):
            body = headed_by(body, 0)
    return Columns(job, cells, body), ids


def _starts_by_counting(body: TextCells) -> bool:
    return len(body) > 1 and not body.header and counts_columns(body.row(0))


def _is_pandas_header(body: TextCells, ids: Ids, job: TableJob) -> bool:
    """Whether the first row, `0,1`, is no edge. Raises GdlError where that is in doubt."""
    if job.recorder.is_format_1:
        return False
    block, precedent = Block(body, [0, 1]), job.precedent
    edges = ids.positions(block.words)[block.codes].T
    is_edge = False if heads_fractions(body, 0) else is_first_an_edge(edges)
    if precedent.is_headerless and is_edge is not False:
        return False
    if precedent.is_headerless:
        raise in_doubt(body, "an edge")
    if is_edge is not None:
        return not is_edge
    if precedent.layout and counts_columns(precedent.layout.header):
        return True
    if not body.comments and not is_likely_edge(to_numbers(block.words)[block.codes].T):
        raise in_doubt(body, "an edge")
    return False


def end_columns(table: Columns, ids: Ids) -> list[int]:
    """The columns of the sources and of the targets."""
    body = table.body
    ends = [end for end in map(table.called, END_NAMES) if end is not None]
    if len(ends) == 2:
        return ends
    is_named = table.precedent.layout and not (table.precedent.is_headerless and table.header)
    if is_named and (recorded := table.recorded_keys()):
        return recorded
    remedy = "give the ids of two nodes in each row, between commas, tabs or spaces"
    taken = {*table.claimed(), *table.role_columns()} if table.header else set()
    free = [column for column in range(table.width) if column not in taken]
    if len(free) < 2:
        free = list(range(table.width))
    if len(free) < 2:
        raise error(Code.DATA_SHAPE, "an edge needs two ends", body.span(0), remedy)
    is_numbered = len(free) > 2 and table.header and table.header[free[0]] in NUMBER_NAMES
    ends = free[1:3] if is_numbered else free[:2]
    surplus = table.width - ends[1] - 1 - sum(f.size for f in table.declared)
    is_square = len(body) == table.width - ends[0] == len(ids.names)
    shape = ""
    if surplus > 1 and (is_square or len(body) == 2):
        shape = "an adjacency matrix" if is_square else "a row of sources and a row of targets"
    elif surplus > 0 and not table.header and _numbers_its_rows(body, ids):
        shape = "a row's number, followed by an edge"
    if shape:
        remedy += ", or head the two columns `source` and `target`"
        raise error(Code.DATA_SHAPE, f"this looks like {shape}", body.span(0), remedy)
    if table.width > 2 and table.header:
        source, target = (body.header[end] for end in ends)
        table.notes.append(f"edges are read from column `{source}` to `{target}`")
    return ends


def _numbers_its_rows(body: TextCells, ids: Ids) -> bool:
    """Whether the first of three columns counts, and the last two may be edges."""
    block = Block(body, [0, 1, 2])
    first, second, third = to_numbers(block.words)[block.codes].T
    counts = len(body) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all()
    is_path = (second[:-1] == first[1:]).all() or (third == third[0]).all()
    are_ids = (ids.positions(block.words)[block.codes[:, 1:]] != UNKNOWN).all()
    return bool(counts and are_ids and not is_path)
