"""Small specs and data that strain the division of a batch. As a script, it trains them all."""

import os
import sys
from pathlib import Path

import numpy as np
import torch

import gdldsl
from gdldsl.training.runs.session import Session

# Batches of 3 and 2 over two processes, and targets that are missing unevenly.
GRAPHS = """model Graphs {
  const dropout = 0
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar[2] on nodes
  stage h = local(x, within=along(links), depth=1, width=8, dropout=dropout)
  output side: category(2) on nodes = local(h, depth=1, width=8)
  output total: scalar = pool(h, over=nodes)
  train { epochs = 3  batch_size = 3  weight_decay = 0.01  learning_rate = 0.01 }
}"""

FORCES = """model Forces {
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  symmetry mirror(world)
  input kind: category(3) on atoms
  input x: point(world) on atoms
  stage near = local(kind, within=radius(x, 3.0), depth=1, width=4, degree=1)
  output energy: scalar = pool(local(near, depth=1, width=8), over=atoms)
  output force: vector(world) on atoms = -gradient(energy, x)
  train { epochs = 5  batch_size = 3 }
}"""

BLOCK = """model Block {
  input x: scalar
  output y: scalar = local(external("mine", x, width=4), depth=1, width=8)
  train { epochs = 3  batch_size = 2  weight_decay = 0.1 }
}"""


class Branches(torch.nn.Module):
    """Reaches a weight only if its rows call for it, and another never."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.usual, self.rare, self.unused = (torch.nn.Linear(1, 4) for _ in range(3))

    def forward(self, x):
        high = x > 1
        return self.usual(x) + (high * self.rare(x) if high.any() else 0)


def graphs(count, seed=0, nodes=(1, 7)):
    random, samples = np.random.default_rng(seed), []
    for size in random.integers(*nodes, count):
        x = random.normal(size=(size, 2)).astype(np.float32)
        side = np.where(random.random(size) < 0.3, -1, x[:, 0] > 0)
        total = x.sum() if random.random() < 0.7 or count == 1 else np.float32("nan")
        links = random.integers(size, size=(2, random.integers(2 * size)))
        samples.append({"x": x, "links": links, "side": side, "total": total})
    return samples


def molecules(count):
    random, samples = np.random.default_rng(0), []
    for size in random.integers(2, 5, count):
        x = random.normal(size=(size, 3))
        offsets = x - x.mean(0)
        energy, force = np.square(offsets).sum(), -2 * offsets
        samples.append({"kind": random.integers(2, size=size), "x": x, "energy": energy})
        samples[-1]["force"] = force
    return samples


def cases():
    one_output = GRAPHS.replace("output total: scalar = pool(h, over=nodes)", "")
    one_graph = {"spec": one_output, "data": graphs(1, nodes=(40, 41))}
    numbers = [(x, x * x) for x in np.linspace(-2, 2, 24)]
    return {
        "uneven": {"spec": GRAPHS, "data": graphs(24), "folds": 2},
        "own losses": {
            "spec": GRAPHS,
            "data": [each | {"w": 1 + n % 3} for n, each in enumerate(graphs(12))],
            "settings": {"weight_by": "w", "side_balance": True, "ensemble": 2, "epochs": 1},
            "losses": {"total": lambda found, wanted: (found - wanted).abs()},
            "transform": lambda batch: (
                batch | {"side": batch["side"].where(batch["x"][:, 0] > -1, -1)}
            ),
        },
        "empty shares": {"spec": GRAPHS, "data": graphs(12), "settings": {"batch_size": 1}},
        "one graph": one_graph | {"settings": {"batch_size": 40}},
        "drawn neighbours": one_graph | {"settings": {"batch_size": 9, "fanout": 1, "epochs": 1}},
        "unused weights": {"spec": BLOCK, "data": numbers, "blocks": {"mine": Branches()}},
        "forces": {"spec": FORCES, "data": molecules(20), "settings": {"optimizer": "adam"}},
        "forces by soap": {"spec": FORCES, "data": molecules(20)},
    }


def train_all(folder):
    for name, case in cases().items():
        gdldsl.train(**case, out=folder / name, device="cpu", precision=64)


if __name__ == "__main__":
    Session._draw = lambda _: None
    train_all(Path(sys.argv[1]))
    try:
        gdldsl.train(GRAPHS, graphs(12, seed=int(os.environ["RANK"])), Path(sys.argv[1], "other"))
    except gdldsl.GdlError as failure:
        assert "the first has other data" in str(failure)
        print("both were refused")
