"""A training step on grids, beside a plain channels-last CNN and escnn."""

import argparse
import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.grid_peers import EscnnClassifier, PlainClassifier, PlainFlow, PlainSegment
from benchmarks.report import machine, milliseconds, positive, print_table
from benchmarks.timing import Step, interleaved_seconds, seconds
from gdldsl.compiler import compile_text

SPECS = Path(__file__).parent.parent / "specs"
STACK = """model Stack {
  domain pixels = grid(dims=2)
  symmetry shift(pixels)
  symmetry rotate(pixels)
  symmetry mirror(pixels)
  input image: scalar[3] on pixels
  stage state = local(image, within=window(pixels, 3), depth=4, width=64)
  output kind: category(10) = linear(pool(state, over=pixels, by="max"))
}"""
DIGITS = [[32, 32], [64, 64], [128, 128]]
Build = Callable[[], nn.Module]


class Workload(NamedTuple):
    spec: str
    shapes: list[tuple[int, ...]]
    plain: Build
    escnn: Build | None = None


def workloads() -> dict[str, Workload]:
    def text(name: str) -> str:
        return (SPECS / f"{name}.gdl").read_text()

    return {
        "stack": Workload(
            STACK,
            [(32, 3, 32, 32)],
            lambda: PlainClassifier(3, [[64] * 4], 3, 0),
            lambda: EscnnClassifier(3, [[64] * 4], 3, 0, turns=4, mirrors=True),
        ),
        "digits": Workload(
            text("digits"),
            [(64, 1, 28, 28)],
            lambda: PlainClassifier(1, DIGITS, 3, 64),
            lambda: EscnnClassifier(1, DIGITS, 3, 64, turns=4),
        ),
        "segment": Workload(text("segment"), [(8, 3, 64, 64)], PlainSegment),
        "flow": Workload(text("flow"), [(32, 32, 32), (32, 2, 32, 32)], PlainFlow),
    }


def training_step(model: nn.Module, inputs: list[Tensor]) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        result = model(*inputs)
        outputs = [result] if isinstance(result, Tensor) else result
        torch.stack([(each - 1).square().mean() for each in outputs]).sum().backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    return step


def compare(name: str, work: Workload, repeats: int, device: torch.device) -> list[str]:
    inputs = [torch.randn(shape, device=device) for shape in work.shapes]
    # A class that is loaded afresh has solved for none of its kernels yet.
    fresh = [compile_text(work.spec).model_class() for _ in range(5)]
    build = median(seconds(each, device) for each in fresh)
    models = {"gdlc": fresh[0](), "plain": work.plain().to(memory_format=torch.channels_last)}  # type: ignore[call-overload]
    if work.escnn and importlib.util.find_spec("escnn"):
        models["escnn"] = work.escnn()
    steps = {key: training_step(model.to(device), inputs) for key, model in models.items()}
    interleaved_seconds(steps, 3, device)
    times = interleaved_seconds(steps, repeats, device)

    def ratio(peer: str) -> str:
        pairs = zip(times["gdlc"], times.get(peer, ()), strict=False)
        return f"{median(a / b for a, b in pairs):.2f}" if peer in times else ""

    typical = [milliseconds(median(times[k])) if k in times else "" for k in (*models, "escnn")]
    return [name, *typical[:3], ratio("plain"), ratio("escnn"), milliseconds(build)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    known = workloads()
    parser.add_argument("--workloads", nargs="+", choices=list(known), default=list(known))
    parser.add_argument("--repeats", type=positive, default=60, help="timed steps of each model")
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args()
    print(machine(args.device), flush=True)
    run = functools.partial(compare, repeats=args.repeats, device=args.device)
    header = ["Workload", "gdlc", "Plain CNN", "escnn", "/ plain", "/ escnn", "Building"]
    print_table(header, [run(name, known[name]) for name in args.workloads])


if __name__ == "__main__":
    main()
