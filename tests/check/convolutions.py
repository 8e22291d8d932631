"""Hand-written layers on 2-D grids, `[B, C, H, W]`."""

import torch
import torch.nn.functional as F
from torch import nn


class Isotropic(nn.Module):
    """A 3 x 3 convolution that no turn or mirror changes, then a nonlinearity."""

    def __init__(self, inputs, outputs, wrap=False, dilation=1):
        super().__init__()
        self.rings = nn.Parameter(torch.randn(outputs, inputs, 3) / (9 * inputs) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.mode, self.dilation = "circular" if wrap else "constant", dilation

    def forward(self, x):
        kernel = self.rings[..., torch.tensor([[2, 1, 2], [1, 0, 1], [2, 1, 2]])]
        x = F.pad(x, [self.dilation] * 4, self.mode)
        return F.conv2d(x, kernel, self.bias, dilation=self.dilation).tanh()


def plain_halved(x):
    """Blocks start at the first cell, so on an odd side they are off centre."""
    return F.avg_pool2d(x, 2, ceil_mode=True)


def centred_halved(x):
    return F.avg_pool2d(x, [2 + n % 2 for n in x.shape[2:]], 2, [n % 2 for n in x.shape[2:]])


def even_halved(x):
    if any(n % 2 for n in x.shape[2:]):
        raise ValueError("the sides must be even")
    return plain_halved(x)


def ramp(x):
    """Tells each row where it is."""
    return x + 0.01 * torch.arange(x.shape[-2])[:, None]


class Stack(nn.Module):
    """Layers and plain functions, one after the other."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = steps
        self.layers = nn.ModuleList(step for step in steps if isinstance(step, nn.Module))

    def forward(self, x):
        for step in self.steps:
            x = step(x)
        return x


POOLS = {
    "sum": lambda x: x.sum((2, 3)),
    "mean": lambda x: x.mean((2, 3)),
    "max": lambda x: x.amax((2, 3)),
}
