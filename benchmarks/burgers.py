"""A rollout of Burgers' equation, beside neuraloperator's FNO at equal training time."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from neuralop.models import FNO
from torch import Tensor, nn

import gdldsl
from benchmarks.checkout import SPECS
from benchmarks.fourier import FusedAdam
from benchmarks.report import machine, positive, print_table
from benchmarks.timing import rate_shares

SPEC = SPECS / "burgers.gdl"
ROLLOUT = 4  # as in the spec


class Peer(nn.Module):
    """One step: the FNO gives the change. It has no coordinates, since the line is periodic."""

    def __init__(self, series: Tensor, width: int, depth: int) -> None:
        super().__init__()
        self.size, self.change = float(series.std()), float(series.diff(dim=1).std())
        self.fno = FNO((16,), 1, 1, width, n_layers=depth, positional_embedding=None)

    def forward(self, now: Tensor) -> Tensor:
        return now + self.change * self.fno(now / self.size)


def rolled_out(step: Callable[[Tensor], Tensor], first: Tensor, steps: int) -> Tensor:
    """[series, 1, cells] -> [series, steps, cells]"""
    frames = [first]
    for _ in range(steps):
        frames.append(step(frames[-1]))
    return torch.cat(frames[1:], 1)


@torch.no_grad()
def relative_error(step: Callable[[Tensor], Tensor], series: Tensor) -> float:
    """The mean over series of the error's norm over the solution's, in all frames but the first."""
    errors = rolled_out(step, series[:, :1], series.shape[1] - 1) - series[:, 1:]
    return float((errors.norm(dim=(1, 2)) / series[:, 1:].norm(dim=(1, 2))).mean())


def fit(model: Peer, series: Tensor, seconds: float, rate: float, batch: int) -> None:
    """Squared errors through `ROLLOUT` steps. The rate follows gdlc's schedule, by the clock."""
    windows = series.unfold(1, ROLLOUT + 1, 1).flatten(0, 1).mT
    adam = FusedAdam(model, rate)
    epochs = (torch.randperm(len(windows)).split(batch) for _ in itertools.count())
    batches = itertools.chain.from_iterable(epochs)
    for share in rate_shares(seconds):
        adam.optimizer.param_groups[0]["lr"] = rate * share
        frames = windows[next(batches)]
        errors = rolled_out(model, frames[:, :1], ROLLOUT) - frames[:, 1:]
        adam.step((errors / model.change).square().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="an NPZ file with `y` [series, frames, cells]")
    parser.add_argument("--test", type=Path, help="without it, the last tenth of `train` is scored")
    parser.add_argument("--width", type=positive, default=16, help="of the FNO")
    parser.add_argument("--depth", type=positive, default=1, help="of the FNO")
    parser.add_argument("--rate", type=float, default=0.04, help="of the FNO")
    parser.add_argument("--batch", type=positive, default=64, help="of the FNO")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(machine(torch.device("cpu")), flush=True)
    train = np.load(args.train)["y"]
    if args.test:
        test = np.load(args.test)["y"]
    else:
        train, test = np.split(train, [len(train) * 9 // 10])

    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        run = gdldsl.train(
            SPEC, {"y": train}, Path(folder, "run"), test={"y": test}, seed=args.seed, device="cpu"
        )
        seconds = time.process_time() - start
    torch.manual_seed(args.seed)
    train, test = torch.tensor(train).float(), torch.tensor(test).float()
    peer = Peer(train, args.width, args.depth)
    fit(peer, train, seconds, args.rate, args.batch)

    models = {"gdlc": run.model, "FNO": peer, "the first frame": nn.Identity()}
    rows = [[name, f"{relative_error(model, test):.4f}"] for name, model in models.items()]
    print(f"\nEach model trained for {seconds:.0f} s of processor time.")
    print_table(["Model", f"Relative error of {test.shape[1] - 1} steps"], rows)


if __name__ == "__main__":
    main()
