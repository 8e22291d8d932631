"""What a model's kernels cost before the first step: built anew, and loaded from the cache.

Each figure is a process's first training step, less its third. The plain module takes a step
before, since torch has costs of its own at first.
"""

import argparse
import inspect
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.checkout import SPECS
from benchmarks.report import machine, print_table
from benchmarks.timing import CPU, seconds
from gdldsl.compiler import compile_text
from gdldsl.export.trials import growing_trials
from tests.kernels.support import class_of


def first_step(spec: Path) -> float:
    compiled = compile_text(spec.read_text())
    model, plain = (class_of(compiled.code, compiled.blueprint.name, on)() for on in (True, False))
    trial = next(growing_trials(compiled.blueprint))
    # A trial also has the neighbour lists that an exported model takes.
    taken = inspect.signature(model.forward).parameters
    inputs = {name: x for name, x in trial.arguments.items() if name in taken}

    def step(model: torch.nn.Module = model) -> None:
        result = model(**inputs)
        outputs = [result] if isinstance(result, torch.Tensor) else result
        torch.stack([each.square().mean() for each in outputs]).sum().backward()

    step(plain)
    first, _, third = (seconds(step, CPU) for _ in range(3))
    return first - third


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", type=Path, nargs="*", default=sorted(SPECS.glob("*.gdl")))
    parser.add_argument("--here", action="store_true", help="one figure, in this process")
    args, rows = parser.parse_args(), []
    if args.here:
        print(first_step(args.specs[0]))
        return
    for spec in args.specs:
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-m", __spec__.name, "--here", str(spec)]
            runs = [
                subprocess.check_output(command, env=os.environ | {"GDLC_CACHE": cache})
                for _ in "ab"
            ]
            count = len(list(Path(cache).iterdir()))
        rows.append([spec.stem, str(count), *(f"{float(each):.2f} s" for each in runs)])
    print(machine(CPU))
    print_table(["Spec", "Files", "Built", "From the cache"], rows)


if __name__ == "__main__":
    main()
