"""SOAP: Adam in the eigenbasis of each weight matrix's gradient statistics (Vyas et al., 2024)."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from gdldsl.torch_internals import add_each, multiply_each
from gdldsl.training.devices import WITHOUT_FLOAT64

DECAY = 0.99
REFRESH = 20  # steps between two searches for the bases

# Where the gradients have not yet spanned a matrix's side, rounding would choose the eigenvectors,
# and then the steps. float64 is for runs that can be repeated, so there a fixed ramp on the
# diagonal chooses them, and a direction with next to no gradient takes next to no step.
RAMP, LEAST_SPREAD = 1e-4, 1e-3  # beside the trace, and the largest spread


class SoapSettings(NamedTuple):
    momentum: float = 0.95
    largest_side: int = 512  # a longer side of a matrix keeps its own basis


USUAL_SOAP = SoapSettings()


def _factorable(matrices: Tensor) -> Tensor:
    """MPS has no float64, and not every factorization."""
    return matrices.cpu() if matrices.device.type in WITHOUT_FLOAT64 else matrices


class _Stack:
    """Weights of one shape, as matrices [n, rows, columns] that are turned together.

    `memory` is [3, their numbers]. It holds the `mean` and `square` of the turned gradients, and
    the `work`, which is by turns the gradient, its spread and the change.
    """

    def __init__(self, weights: list[Tensor], memory: Tensor, largest_side: int) -> None:
        self.weights, first = weights, weights[0]
        columns = first.shape[-1] if first.dim() else 1
        self.shape = len(weights), first.numel() // columns, columns
        self.mean, self.square, self.work = (row.view(self.shape) for row in memory)
        self.by_weight = self.work.view(len(weights), *first.shape)
        turns = min(self.shape[1:]) > 1
        sides = [side for side in (1, 2) if turns and self.shape[side] <= largest_side]
        self.moments = {
            side: first.new_zeros(len(weights), *[self.shape[side]] * 2) for side in sides
        }
        self.bases: dict[int, Tensor] = {}
        self.is_steadied = first.dtype == torch.float64

    def turn(self, x: Tensor, back: bool = False) -> None:
        """Into the bases or out of them, in place."""
        turned = x
        for side, basis in self.bases.items():
            basis = basis.mT if back else basis
            turned = basis.mT.bmm(turned) if side == 1 else turned.bmm(basis)
        if self.bases:
            x.copy_(turned)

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
            self.square.copy_(self.square.take_along_dim(order.unsqueeze(3 - side), side))
            image = _factorable(image.take_along_dim(order[:, None], 2))
            self.bases[side] = torch.linalg.qr(image)[0].to(moment.device)

    def take_gradients(self, refreshes: bool) -> None:
        """Adds them to the moments, and leaves them turned in `work`."""
        torch.stack([cast(Tensor, weight.grad) for weight in self.weights], out=self.by_weight)
        for side, moment in self.moments.items():
            factor = self.work if side == 1 else self.work.mT
            moment.baddbmm_(factor, factor.mT, beta=DECAY, alpha=1 - DECAY)
        if refreshes:
            self.turn(self.mean, back=True)
            self._refresh()
            self.turn(self.mean)
        self.turn(self.work)

    def state(self) -> dict[str, Any]:
        moments, bases = list(self.moments.values()), [basis.mT for basis in self.bases.values()]
        return {"turned_mean": self.mean, "square": self.square, "moments": moments, "bases": bases}

    def restore(self, state: dict[str, Any]) -> None:
        self.square.copy_(state["square"])
        for moment, stored in zip(self.moments.values(), state["moments"], strict=True):
            moment.copy_(stored)
        # Column by column in memory, as they were: the order changes how products round.
        bases = [stored.to(self.mean.device).mT for stored in state["bases"]]
        self.bases = dict(zip(self.moments, bases, strict=False))  # none before the first step
        if "turned_mean" in state:
            self.mean.copy_(state["turned_mean"])
        else:  # format 1 has it in the weights' own basis
            self.turn(self.mean.copy_(state["mean"]))


class Soap:
    """On small networks that are fitted very closely, it needs several times fewer steps."""

    def __init__(
        self,
        weights: Sequence[Tensor],
        weight_decay: float = 0.0,
        settings: SoapSettings = USUAL_SOAP,
    ) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            if weight.numel():
                by_shape.setdefault(weight.shape, []).append(weight)
        sizes = [shape.numel() * len(alike) for shape, alike in by_shape.items()]
        # One block for all stacks, since on small ones an operation costs more than its numbers.
        self._memory = weights[0].new_zeros(3, sum(sizes))
        parts = zip(by_shape.values(), self._memory.split(sizes, 1), strict=True)
        self.stacks = [_Stack(alike, memory, settings.largest_side) for alike, memory in parts]
        self._weights = [weight for stack in self.stacks for weight in stack.weights]
        self._changes = [change for stack in self.stacks for change in stack.by_weight]
        self.steps, self.weight_decay, self.momentum = 0, weight_decay, settings.momentum

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Every weight must have a gradient."""
        for stack in self.stacks:
            stack.take_gradients(refreshes=self.steps % REFRESH == 0)
        self.steps += 1
        self._adam()
        for stack in self.stacks:
            stack.turn(stack.work, back=True)
        if self.weight_decay:
            multiply_each(self._weights, 1 - rate * self.weight_decay)
        add_each(self._weights, self._changes, alpha=-rate)

    def _adam(self) -> None:
        """Replaces the turned gradients by the directions to descend along."""
        mean, square, work = self._memory
        mean.lerp_(work, 1 - self.momentum)
        square.lerp_(work.square_(), 1 - DECAY)
        torch.div(square, 1 - DECAY**self.steps, out=work).sqrt_().add_(1e-8)
        for stack in self.stacks:
            if stack.is_steadied:
                stack.work.add_(stack.work.amax((1, 2), keepdim=True), alpha=LEAST_SPREAD)
        # Just after a basis changes, a direction's second moment can be far too small.
        torch.div(mean, work, out=work).div_(1 - self.momentum**self.steps).clamp_(-3, 3)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "stacks": [stack.state() for stack in self.stacks]}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        for stack, stored in zip(self.stacks, state["stacks"], strict=True):
            stack.restore(stored)
