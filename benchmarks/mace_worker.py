"""Trains or times MACE in its own environment, and ends with a line of JSON."""

import argparse
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ase.io
import mace
import numpy as np
import torch
from mace import data, modules, tools
from mace.calculators import MACECalculator
from mace.tools.model_script_utils import configure_model
from mace.tools.scripts_utils import get_optimizer, get_params_options
from mace.tools.torch_geometric.dataloader import DataLoader
from mace.tools.train import take_step
from torch_ema import ExponentialMovingAverage

KEYS = data.KeySpecification({"energy": "REF_energy"}, {"forces": "REF_forces"})
WARM_UP_SHARE = 0.02


def samples(path: Path, elements: Any, cutoff: float) -> list[Any]:
    """Isolated atoms are no samples, as in `mace_run_train`."""
    frames = [frame for frame in ase.io.read(path, ":") if len(frame) > 1]
    for frame in frames:
        frame.info["REF_energy"] = frame.get_potential_energy()
        frame.arrays["REF_forces"] = frame.get_forces()
    configs = (data.config_from_atoms(frame, key_specification=KEYS) for frame in frames)
    return [data.AtomicData.from_config(each, elements, cutoff) for each in configs]


def errors(model: Any, frames: list[Any]) -> dict[str, float]:
    """Mean absolute errors of the energy and of the forces' components."""
    found: dict[str, list[torch.Tensor]] = {"energy": [], "forces": []}
    for batch in DataLoader(frames, batch_size=25):
        results = model(batch.to_dict(), training=False)
        for name, each in found.items():
            each.append((results[name].detach() - batch[name]).flatten())
    return {name: torch.cat(each).abs().mean().item() for name, each in found.items()}


def endless(loader: Any) -> Iterator[Any]:
    while True:
        yield from loader


def train(args: argparse.Namespace) -> dict[str, Any]:
    """With the defaults of `mace_run_train`, but for the rate, which is 0 when the time ends."""
    options = ["--name=peer", f"--num_channels={args.channels}", f"--max_L={args.degree}"]
    options += [f"--r_max={args.cutoff}", f"--lr={args.rate}", f"--max_ell={args.harmonics}"]
    settings, _ = tools.check_args(tools.build_default_arg_parser().parse_args(options))
    settings.compute_energy, settings.compute_dipole = True, False
    torch.manual_seed(0)
    frames = ase.io.read(args.train, ":")
    elements = tools.get_atomic_number_table_from_zs(z for f in frames for z in f.numbers)
    alone = {f.numbers[0]: f.get_potential_energy() for f in frames if len(f) == 1}
    offsets = np.array([alone[z] for z in elements.zs])
    training = samples(args.train, elements, args.cutoff)
    loader = DataLoader(training, batch_size=args.batch, shuffle=True, drop_last=True)
    settings.avg_num_neighbors = modules.compute_avg_num_neighbors(loader)
    model, outputs = configure_model(settings, loader, offsets, heads=["Default"], z_table=elements)
    loss = modules.WeightedEnergyForcesLoss(settings.energy_weight, settings.forces_weight)
    optimizer = get_optimizer(settings, get_params_options(settings, model))
    average = ExponentialMovingAverage(model.parameters(), settings.ema_decay)

    def step(batch: Any, share: float) -> None:
        for group in optimizer.param_groups:
            group["lr"] = args.rate * share
        take_step(model, loss, batch, optimizer, average, outputs, settings.clip_grad, "cpu")

    batches, steps = endless(loader), 0
    for _ in range(4):  # TorchScript optimizes during the first calls
        step(next(batches), 0)
    start = time.process_time()
    while (spent := (time.process_time() - start) / args.seconds) < 1:
        step(next(batches), min(spent / WARM_UP_SHARE, (1 + math.cos(math.pi * spent)) / 2))
        steps += 1
    average.copy_to()
    torch.save(model, args.model)
    scored = {str(path): errors(model, samples(path, elements, args.cutoff)) for path in args.score}
    return {"epochs": steps / len(loader), "errors": scored}


def step_seconds(args: argparse.Namespace) -> dict[str, Any]:
    """The wall time of the calculator on each frame, its search for neighbours included."""
    calculator = MACECalculator(model_paths=str(args.model), default_dtype=args.dtype)
    seconds = []
    for frame in ase.io.read(args.frames, ":"):
        start = time.perf_counter()
        calculator.get_forces(frame)
        seconds.append(time.perf_counter() - start)
    return {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    jobs = parser.add_subparsers(required=True)
    trainer, timer = jobs.add_parser("train"), jobs.add_parser("time")
    trainer.set_defaults(job=train)
    trainer.add_argument("train", type=Path)
    trainer.add_argument("--score", type=Path, nargs="+", default=[])
    trainer.add_argument("--seconds", type=float, required=True, help="of processor time")
    trainer.add_argument("--channels", type=int, default=128)
    trainer.add_argument("--degree", type=int, default=1, help="of the features")
    trainer.add_argument("--harmonics", type=int, default=3, help="their highest degree")
    trainer.add_argument("--cutoff", type=float, default=5.0)
    trainer.add_argument("--rate", type=float, default=0.04, help="its own default is 0.01")
    trainer.add_argument("--batch", type=int, default=5)
    timer.set_defaults(job=step_seconds)
    timer.add_argument("frames", type=Path)
    timer.add_argument("--dtype", default="float32")
    args = parser.parse_args()
    print(json.dumps(args.job(args) | {"version": mace.__version__}))


if __name__ == "__main__":
    main()
