"""A list of edges between nodes that have ids, and whether it means both directions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.attributes import attribute_cells, has_attributes
from gdldsl.data.cells import Cells, cells_of, read_text
from gdldsl.data.columns import Columns, source_names
from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.data.folders import name_words, plain_name
from gdldsl.data.header import below_header, counts_columns
from gdldsl.data.values import UNKNOWN, Block, shown, to_positions
from gdldsl.diagnostics import Code, error

END_NAMES = [
    [word + ending for ending in ("", "_id", " id", "id") for word in words]
    for words in (("source", "src", "from"), ("target", "dst", "to", "destination"))
]
NUMBER_NAMES = ("", "id", "index", "edge", "edge_id", "edge id")
STRAY_SHARE = 0.01  # of citations, which may lead out of the corpus


class NodeIds:
    """The id of each row of the node table `table`."""

    def __init__(self, table: str, names: Sequence[str]) -> None:
        self.table, self.names, self.known = table, names, frozenset(names)

    def rows(self, cells: Cells, columns: Sequence[int], stray_share: float = 0) -> Array:
        """int64 [len(cells), columns]. Up to `stray_share` of the rows may have an UNKNOWN."""
        block = Block(cells, columns)
        positions = to_positions(block.words, self.names)
        rows = positions[block.codes]
        if (rows == UNKNOWN).any(1).sum() > stray_share * len(cells):
            block.refuse(
                positions == UNKNOWN,
                lambda word: f"{shown(word)} is not the id of a node",
                f"use the ids of `{self.table}`, which start with {shown(self.names[0])}",
            )
        return rows


def read_edge_list(
    path: Path, ids: NodeIds, blueprint: Blueprint, name: str, fields: Sequence[Field]
) -> tuple[dict[str, Array], list[str]]:
    """The edges `name` [2, E] and the fields on them, and notes. Added reverses come last."""
    cells, body = _cells(path, ids, source_names(blueprint, name))
    table = Columns(cells, body, blueprint, name)
    if not len(body):
        empty = table.read(fields) | {name: np.zeros((2, 0), np.int64)}
        return empty, [f"the data has no `{name}`"]
    ends = _ends(table, len(ids.names))
    arrays, notes = table.read(fields, ends), table.notes
    edges = ids.rows(body, ends, STRAY_SHARE if plain_name(path).suffix == ".cites" else 0).T
    if _may_be_header(body, edges):
        notes.append(
            f"row {body.line_numbers[0]} of `{path.name}` is read as an edge; remove it if it "
            "only numbers the columns"
        )
    kept = np.flatnonzero((edges != UNKNOWN).all(0))
    if strays := len(body) - len(kept):
        notes.append(
            f"{strays} rows of `{path.name}` name no node of `{ids.table}`, and are left out"
        )
    lone = kept[_lacks_reverse(edges[:, kept])]
    is_once = len(lone) == (edges[0, kept] != edges[1, kept]).sum()
    added = lone if _is_undirected(path, blueprint, name, is_once) else lone[:0]
    if len(lone):
        notes.append(
            f"{len(lone):,} of the {len(kept):,} edges in `{path.name}` are listed in one direction"
            + (", so their reverses are added" if len(added) else ", and are read as directed")
        )
    for field in (field for field in fields if field.rows == name):
        values = arrays[field.name] = arrays[field.name][np.concatenate([kept, added])]
        if field.is_target:  # or a test edge's twin could be trained on
            values[len(kept) :] = NO_CLASS if field.classes else np.nan
    return arrays | {name: np.hstack([edges[:, kept], edges[::-1, added]])}, notes


def _cells(path: Path, ids: NodeIds, names: Sequence[str]) -> tuple[Cells, Cells]:
    """All rows, and those of edges."""
    if has_attributes(text := read_text(path)):
        cells = attribute_cells(path, text)
        return cells, cells.starting_at(1, tuple(cells.row(0)))
    cells = cells_of(path, text, spaced=True)
    body = below_header(cells, [*END_NAMES[0], *END_NAMES[1], *names], ids.known)
    # pandas heads unnamed columns `0,1`. That is no edge unless both are ids.
    if _starts_by_counting(body) and not {"0", "1"} <= ids.known:
        body = body.starting_at(1)
    return cells, body


def _starts_by_counting(body: Cells) -> bool:
    return len(body) > 1 and not body.header and counts_columns(body.row(0))


def _may_be_header(body: Cells, edges: Array) -> bool:
    """A first row `0,1` is surely an edge only if it is the one reverse of another."""
    same, reverse = ((ends == edges.T).all(1).sum() for ends in (edges[:, 0], edges[::-1, 0]))
    return _starts_by_counting(body) and bool(same != reverse)


def _ends(table: Columns, nodes: int) -> list[int]:
    """The columns of the sources and of the targets."""
    body = table.body
    ends = [end for end in map(table.called, END_NAMES) if end is not None]
    if len(ends) == 2:
        return ends
    is_numbered = table.width > 2 and table.header and table.header[0] in NUMBER_NAMES
    ends = [1, 2] if is_numbered else [0, 1]
    remedy = "give the ids of two nodes in each row, between commas, tabs or spaces"
    if table.width < 2:
        raise error(Code.DATA_SHAPE, "an edge needs two ends", body.span(0), remedy)
    surplus = table.width - ends[1] - 1 - sum(f.size for f in table.declared)
    is_square = len(body) == table.width - ends[0] == nodes
    if surplus > 1 and (is_square or len(body) == 2):
        shape = "an adjacency matrix" if is_square else "a row of sources and a row of targets"
        remedy += ", or head the two columns `source` and `target`"
        raise error(Code.DATA_SHAPE, f"this looks like {shape}", body.span(0), remedy)
    if table.width > 2 and table.header:
        source, target = (body.header[end] for end in ends)
        table.notes.append(f"edges are read from column `{source}` to `{target}`")
    return ends


def _lacks_reverse(edges: Array) -> Array:
    """bool [E]. Of repeated edges, each needs a reverse of its own."""
    size = int(edges.max(initial=0)) + 1
    keys = pd.Series(edges[0] * size + edges[1])
    reverses = keys.value_counts().reindex(edges[1] * size + edges[0], fill_value=0)
    return keys.groupby(keys).cumcount().to_numpy() >= reverses.to_numpy()


def _is_undirected(path: Path, blueprint: Blueprint, name: str, is_once: bool) -> bool:
    if said := {"directed", "undirected"}.intersection(name_words(path)):
        return "undirected" in said
    if any(spectrum.edges == name for spectrum in blueprint.spectra):
        return True
    # A vector along an edge would not be the same for its reverse.
    on_edges = (field for field in blueprint.inputs if field.site.rows == name)
    return is_once and all(isinstance(f.typed.type, Scalar | Category) for f in on_edges)
