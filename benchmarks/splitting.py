"""The splitter on two numbers of samples, and the ratio of the times."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import torch

from benchmarks.report import machine, milliseconds, positive, print_table
from benchmarks.timing import Step, interleaved_seconds
from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset

Arrays = dict[str, np.ndarray]
RANDOM = np.random.default_rng(0)


def twice(values: np.ndarray) -> np.ndarray:
    """A tenth of the rows become copies of others."""
    count = len(values) // 10
    values[-count:] = values[:count]
    return RANDOM.permutation(values)


def rows(count: int) -> Arrays:
    return {"x": twice(RANDOM.normal(size=(count, 8)).astype(np.float32))}


def boards(count: int) -> Arrays:
    return {"x": twice(RANDOM.integers(3, size=(count, 5, 5)))}


def clouds(count: int) -> Arrays:
    points = twice(RANDOM.normal(size=(count, 4, 3)).astype(np.float32))
    return {"x": points.reshape(-1, 3), "items_batch": np.arange(count).repeat(4)}


def graphs(count: int) -> Arrays:
    links = twice(RANDOM.integers(8, size=(count, 10, 2))) + 8 * np.arange(count)[:, None, None]
    return {"links": links.reshape(-1, 2).T, "items_batch": np.arange(count).repeat(8)}


CASES: dict[str, tuple[str, Callable[[int], Arrays]]] = {
    "rows of 8 numbers": ("input x: scalar[8]", rows),
    "5 x 5 boards under turns and mirrors": (
        "domain g = grid(5, 5)  symmetry rotate(g)  symmetry mirror(g)  input x: category(3) on g",
        boards,
    ),
    "4 points under rotations and translations": (
        "domain items = set()  domain s = space(3)  symmetry rotate(s)  symmetry translate(s)"
        "  input x: point(s) on items  locality near = radius(x, 2)",
        clouds,
    ),
    "graphs of 8 nodes": (
        "domain items = set()  domain links = edges(items)  locality near = along(links)",
        graphs,
    ),
}


def splitting(body: str, arrays: Arrays, count: int) -> Step:
    blueprint = analyse_text(f"model M {{ {body}  output y: category(2) }}")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), **arrays, y=RANDOM.integers(2, size=count))
        data = read_dataset(Path(folder, "data.npz"), blueprint)
    return lambda: split_data(replace(data))  # a copy, without what the last call cached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=positive, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--repeats", type=positive, default=3, help="timed splits of each size")
    args = parser.parse_args()
    device, table = torch.device("cpu"), []
    print(machine(device), flush=True)
    for name, (body, draw) in CASES.items():
        steps = {str(count): splitting(body, draw(count), count) for count in args.samples}
        steps[str(args.samples[0])]()
        small, large = map(median, interleaved_seconds(steps, args.repeats, device).values())
        table.append([name, milliseconds(small), milliseconds(large), f"{large / small:.1f}"])
    print_table(["Samples", *(f"{count:,}" for count in args.samples), "Time"], table)


if __name__ == "__main__":
    main()
