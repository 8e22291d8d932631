"""Digits at any angle: the 8-fold model, escnn's and an augmented CNN, trained for equal time."""

import argparse
import importlib.util
import math
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import gdldsl
from benchmarks.checkout import SPECS
from benchmarks.grid_peers import EscnnClassifier, PlainClassifier
from benchmarks.report import machine, positive, print_table
from benchmarks.timing import rate_shares

SPEC = SPECS / "turned_digits.gdl"
STAGES, WIDTH, BATCH = [[32], [64, 64], [128, 128]], 5, 32
RATES = ["gdlc=0.006", "escnn=0.006", "plain=0.002"]  # the best with `--validate`


def contenders() -> dict[str, Callable[[], nn.Module]]:
    def plain() -> nn.Module:
        model = PlainClassifier(1, STAGES, WIDTH, 64, batch_norm=True)
        return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]

    found: dict[str, Callable[[], nn.Module]] = {"gdlc": gdldsl.load(SPEC), "plain": plain}
    if importlib.util.find_spec("escnn"):
        found["escnn"] = lambda: EscnnClassifier(1, STAGES, WIDTH, 64, turns=8, batch_norm=True)
    return found


def turned(images: Tensor) -> Tensor:
    """Each image by an angle of its own."""
    angles = 2 * math.pi * torch.rand(len(images))
    cos, sin, zero = angles.cos(), angles.sin(), torch.zeros(len(images))
    turns = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    places = F.affine_grid(turns, list(images.shape), align_corners=False)
    return F.grid_sample(images, places, align_corners=False)


def split(labels: Tensor, validate: bool) -> tuple[Tensor, Tensor]:
    """The last fifth of each class is the test set; to validate, the last fifth of the rest."""
    trained, judged = [], []
    for label in labels.unique():
        rows = (labels == label).nonzero()[:, 0]
        rows = rows[: len(rows) * 4 // 5] if validate else rows
        trained.append(rows[: len(rows) * 4 // 5])
        judged.append(rows[len(rows) * 4 // 5 :])
    return torch.cat(trained), torch.cat(judged)


def train(
    model: nn.Module, batch: Callable[[], tuple[Tensor, Tensor]], rate: float, budget: float
) -> int:
    """Adam for `budget` seconds of processor time. Returns the number of steps."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    steps = 0
    for share in rate_shares(budget):
        optimizer.param_groups[0]["lr"] = rate * share
        images, labels = batch()
        optimizer.zero_grad()
        F.cross_entropy(model(images), labels).backward()  # type: ignore[no-untyped-call]
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        steps += 1
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a CSV of 784 pixels and then the label")
    parser.add_argument("--seconds", type=positive, default=120, help="for each training")
    parser.add_argument("--seeds", type=positive, default=3)
    parser.add_argument("--validate", action="store_true", help="leave the test set alone")
    parser.add_argument("--augment-all", action="store_true", help="not only the plain CNN")
    parser.add_argument("--rates", nargs="+", metavar="MODEL=RATE", default=RATES)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(machine(torch.device("cpu")), flush=True)
    table = torch.from_numpy(np.loadtxt(args.data, delimiter=",", dtype=np.float32))
    upright, labels = table[:, :-1].reshape(-1, 1, 28, 28), table[:, -1].long()
    trained, judged = split(labels, args.validate)
    upright = upright / upright[trained].std()
    torch.manual_seed(0)
    images, builds, rows = turned(upright), contenders(), []
    for name, rate in (each.split("=") for each in args.rates):
        if name not in builds:
            continue

        def batch(augment: bool = args.augment_all or name == "plain") -> tuple[Tensor, Tensor]:
            chosen = trained[torch.randint(len(trained), (BATCH,))]
            return turned(upright[chosen]) if augment else images[chosen], labels[chosen]

        scores, steps = [], []
        for seed in range(args.seeds):
            torch.manual_seed(seed)
            model = builds[name]()
            steps.append(train(model, batch, float(rate), args.seconds))
            with torch.no_grad():
                logits = torch.cat([model.eval()(each) for each in images[judged].split(100)])
            scores.append(100 * (logits.argmax(1) == labels[judged]).float().mean().item())
        weights = sum(parameter.numel() for parameter in model.parameters())
        each_seed = ", ".join(f"{score:.1f}" for score in scores)
        rows.append(
            [name, rate, f"{weights:,}", f"{mean(steps):,.0f}", f"{mean(scores):.1f} %", each_seed]
        )
    print_table(["Model", "Rate", "Parameters", "Steps", "Accuracy", "By seed"], rows)


if __name__ == "__main__":
    main()
