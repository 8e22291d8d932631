"""A training step of generated graph networks, beside the same functions in PyTorch Geometric."""

import argparse
import functools
import warnings
from collections.abc import Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

import torch
import torch_geometric

from benchmarks.contenders import Contender, assert_agreement, generated, peers
from benchmarks.preparation import preparation_seconds
from benchmarks.pyg_models import LAYERS
from benchmarks.report import (
    Figure,
    machine,
    milliseconds,
    parser_for,
    positive,
    print_table,
    publish,
)
from benchmarks.timing import interleaved_seconds, peak_bytes, seconds
from benchmarks.workloads import WIDTH, Batch, random_batch

OURS = "gdlc"


class Result(NamedTuple):
    seconds: list[float]
    peak_bytes: int


def race(contenders: dict[str, Contender], repeats: int, device: torch.device) -> dict[str, Result]:
    """One step each for memory, then timed ones. A slow peer far behind keeps its one step."""
    peaks: dict[str, int] = {}

    def weigh(name: str) -> None:
        peaks[name] = peak_bytes(contenders[name].step, device)

    heat = {name: seconds(functools.partial(weigh, name), device) for name in contenders}
    cutoff = max(3.0, 1.5 * min(time for name, time in heat.items() if name != OURS))
    steps = {name: c.step for name, c in contenders.items() if name == OURS or heat[name] < cutoff}
    times = interleaved_seconds(steps, repeats, device)
    return {name: Result(times.get(name, [heat[name]]), peaks[name]) for name in contenders}


def compare(
    title: str, message: str, batches: Sequence[Batch], repeats: int, with_compiler: bool
) -> Figure:
    """Prints every contender's figures, and returns a row of the summary."""
    print(f"{title}, {message} messages", flush=True)
    ours = generated(message, batches)
    rivals = peers(message, with_compiler, ours.model, batches)
    # These passes also prepare, compile and warm up. The last batch is not the next one trained on.
    expected = ours.output_and_gradients(batches[-1])
    error = max(assert_agreement(*rival, batches[-1], *expected) for rival in rivals.items())
    print(f"Outputs and gradients agree to {error:.0e}.", flush=True)

    results = race({OURS: ours} | rivals, repeats, batches[0].x.device)
    own = results[OURS]
    rows = [
        [
            name,
            milliseconds(median(times)),
            f"{milliseconds(min(times))} to {milliseconds(max(times))}",
            str(len(times)),
            f"{peak / 1e6:,.0f} MB",
        ]
        for name, (times, peak) in results.items()
    ]
    print_table(["Model", "Median step", "Range", "Steps", "Peak memory"], rows)
    fastest = min(rivals, key=lambda name: median(results[name].seconds))
    times = median(own.seconds), median(results[fastest].seconds)
    memory = own.peak_bytes / results["edge list"].peak_bytes
    return Figure(f"{title}: {message}", *times, f"PyG, {fastest}", memory)


def arguments() -> argparse.Namespace:
    parser = parser_for(__doc__)
    workloads = ["large", "small"]
    parser.add_argument("--messages", nargs="+", choices=LAYERS, default=list(LAYERS))
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=workloads)
    parser.add_argument("--nodes", type=positive, default=100_000, help="of the large graph")
    parser.add_argument("--edges", type=positive, default=1_000_000, help="of the large graph")
    parser.add_argument("--graphs", type=positive, default=128, help="in a small batch")
    parser.add_argument("--small-nodes", type=positive, default=25, help="of each small graph")
    parser.add_argument("--small-edges", type=positive, default=100, help="of each small graph")
    parser.add_argument("--width", type=positive, default=WIDTH, help="a multiple of 4")
    parser.add_argument("--hubs", action="store_true", help="in-degrees by Zipf's law")
    parser.add_argument("--edge-features", type=positive, default=0, help="not for chebyshev")
    parser.add_argument("--repeats", type=positive, default=5, help="steps; 6 times more if small")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    parser.add_argument("--no-compile", action="store_true", help="leave out the compiled peers")
    args = parser.parse_args()
    for nodes, edges in ((args.nodes, args.edges), (args.small_nodes, args.small_edges)):
        if edges > nodes * nodes // 2:
            parser.error(f"{edges} edges are too many for a sparse graph of {nodes} nodes")
    if args.width % 4 and "attention" in args.messages:
        parser.error("attention has four heads, so --width must be a multiple of 4")
    if args.edge_features:
        args.messages = [message for message in args.messages if message != "chebyshev"]
    if not args.messages:
        parser.error("a Chebyshev filter takes no --edge-features")
    return args


def main() -> None:
    args = arguments()
    warnings.filterwarnings("ignore", "Sparse .*(beta state|implicitly disabled)")
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    print(f"{machine(args.device)}, PyTorch Geometric {torch_geometric.__version__}\n")
    summary = []
    for workload in args.workloads:
        if workload == "large":
            title, repeats = f"{args.edges:,} edges", args.repeats
            sizes, count = (1, args.nodes, args.edges), 1
        else:
            title, repeats = f"{args.graphs} small graphs", 6 * args.repeats
            sizes, count = (args.graphs, args.small_nodes, args.small_edges), 8
        found = []
        for message in args.messages:
            kind = message != "chebyshev", args.width, args.hubs, args.edge_features
            batches = [random_batch(*sizes, args.device, *kind) for _ in range(count)]
            found.append(compare(title, message, batches, repeats, not args.no_compile))
        if workload == "small":
            own = geometric_mean(each.seconds for each in found)
            best = geometric_mean(each.peer_seconds for each in found)
            found.append(Figure(f"{title}: geometric mean", own, best, "PyG"))
        summary += found
        counted = "not part" if workload == "large" else "part"
        print(f"{title}: preparing the graph, which is {counted} of the steps above")
        prepared = preparation_seconds(batches[0], repeats).items()
        print_table(["Structure", "Median"], [[name, milliseconds(t)] for name, t in prepared])
    publish(summary, args.figures)


if __name__ == "__main__":
    main()
