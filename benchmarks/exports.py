"""Exports each example to both formats: python -m benchmarks.exports [SPEC...]

Each file is compared with the eager model, at fresh weights, on the batches of `gdlc export`.
"""

import sys
import time
from pathlib import Path

import torch

from benchmarks.checkout import SPECS
from gdldsl.compiler import compile_file
from gdldsl.diagnostics import Refusal
from gdldsl.export.exporter import export_model
from gdldsl.export.formats import FORMATS
from gdldsl.export.signature import neighbour_lists


def main(paths: list[Path]) -> bool:
    """Prints a Markdown table, and returns whether all were exported."""
    print("| Spec | List | Batches | pt2: deviation | CPU s | ONNX: deviation | CPU s |")
    print("|---|---|---|---|---|---|---|")
    passed = True
    for path in paths:
        compiled, cells, trials = compile_file(path), [], 0
        torch.manual_seed(0)
        model = compiled.model_class()()
        for name in FORMATS:
            start = time.process_time()
            try:
                exported = export_model(compiled.blueprint, model, name)
                result, trials = f"{exported.deviation:.0e}", exported.trials
            except Refusal as refusal:
                result, passed = refusal.message, False
            cells += [result, f"{time.process_time() - start:.0f}"]
        listed = "yes" if neighbour_lists(compiled.blueprint) else ""
        print(f"| {path.stem} | {listed} | {trials} | {' | '.join(cells)} |", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(not main(list(map(Path, sys.argv[1:])) or sorted(SPECS.glob("*.gdl"))))
