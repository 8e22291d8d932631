"""SOAP: Adam in the eigenbasis of each weight matrix's gradient statistics (Vyas et al., 2024)."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM, DECAY = 0.95, 0.99
REFRESH = 20  # steps between two searches for the bases
LARGEST_SIDE = 512  # a longer side of a matrix keeps its own basis


class _Stack:
    """Weights of one shape, as matrices [n, rows, columns] that are updated together."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights, first = weights, weights[0]
        self.shape = len(weights), first.numel() // first.shape[-1], first.shape[-1]
        self.mean, self.square = first.new_zeros(self.shape), first.new_zeros(self.shape)
        turns = min(self.shape[1:]) > 1
        sides = [side for side in (1, 2) if turns and self.shape[side] <= LARGEST_SIDE]
        self.moments = {
            side: first.new_zeros(len(weights), *[self.shape[side]] * 2) for side in sides
        }
        self.bases: dict[int, Tensor] = {}

    def _turned(self, x: Tensor, back: bool = False) -> Tensor:
        for side, basis in self.bases.items():
            basis = basis.mT if back else basis
            x = basis.mT @ x if side == 1 else x @ basis
        return x

    def _refresh(self) -> None:
        """One step of orthogonal iteration, which keeps each direction beside its second moment."""
        for side, moment in self.moments.items():
            if side not in self.bases:
                self.bases[side] = torch.linalg.eigh(moment.double())[1].flip(2).to(moment.dtype)
                continue
            image = moment @ self.bases[side]
            order = (self.bases[side] * image).sum(1).argsort(1, descending=True)
            self.square = self.square.take_along_dim(order.unsqueeze(3 - side), side)
            self.bases[side] = torch.linalg.qr(image.take_along_dim(order[:, None], 2))[0]

    def changes(self, step: int) -> tuple[Tensor, ...]:
        """For each weight, the direction to descend along at `step`, from 0."""
        found = [torch.zeros_like(w) if w.grad is None else w.grad for w in self.weights]
        gradient = torch.stack(found).view(self.shape)
        for side, moment in self.moments.items():
            factor = gradient if side == 1 else gradient.mT
            moment.baddbmm_(factor, factor.mT, beta=DECAY, alpha=1 - DECAY)
        if step % REFRESH == 0:
            self._refresh()
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.square.lerp_(self._turned(gradient).square(), 1 - DECAY)
        spread = (self.square / (1 - DECAY ** (step + 1))).sqrt() + 1e-8
        # Just after a basis changes, a direction's second moment can be far too small.
        change = (self._turned(self.mean) / (1 - MOMENTUM ** (step + 1)) / spread).clamp(-3, 3)
        return self._turned(change, back=True).view(-1, *self.weights[0].shape).unbind()


class Soap(torch.optim.Optimizer):
    """On small networks that are fitted very closely, it needs several times fewer steps."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        super().__init__(weights, {"lr": 0.0, "weight_decay": weight_decay})
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in self.param_groups[0]["params"]:
            if weight.numel():
                by_shape.setdefault(weight.shape, []).append(weight)
        self.stacks, self.steps = list(map(_Stack, by_shape.values())), 0

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate, decay = (self.param_groups[0][key] for key in ("lr", "weight_decay"))
        for stack in self.stacks:
            if decay:
                torch._foreach_mul_(stack.weights, 1 - rate * decay)
            torch._foreach_add_(stack.weights, stack.changes(self.steps), alpha=-rate)
        self.steps += 1
