"""Which graphs a model with random weights tells apart, beside Weisfeiler-Lehman."""

import argparse
from collections import Counter
from pathlib import Path

import networkx as nx
import torch
from torch import Tensor, nn

from benchmarks.report import positive
from gdldsl.compiler import compile_text

SPEC = """
model Colours {{
  domain nodes = set()
  domain links = edges(nodes)
  stage colours = local(within=along(links), {options})
  output y: scalar[8] = local(pool(colours, over=nodes))
}}
"""
OPTIONS = {1: "depth=6", 2: "order=2, depth=4, width=32"}
TOLERANCE = 1e-12
NODES_AT_ONCE = 1_000


def read_graphs(path: Path) -> list[nx.Graph]:
    """graph6, or EXP's lists of neighbours, whose node labels are left out."""
    if path.suffix == ".g6":
        return nx.read_graph6(path)
    lines, graphs = iter(path.read_text().splitlines()), []
    for _ in range(int(next(lines))):
        rows = [next(lines).split() for _ in range(int(next(lines).split()[0]))]
        graphs.append(nx.Graph({node: list(map(int, row[2:])) for node, row in enumerate(rows)}))
    return graphs


def weisfeiler_lehman_classes(graphs: list[nx.Graph]) -> Tensor:
    hashes = []
    for graph in graphs:
        nx.set_node_attributes(graph, "", "colour")
        hashes.append(nx.weisfeiler_lehman_graph_hash(graph, None, "colour", len(graph)))
    numbers = {value: number for number, value in enumerate(hashes)}
    return torch.tensor([numbers[value] for value in hashes])


@torch.no_grad()
def outputs(model: nn.Module, graphs: list[nx.Graph]) -> Tensor:
    results, step = [], max(NODES_AT_ONCE // len(graphs[0]), 1)
    for some in (graphs[start : start + step] for start in range(0, len(graphs), step)):
        edges = torch.tensor(list(nx.disjoint_union_all(some).edges)).T
        batch = torch.tensor([i for i, graph in enumerate(some) for _ in graph])
        results.append(model(torch.cat([edges, edges.flip(0)], 1), nodes_batch=batch))
    return torch.cat(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", type=Path, help="a graph6 file, or EXP's GRAPHSAT.txt")
    parser.add_argument("--order", type=int, choices=OPTIONS, default=1)
    parser.add_argument("--draws", type=positive, default=5)
    arguments = parser.parse_args()
    graphs = read_graphs(arguments.graphs)
    classes = weisfeiler_lehman_classes(graphs)
    pairs = sum(n * (n - 1) // 2 for n in Counter(classes.tolist()).values())
    print(f"Weisfeiler-Lehman leaves {pairs} pairs of {len(graphs)} graphs.")

    build = compile_text(SPEC.format(options=OPTIONS[arguments.order])).model_class()
    for seed in range(arguments.draws):
        torch.manual_seed(seed)
        y = outputs(build().double(), graphs)
        left = shared = adjacent = repeats = 0
        nearest, furthest = torch.inf, 0.0
        for rows in torch.arange(len(y)).split(1000):
            distance = torch.cdist(y[rows], y, p=torch.inf) / y.abs().max()
            apart = torch.arange(len(y)) - rows[:, None]
            alike = (apart < 0) & (distance < TOLERANCE)
            left, repeats = left + int(alike.sum()), repeats + int(alike.any(1).sum())
            shared += int((alike & (classes[rows, None] == classes)).sum())
            adjacent += int((alike & (apart == -1))[rows % 2 == 1].sum())
            nearest = min(nearest, float(distance.where(distance >= TOLERANCE, torch.inf).min()))
            furthest = max(furthest, float((distance * alike).max()))
        print(
            f"Seed {seed}: {len(y) - repeats} classes. {left} pairs are left, of which {shared} are"
            f" Weisfeiler-Lehman's and {adjacent} are graphs 2k and 2k + 1. These differ by up to"
            f" {furthest:.0e}, and the others by {nearest:.0e} or more."
        )


if __name__ == "__main__":
    main()
