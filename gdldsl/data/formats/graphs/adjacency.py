"""Graphs as adjacency lists in one text file.

The first line has the number of graphs. Each then has a line `nodes label`, and for each node a
line `label degree neighbours... attributes...`, with neighbours counted from 0 within the graph.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, only_set, sources
from gdldsl.data.formats.folders import at_most_one, files_in, plain_name
from gdldsl.data.formats.lines import Lines
from gdldsl.data.formats.properties import Properties
from gdldsl.data.formats.tables.cells import read_text
from gdldsl.data.record import Recorder
from gdldsl.diagnostics import GdlError

_START = re.compile(r"\s*0*[1-9]\d*[ \t]*\n\s*\d+[ \t]+\S+[ \t]*\n")


def is_adjacency_lists(path: Path) -> bool:
    try:
        return plain_name(path).suffix == ".txt" and bool(_START.match(read_text(path, "replace")))
    except GdlError:
        return False


def read_adjacency_lists(
    path: Path, blueprint: Blueprint, fields: Sequence[Field], recorder: Recorder
) -> Dataset:
    nodes = only_set(blueprint, "a file of adjacency lists")
    file = at_most_one(list(filter(is_adjacency_lists, files_in(path))), "the graphs") or path
    lines = Lines(file)
    (count,) = lines.parse(lines.next("its first line"), int, 1, "the number of graphs")
    sizes, labels = [], []
    values: list[list[float]] = []
    edges: list[tuple[int, int]] = []
    for graph in range(count):
        words, start = lines.next(f"graph {graph + 1} of {count}"), len(values)
        what = "a graph's number of nodes and its label"
        if len(words) != 2 or not words[0].isdecimal():
            raise lines.fault(f"this is not {what}", "check the number of nodes of the graph above")
        sizes.append(int(words[0]))
        labels += lines.parse(words[1:], float, 1, what)
        for node in range(sizes[-1]):
            neighbours, own = _node(lines, sizes[-1])
            if values and len(own) != len(values[0]):
                message = (
                    f"this node has {len(own) - 1} attributes, and the first {len(values[0]) - 1}"
                )
                raise lines.fault(message, "check its degree, and the graph's number of nodes")
            values.append(own)
            edges += [(start + other, start + node) for other in neighbours]
    lines.check_end(f"its {count} graphs")
    on_nodes = np.array(values).reshape(len(values), len(values[0]) if values else 1)
    offered = {"node_labels": on_nodes[:, 0]}
    offered |= {"node_attributes": on_nodes[:, 1:]} if on_nodes.shape[1] > 1 else {}
    levels = {
        None: Properties("graph", {"graph_labels": np.array(labels)}),
        nodes: Properties("node", offered),
    }
    arrays = dict.fromkeys(blueprint.edges, np.array(edges, dtype=np.int64).reshape(-1, 2).T.copy())
    notes, recorded = [], recorder.given.sources if recorder.given else {}
    for field in fields:
        level = levels.get(field.rows, Properties("edge", {}))
        is_alone = sum(other.rows == field.rows for other in fields) == 1 == len(level.arrays)
        guesses = [*recorded.get(field.name, ()), *(level.arrays if is_alone else ())]
        source = next((guess for guess in guesses if guess in level.arrays), None)
        recorder.sources[field.name] = tuple(str(s).lower() for s in sources(blueprint, field.name))
        if source and field.name not in (*blueprint.data, *level.arrays):
            level = Properties(level.noun, {field.name: level.arrays[source]})
            recorder.sources[field.name] = (source,)
            notes.append(f"`{field.name}` is read from `{source}`")
        arrays[field.name] = level.read(blueprint, field)
    parents = {nodes: np.arange(count).repeat(sizes)}
    return Dataset(str(path), blueprint, count, arrays, parents, notes=tuple(notes))


def _node(lines: Lines, size: int) -> tuple[list[int], list[float]]:
    """The next node's neighbours, and its label followed by its attributes."""
    words, what = lines.next("the last node"), "a node's label, its degree and its neighbours"
    (degree,) = lines.parse(words[1:], int, 1, what)
    neighbours = lines.parse(words[2:], int, degree, what)
    for other in neighbours:
        if not 0 <= other < size:
            raise lines.fault(f"this graph has no node {other}", f"its nodes are 0 to {size - 1}")
    own = [words[0], *words[2 + degree :]]
    return neighbours, lines.parse(own, float, len(own), what)
