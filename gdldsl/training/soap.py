"""SOAP: Adam in the eigenbasis of each weight matrix's gradient statistics (Vyas et al., 2024)."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from gdldsl.torch_internals import add_each, multiply_each
from gdldsl.training.devices import WITHOUT_FLOAT64

MOMENTUM, DECAY = 0.95, 0.99
REFRESH = 20  # steps between two searches for the bases
LARGEST_SIDE = 512  # a longer side of a matrix keeps its own basis

# Where the gradients have not yet spanned a matrix's side, rounding would choose the eigenvectors,
# and then the steps. float64 is for runs that can be repeated, so there a fixed ramp on the
# diagonal chooses them, and a direction with next to no gradient takes next to no step.
RAMP, LEAST_SPREAD = 1e-4, 1e-3  # beside the trace, and the largest spread


def _factorable(matrices: Tensor) -> Tensor:
    """MPS has no float64, and not every factorization."""
    return matrices.cpu() if matrices.device.type in WITHOUT_FLOAT64 else matrices


class _Stack:
    """Weights of one shape, as matrices [n, rows, columns] that are updated together."""

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights, first = weights, weights[0]
        columns = first.shape[-1] if first.dim() else 1
        self.shape = len(weights), first.numel() // columns, columns
        self.mean, self.square = first.new_zeros(self.shape), first.new_zeros(self.shape)
        turns = min(self.shape[1:]) > 1
        sides = [side for side in (1, 2) if turns and self.shape[side] <= LARGEST_SIDE]
        self.moments = {
            side: first.new_zeros(len(weights), *[self.shape[side]] * 2) for side in sides
        }
        self.bases: dict[int, Tensor] = {}
        self.is_steadied = first.dtype == torch.float64

    def _turned(self, x: Tensor, back: bool = False) -> Tensor:
        for side, basis in self.bases.items():
            basis = basis.mT if back else basis
            x = basis.mT @ x if side == 1 else x @ basis
        return x

    def _refresh(self) -> None:
        """One step of orthogonal iteration, which keeps each direction beside its second moment."""
        for side, moment in self.moments.items():
            if self.is_steadied:
                trace, count = moment.diagonal(0, 1, 2).sum(1, keepdim=True), self.shape[side]
                ramp = torch.arange(count, 0, -1, dtype=moment.dtype, device=moment.device) / count
                moment = moment + ((RAMP * trace + 1e-16) * ramp).diag_embed()
            if side not in self.bases:
                vectors = torch.linalg.eigh(_factorable(moment).double())[1]
                self.bases[side] = vectors.flip(2).to(moment.dtype).to(moment.device)
                continue
            image = moment @ self.bases[side]
            order = (self.bases[side] * image).sum(1).argsort(1, descending=True)
            self.square = self.square.take_along_dim(order.unsqueeze(3 - side), side)
            image = _factorable(image.take_along_dim(order[:, None], 2))
            self.bases[side] = torch.linalg.qr(image)[0].to(moment.device)

    def changes(self, step: int) -> tuple[Tensor, ...]:
        """For each weight, the direction to descend along at `step`, from 0."""
        gradient = torch.stack([cast(Tensor, w.grad) for w in self.weights]).view(self.shape)
        for side, moment in self.moments.items():
            factor = gradient if side == 1 else gradient.mT
            moment.baddbmm_(factor, factor.mT, beta=DECAY, alpha=1 - DECAY)
        if step % REFRESH == 0:
            self._refresh()
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.square.lerp_(self._turned(gradient).square(), 1 - DECAY)
        spread = (self.square / (1 - DECAY ** (step + 1))).sqrt() + 1e-8
        if self.is_steadied:
            spread = spread + LEAST_SPREAD * spread.amax((1, 2), keepdim=True)
        # Just after a basis changes, a direction's second moment can be far too small.
        change = (self._turned(self.mean) / (1 - MOMENTUM ** (step + 1)) / spread).clamp(-3, 3)
        return self._turned(change, back=True).view(-1, *self.weights[0].shape).unbind()

    def state(self) -> dict[str, Any]:
        moments, bases = list(self.moments.values()), [basis.mT for basis in self.bases.values()]
        return {"mean": self.mean, "square": self.square, "moments": moments, "bases": bases}

    def restore(self, state: dict[str, Any]) -> None:
        self.mean.copy_(state["mean"])
        self.square.copy_(state["square"])
        for moment, stored in zip(self.moments.values(), state["moments"], strict=True):
            moment.copy_(stored)
        # Column by column in memory, as they were: the order changes how products round.
        bases = [stored.to(self.mean.device).mT for stored in state["bases"]]
        self.bases = dict(zip(self.moments, bases, strict=False))  # none before the first step


class Soap:
    """On small networks that are fitted very closely, it needs several times fewer steps."""

    def __init__(self, weights: Sequence[Tensor], weight_decay: float = 0.0) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            if weight.numel():
                by_shape.setdefault(weight.shape, []).append(weight)
        self.stacks, self.steps = list(map(_Stack, by_shape.values())), 0
        self.weight_decay = weight_decay

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Every weight must have a gradient."""
        for stack in self.stacks:
            if self.weight_decay:
                multiply_each(stack.weights, 1 - rate * self.weight_decay)
            add_each(stack.weights, stack.changes(self.steps), alpha=-rate)
        self.steps += 1

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "stacks": [stack.state() for stack in self.stacks]}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for stack, stored in zip(self.stacks, state["stacks"], strict=True):
            stack.restore(stored)
