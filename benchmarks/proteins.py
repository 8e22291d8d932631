"""`gdlc train` on PROTEINS from start to finish, beside a plain PyTorch Geometric script."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import torch

from benchmarks.checkout import SPECS
from benchmarks.pyg_proteins import Classifier
from benchmarks.report import Figure, machine, parser_for, positive, publish
from benchmarks.timing import interleaved_seconds
from gdldsl.compiler import compile_file
from gdldsl.data.reading import read_dataset
from gdldsl.data.splits.folds import make_folds

SPEC = SPECS / "proteins.gdl"


def run(*arguments: object) -> None:
    command = [sys.executable, "-m", *map(str, arguments)]
    print(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout, end="")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path, help="the TU folder PROTEINS")
    parser.add_argument("--epochs", type=positive, default=100)
    parser.add_argument("--repeats", type=positive, default=1)
    args, compiled = parser.parse_args(), compile_file(SPEC)
    print(machine(args.device), flush=True)
    models = compiled.model_class()(), Classifier()
    assert len({sum(p.numel() for p in model.parameters()) for model in models}) == 1
    (fold,), _ = make_folds(read_dataset(args.data, compiled.blueprint))
    sizes = [len(each.samples()) for each in (fold.train, fold.valid, fold.test)]
    with tempfile.TemporaryDirectory() as folder:
        options = "--data", args.data, "--epochs", args.epochs, "--device", args.device
        script = args.data, f"{folder}/weights.pt", args.epochs, args.device, *sizes
        steps = {
            "gdlc": functools.partial(
                run, "gdldsl", "train", SPEC, *options, "--out", f"{folder}/run", "--overwrite"
            ),
            "script": functools.partial(run, "benchmarks.pyg_proteins", *script),
        }
        times = interleaved_seconds(steps, args.repeats, torch.device("cpu"))
    work = f"PROTEINS, {args.epochs} epochs, start to finish"
    publish([Figure(work, *map(median, times.values()), "PyG script")], args.figures)


if __name__ == "__main__":
    main()
