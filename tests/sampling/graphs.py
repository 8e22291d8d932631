"""Small graphs with hubs, loops, repeated edges and lone nodes, for any spec."""

import numpy as np
import torch

from gdldsl.compiler import compile_text
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.training.feed import Feed
from gdldsl.training.sampling.feeds import LayerwiseFeed, NeighbourFeed
from tests.support import CPU


def compiled(body, fanout='"all"'):
    options = f"train {{ fanout = {fanout} }}" if fanout else ""
    return compile_text(f"model M {{\n{body}\n{options}\n}}")


def data_for(blueprint, nodes=30, edges=70):
    random, parents, arrays = np.random.default_rng(0), {}, {}
    counts = {None: 1}
    for number, (name, each) in enumerate(blueprint.sets.items()):
        counts[name] = nodes - 7 * number
        parents[name] = random.integers(counts[each.within], size=counts[name])
    both_ways = {s.edges for s in blueprint.spectra}
    both_ways |= {name for name, each in blueprint.edges.items() if each.undirected}
    for name, each in blueprint.edges.items():
        ends = np.stack([(counts[end] - 1) * random.random(edges) ** 2 for end in each.ends])
        ends = ends.astype(np.int64)
        arrays[name] = np.hstack([ends, ends[::-1]]) if name in both_ways else ends
        counts[name] = arrays[name].shape[1]
    data = Dataset("data", blueprint, 1, arrays, parents)
    for field in (*data.inputs, *data.outputs):
        shape = (edges if field.rows in blueprint.edges else counts[field.rows], *field.shape)
        values = random.random(shape).astype(np.float32) + 0.5
        if field.classes:
            values = random.integers(len(field.classes), size=shape)
        arrays[field.name] = np.concatenate([values] * (counts[field.rows] // len(values)))
    return data


class Case:
    """A model in float64, and every fifth row of each output as its targets."""

    def __init__(self, body, fanout='"all"', **sizes):
        made = compiled(body, fanout)
        torch.manual_seed(0)
        self.model, self.data = made.model_class()().double(), data_for(made.blueprint, **sizes)
        chosen = {name: np.arange(len(rows)) % 5 == 0 for name, rows in self.data.labelled.items()}
        self.subset = Subset(self.data, chosen)
        self.drawing, self.layerwise = (
            kind(self.subset, CPU, torch.float64) for kind in (NeighbourFeed, LayerwiseFeed)
        )

    def on_whole_graph(self, rows):
        (batch,) = Feed(self.data, CPU, torch.float64).in_order()
        return {name: y[rows[name]] for name, y in batch.results(self.model).items()}

    def step(self, chance=0):
        self.drawing.chance = chance
        return self.drawing.batch(self.drawing.samples[::-1])
