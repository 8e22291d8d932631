"""Fixed scalings that keep a stage's numbers near 1, whatever the units of the data.

Each starts as the identity, and `gdlc train` sets it from the training data. One factor serves
all components and positions of a channel, and only invariant channels are shifted, so any values
keep the symmetry.
"""

import torch
from torch import Tensor, nn


class Standardize(nn.Module):
    """`(x - shift) * scale` for each channel of `x` [..., channels * components]."""

    scale: Tensor
    shift: Tensor | None

    def __init__(self, channels: int, centre: bool = False) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(channels, 1))
        self.register_buffer("shift", torch.zeros(channels, 1) if centre else None)

    def forward(self, x: Tensor) -> Tensor:
        x = x.unflatten(-1, (self.scale.shape[0], -1))
        centred = x if self.shift is None else x - self.shift
        return (centred * self.scale).flatten(-2)

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        """Gives `x` unit size. Channels of only 0 and 1 are indicators, and stay as they are."""
        values = x.unflatten(-1, (self.scale.shape[0], -1)).movedim(-2, 0).flatten(1).double()
        indicator = ((values == 0) | (values == 1)).all(1, keepdim=True)
        if self.shift is not None:
            mean = values.mean(1, keepdim=True)
            self.shift.copy_(torch.where(indicator, 0.0, mean))
            values = values - mean
        size = values.square().mean(1, keepdim=True).sqrt()
        self.scale.copy_(torch.where(indicator | (size < 1e-30), 1.0, 1 / size))


class Rescale(nn.Module):
    """`y * scale + shift` for each channel of `y` [..., channels * components]."""

    scale: Tensor
    shift: Tensor | None

    def __init__(self, channels: int, centre: bool = False) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(channels, 1))
        self.register_buffer("shift", torch.zeros(channels, 1) if centre else None)

    def forward(self, y: Tensor) -> Tensor:
        y = y.unflatten(-1, (self.scale.shape[0], -1)) * self.scale
        return (y if self.shift is None else y + self.shift).flatten(-2)
