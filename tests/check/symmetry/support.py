"""Hand-written models, which owe nothing to the compiler or to the checker's actions."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.symmetry.report import Report
from gdldsl.compiler import analyse_text
from gdldsl.verify import check_model


def spec(body: str) -> Blueprint:
    return analyse_text(f"model Test {{\n{body}\n}}")


class Formula(nn.Module):
    """A function of the arguments of `forward`."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__()
        self.function = function

    def forward(self, **arguments: object) -> object:
        return self.function(**arguments)


def check_formula(body: str, function: Callable[..., object], seed: int = 0) -> Report:
    return check_model(spec(body), lambda: Formula(function), seed=seed)


def failed(report: Report) -> set[str]:
    return {finding.title() for finding in report.failures}


def total(values: Tensor, index: Tensor, rows: int) -> Tensor:
    return values.new_zeros(rows, *values.shape[1:]).index_add(0, index, values)


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


SET = """
domain items = set()
input x: scalar[3] on items
output y: scalar
"""

VECTOR = """
domain plane = space(2)
symmetry rotate(plane, order=4)
input v: vector(plane)
output w: vector(plane)
"""


class DeepSet(nn.Module):
    """Right for `SET`."""

    def __init__(self) -> None:
        super().__init__()
        self.element, self.whole = mlp(3, 4), mlp(4, 1)

    def pool(self, h: Tensor, batch: Tensor, samples: int) -> Tensor:
        return total(h, batch, samples)

    def forward(
        self, x: Tensor, *, items_batch: Tensor | None = None, num_samples: int = 1
    ) -> Tensor:
        batch = torch.zeros(len(x), dtype=torch.int64) if items_batch is None else items_batch
        return self.whole(self.pool(self.element(x), batch, num_samples))[:, 0]
