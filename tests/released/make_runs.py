"""Stores a release's run for each kind of data. `make.py` says how to run it.

An archive holds `run/`, the training data `old*`, other data `new*`, and the predictions for that.
Each case is a function that writes its data under a name, and returns the path.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from support import data_of, stored_blocks
from typer.testing import CliRunner

import gdldsl
from gdldsl.cli.app import app

CASES = {}

GRAPHS = """domain nodes = set()
  domain links = edges(nodes)"""
ATOMS = """domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  symmetry mirror(world)"""
SPECIES = """input species: category(["H", "C", "O"]) on atoms
  input positions: point(world) on atoms"""
SETS = """domain items = set()
  input x: scalar[2] on items"""
POOLED = f"""{SETS}
  output y: scalar = local(pool(local(x, width=4), over=items), width=4)"""


def case(name, body, blocks=None, **options):
    def register(write):
        CASES[name] = f"model Stored {{\n  {body}\n}}\n", write, blocks, options
        return write

    return register


def lines(path, rows, between=" "):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(between.join(map(str, row)) + "\n" for row in rows))
    return path


def numbers(random, *shape):
    return random.normal(size=shape).round(3)


def graphs(random, count=20):
    return [
        nx.connected_watts_strogatz_graph(int(size), 4, 0.5, seed=int(random.integers(1e6)))
        for size in random.integers(6, 10, count)
    ]


@case("npz", POOLED)
@case("folds", POOLED, folds=3)
@case("precision_64", POOLED, precision=64)
@case(
    "external",
    f"""{SETS}
  output y: scalar = local(pool(external("embed", x, width=3), over=items), width=4)""",
    blocks={"embed": [2, 3]},
)
def sets(random, path):
    batch = np.repeat(np.arange(24), random.integers(2, 5, 24))
    x = numbers(random, len(batch), 2) * [5, 0.1] + [40, 0]
    np.savez(path, x=x, items_batch=batch, y=np.bincount(batch, x[:, 0] * x[:, 1]) + 100)
    return path.with_suffix(".npz")


@case("shards", POOLED)
def shards(random, path):
    path.mkdir()
    for index in range(3):
        sets(random, path / str(index))
    return path


@case(
    "masked",
    """domain board = grid(3, 3)
  symmetry rotate(board)
  input height: scalar on board
  input legal: scalar on board
  output move: category(board, mask=legal) = local(height, within=window(board, 3), width=8)""",
)
def boards(random, path):
    height = numbers(random, 24, 3, 3)
    legal = random.random((24, 3, 3)) < 0.6
    legal[:, 1, 1] = True
    move = np.where(legal, height, -9).reshape(24, 9).argmax(1)
    np.savez(path, height=height, legal=legal.astype(float), move=move)
    return path.with_suffix(".npz")


@case(
    "table",
    """domain legs = labels(["left", "right"])
  symmetry permute(legs)
  input load: scalar on legs
  input person: scalar[2]
  input ground: category(["sand", "rock"])
  stage state = local(load, person, ground, within=everywhere(legs), width=4)
  output strain: scalar on legs = state
  output falls: category(["no", "yes"]) = pool(state, over=legs)
  data {
    load = ["left", "right"]
    person = ["age", "time"]
    strain = ["a", "b"]
  }""",
)
def table(random, path):
    rows = [["left", "right", "age", "time", "ground", "a", "b", "falls"]]
    for left, right, age, time in numbers(random, 30, 4):
        person = [round(40 + 10 * age), round(9000 + 60 * time), random.choice(["sand", "rock"])]
        rows.append([left + 3, right, *person, 2 * left, 2 * right, "yes" if age > 0 else "no"])
    return lines(path.with_suffix(".csv"), rows, ",")


@case(
    "sequences",
    """domain positions = grid(dims=1)
  symmetry shift(positions)
  input base: category(["A", "C", "G", "T"]) on positions
  output state: category(["H", "E"]) on positions =
    local(base, within=window(positions, 3), width=4)""",
)
def sequences(random, path):
    texts = ["".join(random.choice(list("ACGT"), size)) for size in random.integers(7, 10, 20)]
    rows = [[text, text.translate(str.maketrans("ACGT", "HHEE"))] for text in texts]
    return lines(path.with_suffix(".csv"), [["base", "state"], *rows], ",")


@case(
    "tu",
    f"""{GRAPHS}
  input element: category(3) on nodes
  input bond: category(2) on links
  output active: category([-1, 1]) =
    pool(local(element, bond, within=along(links), width=4), over=nodes)
  data {{
    element = "node_labels"
    bond = "edge_labels"
    active = "graph_labels"
  }}""",
)
def tu(random, path):
    parts = graphs(random)
    edges = np.array(nx.disjoint_union_all(parts).to_directed().edges) + 1
    owners = np.repeat(np.arange(len(parts)), list(map(len, parts))) + 1
    lines(path / "G_A.txt", edges, ", ")
    lines(path / "G_edge_labels.txt", edges.sum(1, keepdims=True) % 2)
    lines(path / "G_graph_indicator.txt", owners[:, None])
    lines(path / "G_node_labels.txt", random.integers(3, size=(len(owners), 1)))
    lines(path / "G_graph_labels.txt", [[(-1) ** index] for index in range(len(parts))])
    return path


NODES = f"""{GRAPHS}
  input words: scalar[2] on nodes
  input country: category(3) on nodes
  output topic: category(2) on nodes = local(words, country, within=%s(links), width=4)"""


@case("node_folder", NODES % "spectrum")
def node_folder(random, path, heading=()):
    """No header, so the fields take the columns in order. Classes are words."""
    rows = [
        [f"n{i}", a, b, ["US", "DE", "FR"][i % 3], "theory" if a > 0 else "practice"]
        for i, (a, b) in enumerate(numbers(random, 30, 2))
    ]
    lines(path / "papers.content", rows, "\t")
    graph = nx.gnm_random_graph(30, 50, seed=int(random.integers(1e6)))
    lines(path / "papers.edges", [*heading, *([f"n{a}", f"n{b}"] for a, b in graph.edges)])
    return path


@case("node_folder_with_added_reverses", NODES % "along")
def one_way(random, path):
    """The release added the reverses in spite of the heading, and its model was trained so."""
    return node_folder(random, path, [["# Directed graph"]])


@case(
    "graph6",
    f"""{GRAPHS}
  output family: category(2) = pool(local(within=along(links), order=2, width=4), over=nodes)""",
)
def graph6(random, path):
    parts = graphs(random)
    lines(path / "g.g6", [[nx.to_graph6_bytes(g, header=False).decode().strip()] for g in parts])
    lines(path / "g_labels.txt", [[index % 2] for index in range(len(parts))])
    return path


@case(
    "adjacency_lists",
    f"""{GRAPHS}
  input tag: category(3) on nodes
  output kind: category(2) = pool(local(tag, within=along(links), width=4), over=nodes)""",
)
def adjacency_lists(random, path):
    parts = graphs(random)
    rows = [[len(parts)]]
    for index, graph in enumerate(parts):
        rows.append([len(graph), index % 2])
        rows += [[random.integers(3), len(graph[node]), *graph[node]] for node in range(len(graph))]
    return lines(path.with_suffix(".txt"), rows)


@case(
    "meshes",
    f"""{GRAPHS}
  input positions: scalar[3] on nodes
  input area: scalar on nodes
  input conductance: scalar on links
  locality diffusion = spectrum(links, weights=conductance, mass=area, filter="rational")
  output heat: scalar on nodes = local(positions, within=diffusion, width=4)""",
)
def meshes(random, path):
    corners = np.concatenate([np.eye(3), -np.eye(3)])
    faces = [[3, a, b, c] for a in (0, 3) for b in (1, 4) for c in (2, 5)]
    for index in range(8):
        points = (3 * corners + 0.4 * numbers(random, 6, 3)).round(3)
        lines(path / f"m{index}.off", [["OFF"], [6, 8, 0], *points, *faces])
        lines(path / f"m{index}.csv", [["heat"], *points[:, :1]])
    return path


def frames(random, path, periodic=False, tagged=False):
    rows = []
    for size in random.integers(3, 6, 16):
        kinds, tags = random.integers(3, size=size), random.integers(2, size=size)
        energy = np.array([-13.6, -1029.0, -2041.0])[kinds].sum() + random.normal()
        keys = ["Properties=species:S:1:pos:R:3:forces:R:3" + (":tags:I:1" if tagged else "")]
        keys.append(f"energy={energy:.4f}")
        if periodic:
            stress = " ".join(map(str, (0.02 * numbers(random, 6)).round(5)))
            keys += ['Lattice="4 0 0 0.5 4 0 0 0 5"', 'pbc="T T T"', f'stress="{stress}"']
        rows += [[size], keys]
        for kind, tag in zip(kinds, tags, strict=True):
            rows.append(["HCO"[kind], *numbers(random, 6), *([tag] if tagged else [])])
    return lines(path.with_suffix(".xyz"), rows)


@case(
    "xyz_with_stress",
    f"""{ATOMS}
  {SPECIES}
  input cell: vector(world)[3]
  locality near = radius(positions, 2.5, cell=cell)
  output energy: scalar = pool(local(species, within=near, depth=1, width=4, degree=1), over=atoms)
  output forces: vector(world) on atoms = -gradient(energy, positions)
  output stress: tensor(world, 2, symmetric=true) = stress(energy, positions, cell)""",
)
def crystals(random, path):
    return frames(random, path, periodic=True)


@case(
    "xyz_with_tags_first",
    f"""{ATOMS}
  input tags: category(2) on atoms
  {SPECIES}
  stage state = local(tags, species, within=radius(positions, 3), depth=1, width=4, degree=1)
  output energy: scalar = pool(state, over=atoms)
  output forces: vector(world) on atoms = -gradient(energy, positions)""",
)
def tagged(random, path):
    return frames(random, path, tagged=True)


# Later compilers refuse these three specs, but their runs stay open.
@case(
    "unread_points",
    f"""{ATOMS}
  {SPECIES}
  output energy: scalar = pool(local(species, positions, width=4), over=atoms)""",
)
@case(
    "unread_points_of_a_block",
    f"""{ATOMS}
  {SPECIES}
  output energy: scalar = pool(external("zbl", species, positions, width=1), over=atoms)""",
    blocks={"zbl": [3, 1]},
)
def molecules(random, path):
    return frames(random, path)


@case(
    "constant_output",
    """domain l = labels(7)
  symmetry cycle(l, [0, 1]) & negate(y)
  symmetry shift(l)
  input x: scalar on l
  output y: scalar = local(pool(local(x, within=everywhere(l), depth=1, width=4), over=l))""",
)
def rings(random, path):
    np.savez(path, x=numbers(random, 20, 7), y=numbers(random, 20))
    return path.with_suffix(".npz")


@case(
    "python_data_set",
    f"""{GRAPHS}
  input charge: scalar on nodes
  output pull: scalar = pool(local(charge, within=along(links), width=4), over=nodes)""",
)
def items(random, path):
    samples = []
    for graph in graphs(random):
        x, edges = numbers(random, len(graph)), np.array(graph.edges).T
        samples.append({"x": x.tolist(), "edge_index": edges.tolist(), "y": x[edges[0]].sum()})
    path.with_suffix(".json").write_text(json.dumps(samples))
    return path.with_suffix(".json")


def make_runs(folder):
    folder.mkdir(parents=True)
    for name, details in CASES.items():
        with tempfile.TemporaryDirectory() as place, contextlib.chdir(place):
            make_run(*details)
            shutil.make_archive(str(folder / name), "xztar", owner="root", group="root")


def make_run(text, write, sizes, options):
    random = np.random.default_rng(0)
    old, new = write(random, Path("old")), write(random, Path("new"))
    if sizes:
        Path("blocks.json").write_text(json.dumps(sizes))
    blocks = stored_blocks(Path())
    run = gdldsl.train(text, data_of(old), "run", epochs=8, device="cpu", blocks=blocks, **options)
    shutil.rmtree("run/tensorboard")
    Path("run/curves.png").unlink()
    if sizes or new.suffix == ".json":
        np.savez("returned.npz", **run.predict(data_of(new)))
        return
    command = ["predict", "run", "--data", str(new), "-o"]
    CliRunner().invoke(app, [*command, "predictions.npz"], catch_exceptions=False)
    CliRunner().invoke(app, [*command, "predictions.csv"])  # refused for outputs on unlike rows
