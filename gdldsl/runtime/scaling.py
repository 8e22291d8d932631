"""Fixed scalings that keep a stage's numbers near 1, whatever the units of the data.

Each starts as the identity, and `gdlc train` sets it from the training data. One factor serves all
entries of an orbit, and a shift is a constant that the group keeps, so any values keep the
symmetry.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


class StandardizeSize(nn.Module):
    """`x * scale` in the model's dtype, for `x` [..., channels * components]. It has no shift."""

    centre, orbits = False, None

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.ones(channels, 1))

    def forward(self, x: Tensor) -> Tensor:
        x = x.unflatten(-1, (self.scale.shape[0], -1))
        return (x.to(self.scale.dtype) * self.scale).flatten(-2)


class _Scaling(nn.Module):
    """`scale` and, with `centre`, `shift` are [channels, 1]. `orbits` may give them more columns.

    A shift that dwarfs the spread has a `remainder`, so that `.float()` cannot round their sum.
    """

    scale: Tensor
    shift: Tensor | None

    def __init__(self, channels: int, centre: bool = False, orbits: Any = None) -> None:
        super().__init__()
        self.centre, self.orbits = centre, orbits
        self.register_buffer("scale", torch.ones(channels, 1))
        self.register_buffer("shift", torch.zeros(channels, 1) if centre else None)
        self.register_buffer("remainder", None)
        self.register_load_state_dict_pre_hook(_Scaling._make_room)

    def _make_room(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        """Takes on the buffers that training has added to `state`."""
        if f"{prefix}scale" in state:
            if self.orbits:
                self.orbits.make_room(self, state[f"{prefix}scale"], f"{prefix}shift" in state)
            is_far = self.shift is not None and f"{prefix}remainder" in state
            self.remainder = torch.zeros_like(self.scale) if is_far else None

    def factor(self) -> Tensor:
        return self.orbits(self.scale) if self.orbits else self.scale

    def _offset(self, values: Tensor) -> Tensor:
        return self.orbits(values, is_signed=True) if self.orbits else values


class Standardize(_Scaling):
    """`(x - shift) * scale` in the model's dtype, for `x` [..., channels * components]."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.unflatten(-1, (self.scale.shape[0], -1))
        if self.remainder is None:
            x = x.to(self.scale.dtype)
        if self.shift is not None:
            x = x - self._offset(self.shift)
        if self.remainder is not None:
            x = (x - self._offset(self.remainder)).to(self.scale.dtype)
        return (x * self.factor()).flatten(-2)


class Rescale(_Scaling):
    """`y * scale + shift` for `y` [..., channels * components]; in float64 with a `remainder`."""

    def forward(self, y: Tensor) -> Tensor:
        y = y.unflatten(-1, (self.scale.shape[0], -1)) * self.factor()
        if self.remainder is not None:
            y = y.double() + self._offset(self.remainder)
        return (y if self.shift is None else y + self._offset(self.shift)).flatten(-2)
