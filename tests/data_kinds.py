"""Each kind of data: a spec, its samples and their images, and how a user would save them.

`save(samples, labels, folder, random)` returns what `--data` takes. It shuffles whatever has no
meaning in the format, such as the order of named columns. Samples keep their order.
"""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import networkx as nx
import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation


class Kind(NamedTuple):
    body: str
    draw: Callable
    image: Callable
    save: Callable
    rows: int = 1  # of the output, for each sample

    @property
    def spec(self):
        return f"model M {{ const width = 8 {self.body} train {{ learning_rate = 0.01 }} }}"


def table(path, columns, random):
    frame = pd.DataFrame(columns)
    frame[random.permutation(frame.columns)].to_csv(path, index=False)
    return path


def save_table(samples, labels, folder, random):
    columns = {name: [sample[i] for sample in samples] for i, name in enumerate("abcdef")}
    return table(folder / "data.csv", columns | {"y": labels}, random)


def save_sequences(samples, labels, folder, random):
    return table(folder / "data.csv", {"x": samples, "y": labels}, random)


def save_images(samples, labels, folder, random):
    np.savez(folder / "data.npz", x=samples, y=labels)
    return folder / "data.npz"


def save_shards(samples, labels, folder, random):
    for index, rows in enumerate(np.array_split(np.arange(len(samples)), min(len(samples), 3))):
        np.savez(folder / f"{index}.npz", x=np.array(samples)[rows], y=np.array(labels)[rows])
    return folder


def draw_graph(random):
    """Symmetric adjacency [7, 7], with a ring through all nodes, and a number on each node."""
    upper = np.triu(random.random((7, 7)) < 0.3, 1) | np.roll(np.eye(7, dtype=bool), 1, 1)
    return upper | upper.T, random.normal(size=7).round(4)


def draw_structure(random):
    upper = np.triu(random.random((12, 12)) < random.uniform(0.1, 0.6), 1)
    return upper | upper.T, np.zeros(12)


def renumbered(graph, random):
    order = random.permutation(len(graph[1]))
    return graph[0][np.ix_(order, order)], graph[1][order]


def all_edges(samples, random):
    edges = [np.argwhere(joined) + 7 * index for index, (joined, _) in enumerate(samples)]
    return random.permutation(np.concatenate(edges))


def save_tu(samples, labels, folder, random):
    files = {
        "A": all_edges(samples, random) + 1,
        "graph_indicator": np.arange(1, len(samples) + 1).repeat(7),
        "node_attributes": np.concatenate([x for _, x in samples]),
        "graph_labels": labels,
    }
    for name, values in files.items():
        np.savetxt(folder / f"D_{name}.txt", values, "%g", ", ")
    return folder


def save_lists(samples, labels, folder, random):
    lines = [str(len(samples))]
    for (joined, x), label in zip(samples, labels, strict=True):
        lines.append(f"7 {label}")
        for row, value in zip(joined, x, strict=True):
            others = random.permutation(np.flatnonzero(row))
            lines.append(" ".join(map(str, [0, len(others), *others, value])))
    (folder / "graphs.txt").write_text("\n".join(lines) + "\n")
    return folder / "graphs.txt"


def save_graph6(samples, labels, folder, random):
    codes = (nx.to_graph6_bytes(nx.from_numpy_array(j), header=False) for j, _ in samples)
    (folder / "data.g6").write_bytes(b"".join(codes))
    table(folder / "data_labels.txt", {"y": labels}, random)
    return folder / "data.g6"


def as_dicts(samples, labels, folder, random):
    return [
        {"x": x, "links": random.permutation(np.argwhere(joined)).T, "y": label}
        for (joined, x), label in zip(samples, labels, strict=True)
    ]


def save_nodes(samples, labels, folder, random):
    """One graph, in which each sample is a component."""
    ids = np.array([f"n{number}" for number in random.permutation(7 * len(samples))])
    x, edges = np.concatenate([x for _, x in samples]), ids[all_edges(samples, random)]
    # Each node has a flip of its own, or its neighbours' labels would tell it.
    flips = [
        np.random.default_rng(zlib.crc32(own.tobytes())).integers(2, size=7) for _, own in samples
    ]
    words = np.array(["no", "yes"])[np.repeat(labels, 7) ^ np.concatenate(flips)]
    table(folder / "nodes.csv", {"id": ids, "x": x, "y": words}, random)
    table(folder / "edges.csv", {"source": edges[:, 0], "target": edges[:, 1]}, random)
    return folder


def save_meshes(samples, labels, folder, random):
    names = [f"{index:04}.off" for index in range(len(samples))]
    for name, points in zip(names, samples, strict=True):
        faces = random.permutation(["3 0 1 2", "3 0 3 1", "3 0 2 3", "3 1 3 2"])
        lines = ["OFF", "4 4 0", *(" ".join(map(str, point)) for point in points), *faces]
        (folder / name).write_text("\n".join(lines) + "\n")
    rows = random.permutation([f"{name},{y}" for name, y in zip(names, labels, strict=True)])
    (folder / "labels.csv").write_text("\n".join(["file,y", *rows]) + "\n")
    return folder


def moved(points, random):
    turned = Rotation.random(random_state=random).apply(points) + 5 * random.normal(size=3)
    return turned[[0, *1 + random.permutation(4)]]


def save_xyz(samples, labels, folder, random):
    lines = []
    for points, label in zip(samples, labels, strict=True):
        columns = [
            ("species:S:1", ["C", "H", "H", "H", "H"]),
            ("pos:R:3", [" ".join(f"{value:.6f}" for value in point) for point in points]),
        ][:: random.choice([1, -1])]
        names, cells = zip(*columns, strict=True)
        keys = random.permutation([f"Properties={':'.join(names)}", f"y={label}"])
        lines += ["5", " ".join(keys), *map(" ".join, zip(*cells, strict=True))]
    (folder / "data.xyz").write_text("\n".join(lines) + "\n")
    return folder / "data.xyz"


def turned(image, random):
    return np.rot90(image, random.integers(4))


def normal(*shape):
    return lambda random: random.normal(size=shape).round(4)


def pooled(fields, within, over):
    stage = f"local({fields}within={within}, width=width)"
    return f"output y: category(2) = local(pool({stage}, over={over}), width=width)"


GRAPH = "domain nodes = set() domain links = edges(nodes) "
LABELLED = GRAPH + "input x: scalar on nodes " + pooled("x, ", "along(links)", "nodes")
FILES = ' data { x = "node_attributes" y = "graph_labels" }'
IMAGE = "domain g = grid(3, 3) symmetry rotate(g) input x: scalar on g "
IMAGE += pooled("x, ", "everywhere(g)", "g")

KINDS = {
    "table": Kind(
        "domain l = labels(6) symmetry shift(l) input x: scalar on l "
        + pooled("x, ", "everywhere(l)", "l")
        + ' data { x = ["a", "b", "c", "d", "e", "f"] }',
        normal(6),
        lambda row, random: np.roll(row, random.integers(6)),
        save_table,
    ),
    "sequences": Kind(
        'domain g = grid(dims=1) symmetry mirror(g) input x: category(["A", "C", "G", "T"]) on g '
        + pooled("x, ", "window(g, 5)", "g"),
        lambda random: "".join(random.choice(list("ACGT"), random.integers(11, 13))),
        lambda text, random: text[:: random.choice([1, -1])],
        save_sequences,
    ),
    "NPZ": Kind(IMAGE, normal(3, 3), turned, save_images),
    "shards": Kind(IMAGE, normal(3, 3), turned, save_shards),
    "TU": Kind(LABELLED + FILES, draw_graph, renumbered, save_tu),
    "adjacency lists": Kind(LABELLED + FILES, draw_graph, renumbered, save_lists),
    "Python": Kind(LABELLED, draw_graph, renumbered, as_dicts),
    "graph6": Kind(
        GRAPH + pooled("", "along(links)", "nodes"), draw_structure, renumbered, save_graph6
    ),
    "node table": Kind(
        GRAPH + "input x: scalar on nodes "
        "output y: category(2) on nodes = local(x, within=along(links), width=width)",
        draw_graph,
        lambda graph, random: graph,
        save_nodes,
        rows=7,
    ),
    "meshes": Kind(
        GRAPH
        + "input positions: scalar[3] on nodes "
        + pooled("positions, ", "along(links)", "nodes"),
        normal(4, 3),
        lambda points, random: random.permutation(points),
        save_meshes,
    ),
    "XYZ": Kind(
        "domain atoms = set() domain s = space(3) symmetry rotate(s) symmetry translate(s) "
        'input species: category(["H", "C"]) on atoms input positions: point(s) on atoms '
        + pooled("species, degree=0, ", "radius(positions, 5)", "atoms"),
        normal(5, 3),
        moved,
        save_xyz,
    ),
}


def with_copies(kind, originals, copies, random):
    """Shuffled samples, each one's original, and labels that are a coin flip for each original."""
    drawn, labels = (
        [kind.draw(random) for _ in range(originals)],
        random.integers(2, size=originals),
    )
    original_of = random.permutation(np.arange(originals).repeat(copies))
    samples = [
        kind.image(drawn[i], random) if random.random() < 0.7 else drawn[i] for i in original_of
    ]
    return samples, original_of, labels[original_of].tolist()
