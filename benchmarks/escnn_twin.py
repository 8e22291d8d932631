"""The stack of D4 convolutions in escnn, and its weights carried over to the generated model.

escnn's basis of kernels is the smaller one, so the weights go from there to here.
"""

import itertools
import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from gdldsl.kernels.grid.convolution import whole_kernel

GROUP = 8


class EscnnStack(nn.Module):
    def __init__(self, inputs: int, channels: int, depth: int, classes: int) -> None:
        from escnn import gspaces
        from escnn import nn as enn

        super().__init__()
        warnings.filterwarnings("ignore", module="escnn")
        space = gspaces.flipRot2dOnR2(4)
        self.fields = enn.FieldType(space, [space.trivial_repr] * inputs)
        state = enn.FieldType(space, [space.regular_repr] * (channels // GROUP))
        self.convolutions = [
            enn.R2Conv(a, state, 3, 1) for a in [self.fields] + [state] * (depth - 1)
        ]
        layers = ((each, enn.LeakyReLU(state, 0.1, inplace=True)) for each in self.convolutions)
        self.body = enn.SequentialModule(*itertools.chain(*layers))
        self.head = nn.Linear(channels // GROUP, classes)

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.body(self.fields(x)).tensor.amax((2, 3))
        return self.head(pooled.unflatten(1, (-1, GROUP)).sum(2))


def _places(filters: Tensor) -> list[int]:
    """Which of the `filters` [8, ..., 3, 3] is each turn and mirror image of the first."""
    images = (image.rot90(k, (-2, -1)) for image in (filters[0], filters[0].mT) for k in range(4))
    return [int((filters - image).flatten(1).norm(dim=1).argmin()) for image in images]


def _assign(parameter: Tensor, expand: Any, wanted: Tensor) -> None:
    """Each entry of `expand()` is a constant plus one of `parameter`, which takes their mean."""
    parameter.data.zero_()
    found = expand()
    sums, counts = (
        torch.autograd.grad(found, parameter, each, retain_graph=True)[0]
        for each in (wanted.view_as(found) - found, torch.ones_like(found))
    )
    parameter.data.copy_(sums / counts)


def copy_weights(theirs: EscnnStack, ours: Any) -> None:
    layers = [ours.state.embed_image, *(layer.convolve for layer in ours.state.layers)]
    expanded = [each.expand_parameters() for each in theirs.convolutions]
    copies = len(expanded[0][0]) // GROUP
    first = whole_kernel(layers[0])[:, 0, :, ::copies].permute(2, 1, 0).unflatten(2, (3, 3))
    element = dict(zip(_places(first), _places(expanded[0][0][:GROUP]), strict=True))
    # Our features run over the group and then the copies, and theirs the other way round.
    order = [copy * GROUP + element[place] for place in range(GROUP) for copy in range(copies)]
    for layer, (kernel, bias) in zip(layers, expanded, strict=True):
        kernel = kernel[order] if layer is layers[0] else kernel[order][:, order]
        wanted = kernel.flatten(2).permute(2, 1, 0).detach().contiguous()
        _assign(layer.weight, partial(whole_kernel, layer), wanted)
        _assign(layer.bias, layer.offset, bias[order].detach())
    head = ours.kind.from_kind_pool
    head.weight.data.copy_(theirs.head.weight.T)
    head.bias.data.copy_(theirs.head.bias)


def assert_agreement(theirs: EscnnStack, ours: nn.Module, image: Tensor) -> None:
    """In the outputs, their gradients by the image, and their slope along a step of the weights.

    The bases of weights differ, so escnn steps along its gradient, and the step is copied over.
    """
    copy_weights(theirs, ours)
    image, models = image.clone().requires_grad_(), (ours, theirs)
    outputs = [model(image) for model in models]
    (by_image, *by_ours), (by_image_too, *by_theirs) = (
        torch.autograd.grad(y.square().sum(), [image, *model.parameters()])
        for y, model in zip(outputs, models, strict=True)
    )
    before = [parameters_to_vector(model.parameters()).detach() for model in models]
    step = parameters_to_vector(by_theirs) / parameters_to_vector(by_theirs).norm()
    vector_to_parameters(before[1] + step, theirs.parameters())
    copy_weights(theirs, ours)
    our_step = parameters_to_vector(ours.parameters()).detach() - before[0]
    slopes = parameters_to_vector(by_ours) @ our_step, parameters_to_vector(by_theirs) @ step
    # Rounding may move a maximum, and with it a little of the gradient.
    for (one, other), limit in ((outputs, 1e-4), ((by_image, by_image_too), 1e-2), (slopes, 1e-3)):
        assert (one - other).norm() < limit * one.norm(), "escnn computes another function"
