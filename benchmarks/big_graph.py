"""Training with a `fanout` on a random graph: the peak memory, and the share of sampling in a step.

One process reads the file, splits it, trains for an epoch, validates, tests, and then predicts
all nodes. Times are CPU time on one thread.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import gdldsl
from benchmarks.checkout import RSS_BYTES
from gdldsl.training.loop import Trainer
from gdldsl.training.sampling.feeds import NeighbourFeed

SPEC = """
model Big {
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar[32] on nodes
  output y: category(2) on nodes = local(x, within=along(links), depth=2, width=64)
  train { fanout = [15, 10]  batch_size = 1024  epochs = 1 }
}
"""


def write_graph(path, nodes, edges, labelled):
    """Degrees have a heavy tail. A node's class is the sign of a sum over its neighbours."""
    random = np.random.default_rng(0)
    x = random.standard_normal((nodes, 32), np.float32)
    sources = random.integers(nodes, size=edges)
    targets = random.permutation(nodes)[(nodes * random.random(edges) ** 2).astype(np.int64)]
    y = (np.bincount(targets, x[sources, 0], nodes) > 0).astype(np.int8)
    y[random.random(nodes) >= labelled] = -1
    np.savez(path, x=x, y=y, links=np.stack([sources, targets]))


def timed(owner, name, seconds):
    method = getattr(owner, name)

    def call(*arguments):
        start = time.process_time()
        result = method(*arguments)
        seconds[name].append(time.process_time() - start)
        return result

    return patch.object(owner, name, call)


def peak_gigabytes():
    """The most that this process has had resident."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RSS_BYTES / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2_000_000)
    parser.add_argument("--edges", type=int, default=20_000_000)
    parser.add_argument("--labelled", type=float, default=0.05, help="the share of the nodes")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    seconds = {"batch": [], "descend": []}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "graph.npz")
        sizes = arguments.nodes, arguments.edges, arguments.labelled
        writer = multiprocessing.get_context("spawn").Process(
            target=write_graph, args=(data, *sizes)
        )
        writer.start()
        writer.join()
        print(f"{arguments.nodes:,} nodes, {arguments.edges:,} edges")
        with timed(NeighbourFeed, "batch", seconds), timed(Trainer, "descend", seconds):
            run = gdldsl.train(SPEC, data, Path(folder, "run"), device="cpu")
        trained = time.process_time()
        steps = np.array(seconds["descend"])
        batches = np.array(seconds["batch"][-len(steps) :])  # the earlier ones fit the scalings
        print(f"training: {trained:.0f} s, peak {peak_gigabytes():.2f} GB")
        print(f"{len(steps)} steps, with a median of {1000 * np.median(steps):.0f} ms")
        print(f"drawing and gathering a batch: {np.median(batches / steps):.0%} of a step")
        print(f"test auc: {run.metrics['test']['y']['auc']:.3f}", flush=True)
        run.predict(data)
        print(f"prediction: {time.process_time() - trained:.0f} s, peak {peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    main()
