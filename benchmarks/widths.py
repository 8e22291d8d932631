"""How well a narrowed default learns, beside the usual width and a plain network.

The targets come from a random network, averaged over the spec's group. All models train by one loop
at each learning rate. The figure is the squared error on validation data, whose variance is 1.
"""

import argparse
import copy
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.checkout import SPECS
from benchmarks.report import positive, print_table
from gdldsl.compiler import compile_text, model_of

POLICY = SPECS / "policy.gdl"
TABLE = """model Table {
  domain columns = labels(12)
  input x: scalar on columns
  output y: scalar
  locality whole = everywhere(columns)
}"""
RATES, BATCH, TRAINING, VALIDATION = (1e-3, 4e-3), 64, 4096, 512


class Task(NamedTuple):
    spec: str
    shape: tuple[int, ...]  # of one input
    teacher: Callable[[], Callable[[Tensor], Tensor]]
    plain: Callable[[], nn.Module]


def network(*sizes: int) -> nn.Module:
    layers = [part for a, b in pairwise(sizes) for part in (nn.SiLU(), nn.Linear(a, b))]
    return nn.Sequential(*layers[1:])


def random_function(inputs: int, outputs: int) -> Callable[[Tensor], Tensor]:
    first, second = torch.randn(inputs, 32) / inputs**0.5, torch.randn(32, outputs)
    shift = torch.randn(32)
    return lambda x: (1.5 * x @ first + shift).tanh() @ second


def mirrored() -> Callable[[Tensor], Tensor]:
    """The mirror of `policy`, on the observations and on mean, log_std and value side by side."""
    function = random_function(17, 13)
    read = [0, 1, 5, 6, 7, 2, 3, 4, 8, 9, 10, 14, 15, 16, 11, 12, 13]
    written = [3, 4, 5, 0, 1, 2, 9, 10, 11, 6, 7, 8, 12]
    signs, result_signs = torch.ones(17), torch.ones(13)
    signs[[1, 9]], result_signs[[0, 3]] = -1, -1
    return lambda x: function(x) + function(x[:, read] * signs)[:, written] * result_signs


TASKS = {
    "policy": Task(POLICY.read_text(), (17,), mirrored, lambda: network(17, 256, 256, 13)),
    "table": Task(TABLE, (12,), lambda: random_function(12, 1), lambda: network(12, 256, 256, 1)),
}


def predicted(model: nn.Module, x: Tensor) -> Tensor:
    result = model(x)
    outputs = result if isinstance(result, tuple) else [result]
    return torch.cat([each.reshape(len(x), -1) for each in outputs], 1)


def validation_error(model: nn.Module, x: Tensor, y: Tensor, rate: float, steps: int) -> float:
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.1)
    for rows in torch.randint(TRAINING, (steps, BATCH), generator=torch.Generator().manual_seed(0)):
        optimizer.zero_grad()
        F.mse_loss(predicted(model, x[rows]), y[rows]).backward()
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return float(F.mse_loss(predicted(model.eval(), x[TRAINING:]), y[TRAINING:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--steps", type=positive, default=400)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    for name in arguments.only:
        torch.manual_seed(arguments.seed)
        task, blueprint = TASKS[name], compile_text(TASKS[name].spec).blueprint
        x = torch.randn(TRAINING + VALIDATION, *task.shape)
        y = task.teacher()(x)
        y = y / y[:TRAINING].var(0).mean().sqrt()
        usual = blueprint.model_copy(update={"widths": {}})
        builds: dict[str, Callable[[], nn.Module]] = {
            "default": model_of(blueprint),
            "usual": model_of(usual),
            "plain": task.plain,
        }
        for label, build in builds.items():
            model = build()
            errors = [
                validation_error(copy.deepcopy(model), x, y, rate, arguments.steps)
                for rate in RATES
            ]
            count = sum(each.numel() for each in model.parameters())
            rows.append([name, label, f"{count:,}", *(f"{error:.4f}" for error in errors)])
    print_table(["Task", "Width", "Parameters", *(f"Rate {rate:g}" for rate in RATES)], rows)


if __name__ == "__main__":
    main()
