"""Whether `gdlc relevance` puts a planted motif first, beside GNNExplainer and plain gradients."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import MessagePassing

import gdldsl
from benchmarks.report import positive, print_table

COLOURS = 5
SPEC = """model Motifs {
  const classes = 2
  domain nodes = set()
  domain links = edges(nodes, undirected=true)
  input colour: category(5) on nodes
  stage states = local(colour, within=along(links), depth=3, width=32)
  stage graph = pool(states, over=nodes)
  output kind: category(classes) = local(graph, width=32)
}"""
SHAPES = {"house": nx.house_graph(), "cycle": nx.cycle_graph(5), "none": nx.path_graph(5)}
# Each task's classes. A graph of the class "none" has no motif to find.
TASKS = {
    "colours": ("none", "chain"),
    "BA-2motifs": ("house", "cycle"),
    "BA-2motifs, or none": ("house", "cycle", "none"),
}
EXPLAINERS = ((100, 0.01), (200, 0.01), (100, 0.1))  # epochs and rate; the first is the default


def has_chain(graph: nx.Graph, colours: np.ndarray) -> list[int]:
    """The nodes of colour 1 that have neighbours of the colours 0 and 2."""
    return [n for n in graph if colours[n] == 1 and {0, 2} <= set(colours[list(graph[n])])]


def coloured(kind: str, random: np.random.Generator) -> tuple[nx.Graph, np.ndarray, list[int]]:
    """A tree of random colours with one chain 0-1-2, or none. Those colours occur elsewhere too."""
    while True:
        graph = nx.barabasi_albert_graph(25, 1, seed=int(random.integers(2**31)))
        colours = random.integers(COLOURS, size=25)
        middle = random.choice([n for n in graph if graph.degree[n] > 1])
        ends = random.choice(list(graph[middle]), 2, replace=False)
        motif = [ends[0], middle, ends[1]] if kind == "chain" else []
        colours[motif] = np.arange(len(motif))
        is_clear = not motif or np.isin(colours[list(graph[middle])], (0, 2)).sum() == 2
        if is_clear and has_chain(graph, colours) == motif[1:2]:
            return graph, colours, motif


def shaped(kind: str, random: np.random.Generator) -> tuple[nx.Graph, np.ndarray, list[int]]:
    """A Barabasi-Albert tree of 20 nodes, and 5 more that one edge joins to it. All look alike."""
    base = nx.barabasi_albert_graph(20, 1, seed=int(random.integers(2**31)))
    graph = nx.disjoint_union(base, SHAPES[kind])
    graph.add_edge(int(random.integers(20)), 20)
    return graph, np.zeros(25, np.int64), [] if kind == "none" else list(range(20, 25))


def drawn(task: str, kind: str, random: np.random.Generator) -> Data:
    """`motif` marks the nodes of a motif of colours, and else the edges. Nodes are shuffled."""
    graph, colours, motif = (coloured if task == "colours" else shaped)(kind, random)
    order, pairs = random.permutation(len(graph)), np.array(graph.edges).T
    pairs = np.hstack([pairs, pairs[::-1]])
    marks = np.isin(order, motif) if task == "colours" else np.isin(pairs, motif).all(0)
    arrays = {"x": colours[order], "edge_index": order.argsort()[pairs], "motif": marks}
    label = torch.tensor([TASKS[task].index(kind)])
    return Data(y=label, **{name: torch.from_numpy(x) for name, x in arrays.items()})


class Layer(MessagePassing):
    """A generated layer as PyTorch Geometric's, so that a mask on edges can weigh its messages."""

    def __init__(self, generated: nn.Module) -> None:
        super().__init__(aggr="sum")
        self.generated = generated

    def forward(self, state: Tensor, edge_index: Tensor) -> Tensor:
        sent = self.generated.source(state), self.generated.target(state)
        return self.generated.update(state, self.propagate(edge_index, x=sent))

    def message(self, x_i: Tensor, x_j: Tensor) -> Tensor:
        return F.silu(x_i + x_j)


class Peer(nn.Module):
    """The trained model, for one graph whose colours are one-hot vectors."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.table, self.head = model.states.embed_colour.weight, model.kind
        self.layers = nn.ModuleList(map(Layer, model.states.layers))

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        state = x @ self.table
        for layer in self.layers:
            state = layer(state, edge_index)
        return self.head(state.sum(0, keepdim=True))


def by_gradient(peer: Peer, x: Tensor, edges: Tensor, on_nodes: bool, form: str) -> Tensor:
    """Of the predicted class's lead, by the one-hot colours or by weights of 1 on the edges."""
    x, weights = x.clone().requires_grad_(), nn.Parameter(torch.ones(edges.shape[1]))
    set_masks(peer, weights, edges, apply_sigmoid=False)
    first, second = peer(x, edges)[0].topk(2).values
    by_colour, by_edge = torch.autograd.grad(first - second, [x, weights])
    clear_masks(peer)
    if form == "size":
        return by_colour.norm(dim=1) if on_nodes else both_ways(by_edge).abs()
    return (by_colour * x.detach()).sum(1) if on_nodes else by_edge


def by_explainer(peer: Peer, x: Tensor, edges: Tensor, on_nodes: bool, form: tuple) -> Tensor:
    explanation = Explainer(
        peer,
        GNNExplainer(*form),
        explanation_type="model",
        model_config={
            "mode": "multiclass_classification",
            "task_level": "graph",
            "return_type": "raw",
        },
        **{"node_mask_type" if on_nodes else "edge_mask_type": "object"},
    )(x, edges)
    return explanation.node_mask[:, 0] if on_nodes else explanation.edge_mask


def both_ways(scores: Tensor) -> Tensor:
    """The second half of the edges are the reverses of the first."""
    return scores.view(2, -1).mean(0).repeat(2)


def judged(scores: list[Tensor], graphs: list[Data], on_nodes: bool) -> tuple[float, float]:
    """How often the first unit is the motif's, and the motif's share of as many as it has.

    A tie counts against the method.
    """
    firsts, shares = [], []
    for own, graph in zip(scores, graphs, strict=True):
        marks = graph.motif.numpy()
        ranked = marks[np.lexsort([marks, -(own if on_nodes else both_ways(own)).numpy()])]
        firsts.append(ranked[0])
        shares.append(ranked[: marks.sum()].mean())
    return float(np.mean(firsts)), float(np.mean(shares))


def trained(task: str, seed: int, folder: Path) -> gdldsl.Run:
    random, kinds = np.random.default_rng([seed, 0]), TASKS[task]
    graphs = [drawn(task, kinds[i % len(kinds)], random) for i in range(1200)]
    settings = {"classes": len(kinds), "batch_size": 32}
    return gdldsl.train(SPEC, graphs, folder, epochs=15, seed=seed, settings=settings, device="cpu")


@torch.no_grad()
def needs_motif(run: gdldsl.Run, graph: Data, on_nodes: bool) -> bool:
    """Whether the class changes once the motif has another colour, or has lost its edges."""
    x, edges = graph.x, graph.edge_index
    other = (
        (x.masked_fill(graph.motif, COLOURS - 1), edges)
        if on_nodes
        else (x, edges[:, ~graph.motif])
    )
    return bool(run.model(x, edges).argmax() != run.model(*other).argmax())


def compared(task: str, kind: str, run: gdldsl.Run, seed: int, count: int) -> list[str]:
    """On new graphs, whether or not the model gets them right. A peer has its best variant."""
    random, on_nodes = np.random.default_rng([seed, 1]), task == "colours"
    graphs = [drawn(task, kind, random) for _ in range(count)]
    peer, hot = Peer(run.model).eval(), [F.one_hot(g.x, COLOURS).float() for g in graphs]
    torch.testing.assert_close(
        peer(hot[0], graphs[0].edge_index),
        run.model(graphs[0].x, graphs[0].edge_index),
        atol=1e-4,
        rtol=1e-4,
    )

    def ours() -> list[Tensor]:
        found = run.relevance(graphs, seed=seed)["colour" if on_nodes else "links"]
        return list(found.split([len(graph.motif) for graph in graphs]))

    def theirs(method: Callable[..., Tensor], form: object) -> list[Tensor]:
        torch.manual_seed(seed)
        return [
            method(peer, x, g.edge_index, on_nodes, form) for x, g in zip(hot, graphs, strict=True)
        ]

    methods = (
        [ours],
        [partial(theirs, by_explainer, form) for form in EXPLAINERS],
        [partial(theirs, by_gradient, form) for form in ("size", "signed")],
    )
    scores = (np.max([judged(each(), graphs, on_nodes) for each in own], 0) for own in methods)
    needed = np.mean([needs_motif(run, graph, on_nodes) for graph in graphs])
    cells = [f"{x:.0%}" for x in (run.metrics["test"]["kind"]["accuracy"], needed)]
    return [task, kind, *cells, *(f"{first:.0%}, {share:.0%}" for first, share in scores)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--graphs", type=positive, default=30, help="to explain, for each motif")
    args, rows = parser.parse_args(), []
    for task, kinds in TASKS.items():
        with tempfile.TemporaryDirectory() as folder:
            run = trained(task, args.seed, Path(folder, "run"))
            rows += [compared(task, k, run, args.seed, args.graphs) for k in kinds if k != "none"]
    print("How often the motif comes first, and its share of as many units as it has")
    methods = ["gdlc relevance", "GNNExplainer", "Gradients"]
    print_table(["Task", "Motif", "Accuracy", "The class needs it", *methods], rows)


if __name__ == "__main__":
    main()
