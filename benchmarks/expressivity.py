"""Which graphs message passing with random weights tells apart, beside Weisfeiler-Lehman."""

import argparse
from collections import Counter
from pathlib import Path

import networkx as nx
import torch
from torch import Tensor

from gdldsl.compiler import compile_text

SPEC = """
model Colours {
  domain nodes = set()
  domain links = edges(nodes)
  output y: scalar[8] = local(pool(local(within=along(links), depth=6), over=nodes))
}
"""
TOLERANCE = 1e-10


def weisfeiler_lehman_classes(graphs: list[nx.Graph]) -> Tensor:
    hashes = []
    for graph in graphs:
        nx.set_node_attributes(graph, "", "colour")
        hashes.append(nx.weisfeiler_lehman_graph_hash(graph, None, "colour", len(graph)))
    numbers = {value: number for number, value in enumerate(hashes)}
    return torch.tensor([numbers[value] for value in hashes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", type=Path, help="a graph6 file, such as graph8c.g6")
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_args()
    graphs = nx.read_graph6(arguments.graphs)
    classes = weisfeiler_lehman_classes(graphs)
    pairs = sum(n * (n - 1) // 2 for n in Counter(classes.tolist()).values())
    print(f"Weisfeiler-Lehman leaves {pairs} pairs of {len(graphs)} graphs.")

    edges = torch.tensor(list(nx.disjoint_union_all(graphs).edges)).T
    edges = torch.cat([edges, edges.flip(0)], 1)
    batch = torch.tensor([i for i, graph in enumerate(graphs) for _ in graph])
    for seed in range(arguments.draws):
        torch.manual_seed(seed)
        with torch.no_grad():
            y = compile_text(SPEC).model_class()().double()(edges, nodes_batch=batch)
        left = shared = 0
        nearest = torch.inf
        for rows in torch.arange(len(y)).split(1000):
            distance = torch.cdist(y[rows], y, p=torch.inf) / y.abs().max()
            later, same = rows[:, None] < torch.arange(len(y)), classes[rows, None] == classes
            left += int((later & (distance < TOLERANCE)).sum())
            shared += int((later & same & (distance < TOLERANCE)).sum())
            nearest = min(nearest, float(distance[~same].min()))
        print(
            f"Seed {seed}: the model leaves {left}, and {shared} of them are those. "
            f"The nearest other pair differs by {nearest:.0e}."
        )


if __name__ == "__main__":
    main()
