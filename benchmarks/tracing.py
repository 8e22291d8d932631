"""Runs each example forward and backward under torch.compile at many sizes, and on the meta device.

python -m benchmarks.tracing [--backend NAME] [--plain] [SPEC...]

Results and gradients must agree with eager ones, and no graph may break. Compiled as by
`gdlc train --compile`, one graph must serve all the ordinary batches, or two with convolutions.
"""

import argparse
import copy
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._dynamo.utils import counters

from benchmarks.exports import SPECS
from gdldsl.algebra.grids import convolved_grids
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import compile_file
from gdldsl.diagnostics import one_line
from gdldsl.export.traceable import results
from gdldsl.export.trials import Trial, drawn_trials, growing_trials
from gdldsl.training.compiling import compiled

TOLERANCE = 1e-3


def step(blueprint: Blueprint, model: nn.Module, given: dict[str, Any]) -> list[Tensor]:
    """The results, and the gradient of the sum of their squashed values."""
    found = list(results(blueprint, model, given).values())
    total = sum(values.tanh().sum() for values in found)
    gradients = torch.autograd.grad(total, list(model.parameters()), materialize_grads=True)
    return [*(x.detach() for x in found), torch.cat([each.flatten() for each in gradients])]


def on_meta(blueprint: Blueprint, model: nn.Module) -> Iterator[str]:
    if blueprint.searches:
        yield "a search needs values"
        return
    given = next(drawn_trials(blueprint)).arguments
    empty = {k: v.to("meta") if torch.is_tensor(v) else v for k, v in given.items()}
    found = step(blueprint, copy.deepcopy(model).to("meta"), empty)
    assert [x.shape for x in found] == [x.shape for x in step(blueprint, model, given)]
    yield "yes"


def difference(blueprint: Blueprint, model: nn.Module, fast: nn.Module, trial: Trial) -> float:
    """The largest among the results and the gradient, each relative to its norm."""
    largest = 0.0
    for x, y in zip(*(step(blueprint, m, trial.arguments) for m in (fast, model)), strict=True):
        assert x.shape == y.shape, f"a shape differs on {trial.name}"
        x, y = x.nan_to_num(torch.nan, 0, 0), y.nan_to_num(torch.nan, 0, 0)  # masked logits
        error = float((x - y).norm() / y.norm().clamp(min=TOLERANCE))
        assert error < TOLERANCE, f"{error:.1e} from eager on {trial.name}"
        largest = max(largest, error)
    return largest


def in_one_graph(
    blueprint: Blueprint, model: nn.Module, backend: str, plain: bool
) -> Iterator[str]:
    torch.compiler.reset()
    counters.clear()
    stats, start = counters["stats"], time.process_time()
    fast: Any = (
        torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
        if plain
        else compiled(model, backend, fullgraph=True)
    )
    errors = [difference(blueprint, model, fast, trial) for trial in growing_trials(blueprint)]
    yield f"{time.process_time() - start:.0f} s"
    # Torch chooses another kernel for a convolution from 16 samples on.
    allowed = 2 if convolved_grids(blueprint) else 1
    assert plain or stats["unique_graphs"] <= allowed, f"{stats['unique_graphs']} graphs"
    yield str(stats["unique_graphs"])
    errors += [difference(blueprint, model, fast, trial) for trial in drawn_trials(blueprint)]
    yield str(stats["unique_graphs"])
    yield f"{max(errors):.0e}"


def outcome(check: Callable[..., Iterator[str]], *arguments: object) -> tuple[list[str], bool]:
    """The cells of the table, up to a failure, and whether there was none."""
    cells = []
    try:
        for cell in check(*arguments):
            cells.append(cell)
    except Exception as failure:
        return [*cells, f"{type(failure).__name__}: {one_line(failure)}"], False
    return cells, True


def main() -> bool:
    parser = argparse.ArgumentParser()
    parser.add_argument("specs", nargs="*", type=Path, default=sorted(SPECS.glob("*.gdl")))
    parser.add_argument("--backend", default="aot_eager", help="`inductor` is torch's default")
    parser.add_argument("--plain", action="store_true", help="call torch.compile as a user would")
    options, passed = parser.parse_args(), True
    print("| Spec | Meta device | CPU time | Graphs | With awkward batches | Largest difference |")
    print("|---|---|---|---|---|---|")
    for path in options.specs:
        spec = compile_file(path)
        torch.manual_seed(0)
        arguments = spec.blueprint, spec.model_class()().eval()
        meta, has_shapes = outcome(on_meta, *arguments)
        cells, agrees = outcome(in_one_graph, *arguments, options.backend, options.plain)
        passed &= has_shapes and agrees
        print(f"| {path.stem} | {' | '.join(meta + cells)} |", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(not main())
