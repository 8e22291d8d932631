"""A training step with a large category, as a lookup and by the one-hot formula."""

import math
from contextlib import nullcontext
from unittest import mock

import torch

from benchmarks.report import machine, milliseconds, parser_for, positive, print_table
from benchmarks.timing import Step, interleaved_seconds, peak_bytes
from gdldsl.compiler import compile_text
from gdldsl.lowering import scope

SPEC = """model Categories {{
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar on nodes
  input word: category({classes})[2] on nodes
  input kind: category({classes}) on links
  output y: scalar on nodes = local(x, word, kind, within=along(links), depth=1, width=16)
}}"""
MOST_INDICATORS = 2**28


def step_of(classes: int, rows: int, device: torch.device, one_hot: bool) -> Step:
    """Forward and backward, on so many nodes and as many edges. It returns the result."""
    with mock.patch.object(scope, "INDICATED_CLASSES", math.inf) if one_hot else nullcontext():
        build = compile_text(SPEC.format(classes=classes)).model_class()
    torch.manual_seed(0)
    model = build().to(device)
    inputs = {
        "x": torch.randn(rows),
        "word": torch.randint(classes, (rows, 2)),
        "kind": torch.randint(classes, (rows,)),
        "links": torch.randint(rows, (2, rows)),
    }
    inputs = {name: values.to(device) for name, values in inputs.items()}

    def step() -> torch.Tensor:
        model.zero_grad()
        y: torch.Tensor = model(**inputs)
        torch.autograd.backward(y.square().mean())
        return y.detach()

    return step


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--classes", type=positive, nargs="+", default=[50_000, 1_000_000])
    parser.add_argument("--rows", type=positive, nargs="+", default=[1_000, 100_000])
    arguments, table = parser.parse_args(), []
    device = arguments.device
    for classes in arguments.classes:
        for rows in arguments.rows:
            steps = {"lookup": step_of(classes, rows, device, one_hot=False)}
            if 3 * rows * classes <= MOST_INDICATORS:
                steps["one-hot"] = step_of(classes, rows, device, one_hot=True)
            results = [step() for step in steps.values()]
            torch.testing.assert_close(results[0], results[-1], rtol=1e-4, atol=1e-4)
            for name, times in interleaved_seconds(steps, 3, device).items():
                memory = f"{peak_bytes(steps[name], device) / 1e6:,.0f} MB"
                table.append([f"{classes:,}", f"{rows:,}", name, milliseconds(min(times)), memory])
    print(machine(device))
    print_table(["Classes", "Rows", "As", "Step", "Peak memory"], table)


if __name__ == "__main__":
    main()
