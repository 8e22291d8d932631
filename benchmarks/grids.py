"""A training step on grids, beside a plain channels-last CNN and escnn."""

import importlib.util
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.checkout import SPECS
from benchmarks.escnn_twin import EscnnStack, assert_agreement
from benchmarks.grid_peers import PlainClassifier, PlainFlow, PlainSegment
from benchmarks.report import Figure, machine, milliseconds, parser_for, positive, publish
from benchmarks.timing import Step, interleaved_seconds, peak_bytes, seconds
from gdldsl.compiler import compile_text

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


def workloads() -> dict[str, Workload]:
    def text(name: str) -> str:
        return (SPECS / f"{name}.gdl").read_text()

    return {
        "stack": Workload(
            STACK,
            [(32, 3, 32, 32)],
            lambda: PlainClassifier(3, [[64] * 4], 3, 0),
        ),
        "digits": Workload(
            text("digits"),
            [(64, 1, 28, 28)],
            lambda: PlainClassifier(1, DIGITS, 3, 64),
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


def compare(name: str, work: Workload, repeats: int, device: torch.device) -> list[Figure]:
    inputs = [torch.randn(shape, device=device) for shape in work.shapes]
    # A class that is loaded afresh has solved for none of its kernels yet.
    fresh = [compile_text(work.spec).model_class() for _ in range(5)]
    build = median(seconds(each, device) for each in fresh)
    print(f"{name}: built in {milliseconds(build)}", flush=True)
    models = {"gdlc": fresh[0](), "plain CNN": work.plain().to(memory_format=torch.channels_last)}  # type: ignore[call-overload]
    if name == "stack" and importlib.util.find_spec("escnn"):
        models["escnn"] = twin = EscnnStack(3, 64, 4, 10)
        assert_agreement(twin, models["gdlc"], inputs[0].cpu())
    steps = {key: training_step(model.to(device), inputs) for key, model in models.items()}
    interleaved_seconds(steps, 3, device)
    times = interleaved_seconds(steps, repeats, device)
    own, work_done = median(times.pop("gdlc")), f"Group convolutions: {name}"
    peaks = {key: peak_bytes(step, device) for key, step in steps.items()}
    return [
        Figure(work_done, own, median(found), peer, peaks["gdlc"] / peaks[peer])
        for peer, found in times.items()
    ]


def main() -> None:
    parser, known = parser_for(__doc__), workloads()
    parser.add_argument("--workloads", nargs="+", choices=list(known), default=list(known))
    parser.add_argument("--repeats", type=positive, default=40, help="timed steps of each model")
    args = parser.parse_args()
    print(machine(args.device), flush=True)
    found = (compare(name, known[name], args.repeats, args.device) for name in args.workloads)
    publish([figure for figures in found for figure in figures], args.figures)


if __name__ == "__main__":
    main()
