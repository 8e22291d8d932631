"""`specs/potential.gdl` beside MACE on ethanol: the error for a time of training, and dynamics.

Each side trains on one thread, and its time is the processor's.
"""

import argparse
import json
import os
import subprocess
import time
from pathlib import Path
from statistics import median
from typing import Any

import ase.io
import numpy as np
from ase import Atoms

import gdldsl
from benchmarks.checkout import HERE, SPECS, usage_of_gdlc
from benchmarks.report import Figure, positive, print_table, publish

VALID_FRAMES = 50
SPACING = 4.6  # in angstroms, between the molecules of liquid ethanol


def split(data: Path, out: Path) -> tuple[Path, Path, Path]:
    """The files of training, validation and test. The second has the last frames of `train.xyz`."""
    frames, atoms = (ase.io.read(data / f"{name}.xyz", ":") for name in ("train", "isolated_atoms"))
    atoms = [each for each in atoms if each.symbols[0] in frames[0].symbols]
    out.mkdir(parents=True, exist_ok=True)
    ase.io.write(out / "train.xyz", atoms + frames[:-VALID_FRAMES])
    ase.io.write(out / "valid.xyz", frames[-VALID_FRAMES:])
    return out / "train.xyz", out / "valid.xyz", data / "test_MD.xyz"


def worker(python: Path, *arguments: object) -> Any:
    command = [str(each) for each in (python, HERE / "benchmarks/mace_worker.py", *arguments)]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(lines.splitlines()[-1])


def train(args: argparse.Namespace) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    (data, valid, test), rows = split(args.data, args.out), []
    for epochs in args.epochs:
        run = args.out / f"gdlc_{epochs}"
        files = "--data", data, "--valid", valid, "--test", test, "--out", run, "--overwrite"
        usage = usage_of_gdlc("train", SPECS / "potential.gdl", *files, "--epochs", epochs)
        if usage.exit_code:
            raise SystemExit(usage.exit_code)
        metrics = gdldsl.open_run(run).metrics
        errors = [metrics[role]["forces"]["mae"] for role in ("valid", "test")]
        rows.append(("gdlc", usage.cpu_seconds, epochs, errors))
    for size, seconds in ((size, seconds) for size in args.sizes for seconds in args.seconds):
        names = "--channels", "--degree", "--harmonics"
        options = [word for pair in zip(names, size.split(","), strict=True) for word in pair]
        options += ["--seconds", seconds, "--score", valid, test]
        model = args.out / f"mace_{size}_{seconds}.model"
        found = worker(args.mace_python, model, "train", data, *options)
        errors = [each["forces"] for each in found["errors"].values()]
        rows.append((f"MACE {size}", seconds, found["epochs"], errors))
    print_table(
        ["Model", "Seconds", "Epochs", "Validation, meV/Å", "Test, meV/Å"],
        [[n, f"{s:.0f}", f"{e:.0f}", *(f"{1e3 * x:.2f}" for x in xs)] for n, s, e, xs in rows],
    )


def droplet(molecules: list[Atoms], random: np.random.Generator) -> Atoms:
    """The molecules, turned at random, on a cubic lattice."""
    side, whole = int(np.ceil(len(molecules) ** (1 / 3))), Atoms()
    for molecule, place in zip(molecules, np.ndindex(side, side, side), strict=False):
        own = Atoms(molecule.symbols, molecule.positions - molecule.positions.mean(0))
        own.rotate(random.uniform(0, 360), random.normal(size=3))
        own.translate(SPACING * np.array(place))
        whole += own
    return whole


def step(args: argparse.Namespace) -> None:
    """Energy and forces through each side's ASE calculator, on all threads, search included."""
    start = droplet(ase.io.read(args.data / "train.xyz", ":112"), np.random.default_rng(0))
    frames, figures = [start.copy() for _ in range(args.repeats + 4)], []
    for seed, frame in enumerate(frames):
        frame.rattle(0.01, seed)
    ase.io.write(path := args.model.with_suffix(".xyz"), frames)
    for dtype in ("float32", "float64"):
        calculator, ours = gdldsl.calculator(args.run, dtype=dtype), []
        for frame in frames:
            began = time.perf_counter()
            calculator.get_forces(frame)
            ours.append(time.perf_counter() - began)
        theirs = worker(args.mace_python, args.model, "time", path, "--dtype", dtype)["seconds"]
        own, other = (median(each[-args.repeats :]) for each in (ours, theirs))
        figures.append(Figure(f"{len(start):,} atoms, {dtype}", own, other, args.model.stem))
    publish(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="it has train, test_MD and isolated_atoms, as XYZ")
    parser.add_argument("--mace-python", type=Path, required=True)
    jobs = parser.add_subparsers(required=True)
    trainer, timer = jobs.add_parser("train"), jobs.add_parser("step", help=step.__doc__)
    trainer.set_defaults(job=train)
    trainer.add_argument("--out", type=Path, required=True)
    trainer.add_argument("--epochs", type=positive, nargs="*", default=[], help="of gdlc")
    trainer.add_argument("--seconds", type=positive, nargs="*", default=[], help="of MACE")
    sizes = "of MACE, each as CHANNELS,DEGREE OF FEATURES,DEGREE OF HARMONICS"
    trainer.add_argument("--sizes", nargs="+", default=["32,1,2"], help=sizes)
    timer.set_defaults(job=step)
    timer.add_argument("run", type=Path, help="of gdlc")
    timer.add_argument("model", type=Path, help="of MACE")
    timer.add_argument("--repeats", type=positive, default=5)
    args = parser.parse_args()
    args.job(args)


if __name__ == "__main__":
    main()
