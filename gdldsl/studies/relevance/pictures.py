"""Relevance drawn on its sample: a graph or molecule, a board or image, or bars for labels."""

import math
from collections.abc import Iterator, Mapping, Sequence

import networkx
import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial.distance import cdist
from torch import Tensor

from gdldsl.blueprint.field_types import Point as PointType
from gdldsl.blueprint.model import Input
from gdldsl.check.samples.layout import label_axes
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field
from gdldsl.diagnostics import listing
from gdldsl.explain.pictures.drawing import SIDE, Label, Picture, Stroke, Tiles, line, shaded
from gdldsl.studies.relevance.findings import Explained
from gdldsl.studies.relevance.units import is_two_way

ELEMENTS, NAMED_ELEMENTS, LINES = 150, 50, 600  # of a graph: the most that are drawn, and with text
CELLS = 80  # along a side
STRIP = 20  # cells of a sequence in one line
BARS = 10
MARGIN = 14


def pictures(
    sample: Explained, units: Sequence[Input], inputs: Mapping[str, Field]
) -> Iterator[Picture]:
    drawn = [own for own in units if sample.values[own.name].size]
    if on_rows := [own for own in drawn if own.site.rows]:
        yield _graph(sample, on_rows, inputs)
    for own in drawn:
        if inputs.get(own.name) and inputs[own.name].grid:
            yield _grid(sample, own, inputs[own.name])
    yield _bars(sample, drawn, inputs)


def _short(label: object, most: int) -> str:
    return text if len(text := str(label)) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _word(field: Field, position: int) -> object:
    classes = field.classes or ()
    return "absent" if position < 0 else position if field.class_grid else classes[position]


def _graph(sample: Explained, units: Sequence[Input], inputs: Mapping[str, Field]) -> Picture:
    """All sets in one picture. An element or edge has the largest relevance among its inputs."""
    batch, blueprint = sample.batch, sample.batch.blueprint
    shades = {rows: np.zeros(batch.count(rows)) for rows in batch.row_domains}
    for own in units:
        by_row = sample.values[own.name].reshape(batch.count(own.site.rows), -1).max(1)
        shades[own.site.rows] = np.maximum(shades[own.site.rows], by_row)
    graph = networkx.Graph()
    for name, elements in blueprint.sets.items():
        graph.add_nodes_from(((name, i), {"shade": x}) for i, x in enumerate(shades[name]))
        for i, parent in enumerate(batch.parents[name].tolist() if elements.within else ()):
            graph.add_edge((name, i), (elements.within, parent), shade=0)
    for name in (name for name in blueprint.edges if name not in blueprint.queries):
        source, target = blueprint.edges[name].ends
        for (i, j), shade in zip(batch.edges[name].T.tolist(), shades[name], strict=True):
            known = graph.get_edge_data((source, i), (target, j), {"shade": 0})["shade"]
            graph.add_edge((source, i), (target, j), shade=max(shade, known))
    caption = f"Shaded by the highest relevance in {listing(own.name for own in units)}."
    if len(graph) > ELEMENTS:
        caption += f" These are the {ELEMENTS} most relevant of {len(graph):,} elements."
        most = {
            node: max([shade, *(x for _, _, x in graph.edges(node, "shade"))])
            for node, shade in graph.nodes("shade")
        }
        graph = graph.subgraph(sorted(most, key=lambda node: -most[node])[:ELEMENTS])
    nodes, places = list(graph), _coordinates(sample, list(graph))
    picture = Picture(listing(blueprint.sets), caption, SIDE, SIDE)
    guides = [(nodes.index(a), nodes.index(b)) for a, b in list(graph.edges)[:LINES]]
    if places is None:
        places = np.array(list(map(_layout(graph).get, nodes)))
    elif not guides:  # The shortest tree on a molecule's atoms is nearly its bonds.
        guides = list(zip(*minimum_spanning_tree(cdist(places, places)).nonzero(), strict=True))
    centres = _fitted(places)
    at = dict(zip(nodes, centres, strict=True))
    picture.strokes.append(
        Stroke("rule", "".join(line([centres[a], centres[b]]) for a, b in guides), 1.5)
    )
    for a, b, shade in sorted(graph.edges(data="shade"), key=lambda edge: edge[2])[-LINES:]:
        if shade > 0:
            width, opacity = round(1.5 + 3.5 * shade, 1), round(shade, 2)
            picture.strokes.append(Stroke("curve minus", line([at[a], at[b]]), width, opacity))
    size = 17 if len(nodes) <= NAMED_ELEMENTS // 2 else 12 if len(nodes) <= NAMED_ELEMENTS else 7
    picture.strokes.append(Stroke("disc rule", "".join(line([x, x]) for x in centres), size + 2))
    picture.strokes += _shaded(
        centres, np.array([x for _, x in graph.nodes("shade")]), size, "disc"
    )
    for (rows, i), (x, y) in at.items() if len(nodes) <= NAMED_ELEMENTS else ():
        kinds = (f for f in inputs.values() if f.rows == rows and f.classes and not f.shape)
        kind = next(kinds, None)
        text = _word(kind, int(batch.fields[kind.name][i])) if kind else sample.names[rows][i]
        if kind or len(str(text)) <= 3:  # the start of an id says nothing
            picture.labels.append(Label(round(x, 1), y + 3.3, _short(text, 3), style="value"))
    return picture


def _coordinates(sample: Explained, nodes: Sequence[tuple[str, int]]) -> Array | None:
    """[nodes, dimensions], if they are all of one set that has a point for each."""
    batch, sets = sample.batch, {rows for rows, _ in nodes}
    for field in batch.blueprint.inputs:
        if (
            isinstance(field.typed.type, PointType)
            and {field.site.rows} == sets
            and not field.site.axes
        ):
            points = batch.fields[field.name][[i for _, i in nodes]]
            return points.reshape(len(nodes), -1, points.shape[-1])[:, 0].numpy()
    return None


def _layout(graph: networkx.Graph) -> dict[tuple[str, int], Array]:
    """Distances on the page follow those in the graph. What is not joined lies a little further."""
    hops = dict(networkx.all_pairs_shortest_path_length(graph))
    far = 1 + max(max(own.values()) for own in hops.values())
    distances = {a: {b: hops[a].get(b, far) for b in graph} for a in graph}
    start = networkx.spring_layout(graph, seed=0)
    return networkx.kamada_kawai_layout(graph, distances, start)


def _fitted(places: Array) -> list[tuple[float, float]]:
    """Within the picture. Of more than two dimensions, the widest two are shown."""
    places = np.pad(places - places.mean(0), ((0, 0), (0, max(2 - places.shape[1], 0))))
    if places.shape[1] > 2:
        places = places @ np.linalg.eigh(places.T @ places)[1][:, :-3:-1]
    places = (places - (places.min(0) + places.max(0)) / 2) * (1, -1)
    places = SIDE / 2 + places * (SIDE / 2 - MARGIN) / (np.abs(places).max() or 1)
    return list(map(tuple, places.tolist()))


def _shaded(
    centres: Sequence[tuple[float, float]], values: Array | Tensor, width: float, style: str
) -> list[Stroke]:
    """Negative values have the page's warm colour. What rounds to 0 stays blank."""
    return shaded(centres, -torch.as_tensor(values).flatten().round(decimals=1), width, style)


def _grid(sample: Explained, units: Input, field: Field) -> Picture:
    """Over a single image or board, or for each element of a set along a line of cells."""
    domains, values = sample.batch.blueprint.lookup, sample.batch.fields[field.name]
    shape = domains.grid(field.grid or "").shape
    layers = torch.from_numpy(sample.values[units.name]).reshape(-1, *shape)
    values, caption = values.reshape(-1, *shape), "Relevance over the input."
    words = values[0].flatten().tolist() if field.classes and len(values) == 1 else []
    under = values.double().nanmean(0).nan_to_num()
    if len(shape) == 1 and len(layers) > 1:
        image, under, caption = layers, 0 * layers, "A line for each element, label or channel."
    elif len(shape) == 1:
        width = min(shape[0], max(STRIP, math.isqrt(shape[0])))
        image, under = (F.pad(x, (0, -len(x) % width)).view(-1, width) for x in (layers[0], under))
    else:
        image = layers.amax(0)
    count = math.prod(shape) if image.numel() > layers.numel() else None
    if len(shape) == 3:
        image, under, words = image.amax(0), under.mean(0), []
        caption += " It is seen along its first axis."
    if field.latitudes:
        image, under, words = image.flip(0), under.flip(0), []
    if (block := [math.ceil(side / CELLS) for side in image.shape]) != [1, 1]:
        block = block if len(shape) == 1 else [max(block)] * 2
        image = F.max_pool2d(image[None], block, ceil_mode=True)[0]
        under, words, count = F.avg_pool2d(under[None], block, ceil_mode=True)[0], [], None
        caption += f" A dot stands for {block[0]} x {block[1]} cells."
    tiles = Tiles.of((1, 1, *image.shape), largest=48)
    centres, picture = (
        tiles.centres[:count],
        Picture(f"`{field.name}`", caption, tiles.width, tiles.height),
    )
    blank, *heat = _shaded(centres, image.flatten()[:count], tiles.cell, "cell")
    picture.strokes.append(blank)
    if tiles.cell >= 10 and words:
        for (x, y), position in zip(centres, words, strict=True):
            text = _short(_word(field, position), int(tiles.cell) // 8)
            picture.labels.append(Label(x, y + 3.5, text, style="value"))
    else:
        under = (under - under.min()) / (under.max() - under.min()).clamp(min=1e-30)
        _, *greys = shaded(centres, under.flatten()[:count].round(decimals=1), tiles.cell, "cell")
        picture.strokes += [
            s._replace(style="cell ring", opacity=round(s.opacity / 2, 2)) for s in greys
        ]
    picture.strokes += heat
    return picture


def _bars(sample: Explained, units: Sequence[Input], inputs: Mapping[str, Field]) -> Picture:
    found = [
        (float(values[at]), own, int(at))
        for own in units
        for values in [sample.values[own.name].ravel()]
        for at in np.argsort(-values, kind="stable")[: 2 * BARS]
    ]
    # An edge and its reverse have one name.
    named = {_name(sample, own, at, inputs): x for x, own, at in sorted(found, key=lambda f: -f[0])}
    bars = list(named.items())[:BARS]
    picture = Picture("The most relevant", "", SIDE, 24 * len(bars))
    for place, (name, value) in enumerate(bars):
        y = 24 * place + 11
        picture.labels += [
            Label(0, y, _short(name, 30), "start"),
            Label(SIDE, y, f"{value:.2f}", "end"),
        ]
        picture.strokes.append(Stroke("blank", line([(0, y + 6), (SIDE, y + 6)]), 4))
        picture.strokes.append(Stroke("minus", line([(0, y + 6), (SIDE * value, y + 6)]), 4))
    return picture


def _name(sample: Explained, units: Input, at: int, inputs: Mapping[str, Field]) -> str:
    """As `suit[card] = hearts`: the row's id or ends, the labels, any channel, and the cell."""
    batch, domains, rows = sample.batch, sample.batch.blueprint.lookup, units.site.rows
    row, *rest = map(int, np.unravel_index(at, sample.values[units.name].shape))
    labels = [
        domains.axis(name).labels[i]
        for name, i in zip(label_axes(domains, units), rest, strict=False)
    ]
    place: list[object] = [*labels, *rest[len(labels) :]]
    if rows in batch.edges:
        sets, pair = batch.blueprint.edges[rows].ends, batch.edges[rows][:, row].tolist()
        ends = zip(sets, sorted(pair) if is_two_way(batch, rows) else pair, strict=True)
        place.insert(0, "\N{EN DASH}".join(str(sample.names[name][i]) for name, i in ends))
    elif rows:
        place.insert(0, sample.names[rows][row])
    name = units.name + (f"[{', '.join(map(str, place))}]" if place else "")
    field, values = inputs.get(units.name), batch.fields.get(units.name)
    if field is None or values is None or values.numel() != sample.values[units.name].size:
        return name
    value = values.flatten()[at].item()
    text = str(_word(field, int(value))) if field.classes else f"{value:.3g}"
    return f"{name} = {text if text.strip() else repr(text)}"
