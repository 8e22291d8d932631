"""Fixed scalings that keep a stage's numbers near 1, whatever the units of the data.

Each starts as the identity, and `gdlc train` sets it from the training data. One factor serves all
entries of an orbit, and a shift is a constant that the group keeps, so any values keep the
symmetry.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gdldsl.runtime.entries import entry_orbits
from gdldsl.runtime.layouts import Layout


class _Scaling(nn.Module):
    """`scale` and `shift` are [channels, 1], or [channels, orbits] where training told those apart.

    `entries` says how the group moves the entries of a channel. With `centre`, all of them may be
    shifted alike; with `centre_orbits`, only some. A shift that dwarfs the spread has a
    `remainder`: both are float32 numbers, so that `.float()` cannot round their sum.
    """

    scale: Tensor
    shift: Tensor | None
    remainder: Tensor | None
    orbit: Tensor | None
    sign: Tensor | None

    def __init__(
        self,
        channels: int,
        centre: bool = False,
        entries: Layout | None = None,
        centre_orbits: bool = False,
    ) -> None:
        super().__init__()
        self.centre, self.entries, self.centre_orbits = centre, entries, centre_orbits
        self.register_buffer("scale", torch.ones(channels, 1))
        self.register_buffer("shift", torch.zeros(channels, 1) if centre else None)
        self.register_buffer("remainder", None)
        self.register_buffer("orbit", None, persistent=False)
        self.register_buffer("sign", None, persistent=False)
        self.register_load_state_dict_pre_hook(_Scaling._make_room)

    def _make_room(self, state: Mapping[str, Tensor], prefix: str, *_: object) -> None:
        """Takes the shape of the buffers in `state`, if that is one which they can have."""
        if (scale := state.get(f"{prefix}scale")) is None or scale.dim() != 2:
            return
        may_shift = self.centre or self.centre_orbits
        is_shifted = self.centre or (may_shift and f"{prefix}shift" in state)
        columns = 1
        if self.entries and (scale.shape[1] > 1 or (is_shifted and not self.centre)):
            found = entry_orbits(self.entries)
            columns = int(found.orbit.max()) + 1
            self.orbit, self.sign = (each.to(self.scale.device) for each in found)
        else:
            self.orbit = self.sign = None
        has_remainder = is_shifted and f"{prefix}remainder" in state
        shape = len(self.scale), columns
        for name, is_held in (("scale", True), ("shift", is_shifted), ("remainder", has_remainder)):
            if not is_held:
                setattr(self, name, None)
            elif getattr(getattr(self, name), "shape", None) != shape:
                setattr(self, name, self.scale.new_zeros(shape))

    def _by_entry(self, values: Tensor) -> Tensor:
        """[channels, orbits] -> [*axes, channels, components]"""
        return values if self.orbit is None else values[:, self.orbit].movedim(0, -2)

    def _offset(self, values: Tensor) -> Tensor:
        values = self._by_entry(values)
        return values if self.sign is None else values * self.sign.unsqueeze(-2)

    def factor(self) -> Tensor:
        return self._by_entry(self.scale)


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
