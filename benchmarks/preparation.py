"""The time to turn a raw edge list into each structure that a forward and backward pass use."""

from statistics import median

from benchmarks.pyg_models import csr_adjacency, sorted_edge_index, sorted_edge_list
from benchmarks.timing import Step, interleaved_seconds
from benchmarks.workloads import Batch
from gdldsl.kernels.cpu.sorting import arranged
from gdldsl.kernels.programs.rows import SOURCE, TARGET, edges_of
from gdldsl.runtime.graph.edges import Graph, GraphCache


def preparation_seconds(batch: Batch, repeats: int) -> dict[str, float]:
    edges, nodes = batch.edges, len(batch.x)

    def snapshot() -> Graph:
        return GraphCache("links")(edges, nodes, nodes)

    def sort_both_ways() -> None:
        rows = edges_of(snapshot())
        arranged(rows, TARGET)
        arranged(rows, SOURCE)

    def fill_edge_index() -> None:
        index = sorted_edge_index(edges, nodes)
        index.get_csc()
        index.get_csr()

    steps: dict[str, Step] = {"gdlc": sort_both_ways if edges.is_cpu else snapshot}
    steps["sorted edge list"] = lambda: sorted_edge_list(edges, nodes)
    steps["sorted EdgeIndex, with its transpose"] = fill_edge_index
    steps["CSR adjacency"] = lambda: csr_adjacency(edges, nodes)
    times = interleaved_seconds(steps, repeats, edges.device)
    return {name: median(found) for name, found in times.items()}
