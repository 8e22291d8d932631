"""Runs each example forward and backward under torch.compile, and on the meta device.

python -m benchmarks.tracing [--backend NAME] [SPEC...]

Models that search for neighbours are left out: a search reads values, and breaks the graph.
"""

import argparse
import copy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.exports import SPECS
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import compile_file
from gdldsl.export.traceable import results
from gdldsl.export.trials import drawn_trials


def step(blueprint: Blueprint, model: nn.Module, given: dict[str, Any]) -> list[torch.Tensor]:
    """The results, and the gradients of the sum of their squashed values."""
    found = list(results(blueprint, model, given).values())
    total = sum(values.tanh().sum() for values in found)
    return [*found, *torch.autograd.grad(total, list(model.parameters()), materialize_grads=True)]


def on_meta(blueprint: Blueprint, model: nn.Module, _: str) -> None:
    given = next(drawn_trials(blueprint)).arguments
    empty = {k: v.to("meta") if torch.is_tensor(v) else v for k, v in given.items()}
    found = step(blueprint, copy.deepcopy(model).to("meta"), empty)
    assert [x.shape for x in found] == [x.shape for x in step(blueprint, model, given)]


def in_one_graph(blueprint: Blueprint, model: nn.Module, backend: str) -> None:
    torch.compiler.reset()
    given = next(drawn_trials(blueprint)).arguments
    compiled: Any = torch.compile(model, fullgraph=True, dynamic=True, backend=backend)
    found, expected = (step(blueprint, each, given) for each in (compiled, model))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


def outcome(check: Callable[..., None], *arguments: object) -> str:
    try:
        check(*arguments)
    except Exception as failure:
        return f"{type(failure).__name__}: {str(failure).strip().splitlines()[0]}"
    return "yes"


def main() -> bool:
    parser = argparse.ArgumentParser()
    parser.add_argument("specs", nargs="*", type=Path, default=sorted(SPECS.glob("*.gdl")))
    parser.add_argument("--backend", default="aot_eager")
    options, passed = parser.parse_args(), True
    print("| Spec | Meta device | One graph |\n|---|---|---|")
    for path in options.specs:
        compiled = compile_file(path)
        if not compiled.blueprint.searches:
            torch.manual_seed(0)
            arguments = compiled.blueprint, compiled.model_class()().eval(), options.backend
            cells = [outcome(check, *arguments) for check in (on_meta, in_one_graph)]
            passed &= set(cells) == {"yes"}
            print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(not main())
