"""AdamW by torch's fused kernel. Any `torch.optim.Optimizer` would import torch's compiler."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Adam:
    def __init__(self, weights: Sequence[Tensor], weight_decay: float = 0.0) -> None:
        self.weights, self.weight_decay = list(weights), weight_decay
        self.means = [torch.zeros_like(weight) for weight in weights]
        self.squares = [torch.zeros_like(weight) for weight in weights]
        self.steps = [weight.new_zeros((), dtype=torch.float32) for weight in weights]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Every weight must have a gradient."""
        adamw(
            self.weights,
            [cast(Tensor, weight.grad) for weight in self.weights],
            self.means,
            self.squares,
            [],
            self.steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def state(self) -> dict[str, Any]:
        return {"means": self.means, "squares": self.squares, "steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        for name, tensors in self.state().items():
            for tensor, stored in zip(tensors, state[name], strict=True):
                tensor.copy_(stored)
