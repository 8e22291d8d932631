"""The time and memory of a training step at one size, and at ten times that size."""

from collections.abc import Callable
from statistics import median

import torch

from benchmarks.checkout import SPECS
from benchmarks.contenders import generated
from benchmarks.grids import STACK, training_step
from benchmarks.pyg_models import LAYERS
from benchmarks.report import machine, milliseconds, parser_for, positive, print_table
from benchmarks.timing import Step, interleaved_seconds, peak_bytes
from benchmarks.workloads import random_batch
from gdldsl.compiler import compile_file, compile_text

POTENTIAL = SPECS / "potential.gdl"
VOLUME_OF_AN_ATOM = 20.0  # in cubic angstroms

Work = Callable[[int, torch.device], Step]


def on_edges(message: str) -> Work:
    def step(edges: int, device: torch.device) -> Step:
        batch = random_batch(1, edges // 10, edges, device, directed=message != "chebyshev")
        return generated(message, [batch]).step

    return step


def on_pixels(pixels: int, device: torch.device) -> Step:
    image = torch.randn(1, 3, 200, pixels // 200, device=device)
    return training_step(compile_text(STACK).model_class()().to(device), [image])


def on_atoms(atoms: int, device: torch.device) -> Step:
    """A rod, whose share of atoms at the surface stays as it grows. The search is part of it."""
    sides = torch.tensor([20, 20, atoms * VOLUME_OF_AN_ATOM / 400], device=device)
    inputs = [
        torch.randint(3, (atoms,), device=device),
        sides * torch.rand(atoms, 3, device=device),
    ]
    return training_step(compile_file(POTENTIAL).model_class()().to(device), inputs)


WORK: dict[str, tuple[Work, int]] = {
    **{f"edges, {message}": (on_edges(message), 100_000) for message in LAYERS},
    "pixels": (on_pixels, 20_000),
    "atoms": (on_atoms, 500),
}


def compare(name: str, repeats: int, device: torch.device) -> list[str]:
    work, size = WORK[name]
    steps = {"small": work(size, device), "large": work(10 * size, device)}
    interleaved_seconds(steps, 2, device)
    small, large = map(median, interleaved_seconds(steps, repeats, device).values())
    less, more = (peak_bytes(step, device) for step in steps.values())
    ratios = f"{large / small:.1f}", f"{more / less:.1f}"
    return [f"{size:,} {name}", milliseconds(small), milliseconds(large), *ratios]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--repeats", type=positive, default=5)
    args = parser.parse_args()
    print(machine(args.device), flush=True)
    torch.manual_seed(0)
    rows = [compare(name, args.repeats, args.device) for name in args.work]
    print_table(["From", "Step", "At ten times", "Time", "Memory"], rows)


if __name__ == "__main__":
    main()
