"""A training step of Fourier layers, beside neuraloperator's."""

import math
from statistics import median
from typing import NamedTuple

import torch
from neuralop.layers.spectral_convolution import SpectralConv
from neuralop.models import FNO
from torch import Tensor, nn

from benchmarks.report import Figure, machine, parser_for, positive, publish
from benchmarks.timing import Step, interleaved_seconds, peak_bytes
from gdldsl.compiler import compile_text

FILTER = """model Filter {{
  domain cells = grid(dims={dims}, wrap=true)
  symmetry shift(cells)
  input x: scalar[{width}] on cells
  output y: scalar[{width}] on cells = linear(x, within=spectrum(cells, {modes}), bias=false)
}}"""
OPERATOR = """model Operator {{
  domain cells = grid(dims={dims}, wrap=true)
  symmetry shift(cells)
  symmetry mirror(cells)
  input x: vector(cells) on cells
  output y: vector(cells) on cells =
    local(x, within=spectrum(cells, {modes}), depth=4, width={width})
}}"""


class Workload(NamedTuple):
    """One filter, or else a whole `operator` of four layers."""

    samples: int
    shape: tuple[int, ...]
    modes: int
    width: int
    operator: bool = False

    def __str__(self) -> str:
        kind, cells = (
            "Four layers" if self.operator else "One filter",
            "x".join(map(str, self.shape)),
        )
        return f"{kind}: {self.samples} of {cells}, {self.modes} modes, width {self.width}"


# The second and third, and the fifth and sixth, differ by ten times the cells.
WORKLOADS = [
    Workload(32, (16,), 8, 32),
    Workload(8, (1024,), 16, 64),
    Workload(8, (10240,), 16, 64),
    Workload(8, (2048,), 512, 32),
    Workload(4, (64, 64), 12, 32),
    Workload(4, (128, 320), 12, 32),
    Workload(4, (64, 64), 32, 32),
    Workload(32, (16,), 8, 32, operator=True),
    Workload(8, (1024,), 16, 64, operator=True),
    Workload(8, (64, 64), 12, 32, operator=True),
]


def twin(model: nn.Module, work: Workload) -> nn.Module:
    """neuraloperator's layer with the same filter, which the responses to impulses give."""
    dims, sides = len(work.shape), (2 * work.modes,) * len(work.shape)
    impulses = torch.zeros(work.width, work.width, math.prod(sides))
    impulses[:, :, 0] = torch.eye(work.width)
    axes = tuple(range(-dims, 0))
    with torch.no_grad():
        weight = torch.fft.rfftn(model(impulses.unflatten(2, sides)), dim=axes)[..., : work.modes]
        for axis in axes[:-1]:
            weight = torch.fft.fftshift(weight, axis).narrow(axis, 1, 2 * work.modes - 1)
        peer = SpectralConv(work.width, work.width, [2 * work.modes - 1] * dims, bias=False)
        peer.weight.tensor.copy_(weight)
    return peer


def assert_agreement(model: nn.Module, peer: nn.Module, x: Tensor) -> None:
    """Of the outputs, and of their gradients by the input."""
    seed = torch.randn_like(x)
    own, other = ((y, *torch.autograd.grad(y, x, seed)) for y in (model(x), peer(x)))
    for found, expected in zip(own, other, strict=True):
        assert (found - expected).abs().max() <= 1e-4 * expected.abs().max()


class FusedAdam:
    """It takes no complex weights, so it gets views of their real and imaginary parts."""

    def __init__(self, model: nn.Module, rate: float) -> None:
        self.weights = list(model.parameters())
        self.views = [_real(weight.detach()) for weight in self.weights]
        self.optimizer = torch.optim.Adam(self.views, rate, fused=True)

    def step(self, loss: Tensor) -> None:
        loss.backward()
        for weight, view in zip(self.weights, self.views, strict=True):
            view.grad, weight.grad = _real(weight.grad), None
        self.optimizer.step()
        self.optimizer.zero_grad()


def _real(x: Tensor) -> Tensor:
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def training_step(model: nn.Module, x: Tensor, *shape: tuple[int, ...]) -> Step:
    adam = FusedAdam(model, 1e-4)

    def step() -> None:
        adam.step((model(x, *shape) - 1).square().mean())
        x.grad = None

    return step


def compare(work: Workload, repeats: int, device: torch.device) -> Figure:
    dims = len(work.shape)
    text = (OPERATOR if work.operator else FILTER).format(dims=dims, **work._asdict())
    model = compile_text(text).model_class()()
    x = torch.randn(work.samples, dims if work.operator else work.width, *work.shape)
    x = x.to(device)
    if work.operator:
        modes = (2 * work.modes - 1,) * dims
        peer = FNO(modes, dims, dims, work.width, n_layers=4, positional_embedding=None)
        given = (x,)
    else:
        peer = twin(model, work)
        assert_agreement(model, peer, x.detach().cpu().requires_grad_())
        # As within its network, each layer gets its own layout, and passes a gradient back.
        model, last = model.y.filter_x, x.flatten(2).mT.contiguous()
        given = last.requires_grad_(), work.shape
        x.requires_grad_()
    steps = {
        "gdlc": training_step(model.to(device), *given),
        "peer": training_step(peer.to(device), x),
    }
    interleaved_seconds(steps, 2, device)
    own, other = map(median, interleaved_seconds(steps, repeats, device).values())
    memory = peak_bytes(steps["gdlc"], device) / peak_bytes(steps["peer"], device)
    return Figure(str(work), own, other, "neuraloperator", memory)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--repeats", type=positive, default=15, help="timed steps of each model")
    args = parser.parse_args()
    print(machine(args.device), flush=True)
    publish([compare(work, args.repeats, args.device) for work in WORKLOADS], args.figures)


if __name__ == "__main__":
    main()
