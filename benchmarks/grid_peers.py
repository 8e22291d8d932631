"""The same stacks of convolutions in plain PyTorch and in escnn."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Stages = Sequence[Sequence[int]]
"""The channels after each convolution, stage by stage. The grid is halved between stages."""


def convolutions(
    channels: Sequence[int], width: int = 3, batch_norm: bool = False, padding: str = "zeros"
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise(channels):
        layers.append(nn.Conv2d(before, after, width, padding=width // 2, padding_mode=padding))  # type: ignore[arg-type]
        layers += [nn.BatchNorm2d(after)] * batch_norm + [nn.LeakyReLU(0.1)]
    return nn.Sequential(*layers)


def _head(features: int, hidden: int, classes: int) -> nn.Module:
    if not hidden:
        return nn.Linear(features, classes)
    return nn.Sequential(nn.Linear(features, hidden), nn.SiLU(), nn.Linear(hidden, classes))


class PlainClassifier(nn.Module):
    def __init__(
        self, inputs: int, stages: Stages, width: int, hidden: int, batch_norm: bool = False
    ) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for stage in stages:
            layers += [nn.AvgPool2d(2)] * bool(layers)
            layers.append(convolutions([inputs, *stage], width, batch_norm))
            inputs = stage[-1]
        self.body, self.head = nn.Sequential(*layers), _head(inputs, hidden, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.body(x.contiguous(memory_format=torch.channels_last))
        result: Tensor = self.head(x.amax((2, 3)))
        return result


class PlainSegment(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.detail, self.context = convolutions([3, 32, 32]), convolutions([32, 64, 64, 64])
        self.region = nn.Sequential(convolutions([96, 32, 32]), nn.Conv2d(32, 4, 1))

    def forward(self, x: Tensor) -> Tensor:
        detail = self.detail(x.contiguous(memory_format=torch.channels_last))
        context = F.interpolate(self.context(F.avg_pool2d(detail, 2)), scale_factor=2)
        result: Tensor = self.region(torch.cat([detail, context], 1))
        return result


class PlainFlow(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = convolutions([3, 64, 64, 64, 64], padding="circular")
        self.head = nn.Conv2d(64, 3, 1)

    def forward(self, pressure: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
        x = torch.cat([pressure[:, None], velocity], 1)
        y = self.head(self.body(x.contiguous(memory_format=torch.channels_last)))
        return y[:, :2], y[:, 2]


class EscnnClassifier(nn.Module):
    """Regular fields under `turns` turns, with or without `mirrors`, pooled over the group."""

    def __init__(
        self,
        inputs: int,
        stages: Stages,
        width: int,
        hidden: int,
        turns: int,
        mirrors: bool = False,
        batch_norm: bool = False,
    ) -> None:
        from escnn import gspaces
        from escnn import nn as enn

        super().__init__()
        warnings.filterwarnings("ignore", module="escnn")
        space = (gspaces.flipRot2dOnR2 if mirrors else gspaces.rot2dOnR2)(turns)
        self.fields = fields = enn.FieldType(space, [space.trivial_repr] * inputs)
        layers: list[Any] = []
        for stage in stages:
            layers += [enn.PointwiseAvgPool2D(fields, 2)] * bool(layers)
            for channels in stage:
                copies = channels // space.regular_repr.size
                before, fields = fields, enn.FieldType(space, [space.regular_repr] * copies)
                layers.append(enn.R2Conv(before, fields, width, width // 2, bias=not batch_norm))
                layers += [enn.InnerBatchNorm(fields)] * batch_norm
                layers.append(enn.ReLU(fields, inplace=True))
        self.body, self.pool = enn.SequentialModule(*layers), enn.GroupPooling(fields)
        self.head = _head(len(fields), hidden, 10)

    def forward(self, x: Tensor) -> Tensor:
        y = self.body(self.fields(x))
        pooled = self.pool(y.type(y.tensor.amax((2, 3), keepdim=True)))
        result: Tensor = self.head(pooled.tensor.flatten(1))
        return result
