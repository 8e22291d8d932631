"""The searches, with their steps and fades: against the plain formulas, and as they grow."""

import argparse
import math
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

from benchmarks.report import machine, milliseconds, positive, print_table
from benchmarks.timing import Step, interleaved_seconds, peak_bytes
from gdldsl.kernels import with_kernel
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.geometry.search import nearest_points, within_periodic_radius, within_radius
from gdldsl.runtime.segments import Segments, segment_sum

# Samples, the atoms of each, and whether they are periodic.
BATCHES = [(4, 9, False), (32, 21, False), (1, 500, False), (1, 8, True), (1, 500, True)]


def searches(count: int, neighbours: int, device: torch.device) -> dict[str, Step]:
    """Searches for about `neighbours` each of `count` points, uniform in a cube at density 1."""
    side, r = count ** (1 / 3), (3 * neighbours / (4 * math.pi)) ** (1 / 3)
    points = side * torch.rand(count, 3, device=device)
    cell = side * torch.eye(3, device=device).view(1, 9)
    owners = Segments(torch.zeros(count, dtype=torch.int64, device=device), 1)
    radius, periodic = with_kernel(within_radius), with_kernel(within_periodic_radius)
    nearest = with_kernel(nearest_points)
    return {
        "radius, open": lambda: radius("points", points, owners, r),
        "radius, periodic": lambda: periodic("points", points, owners, r, cell),
        "nearest, open": lambda: nearest("points", points, owners, neighbours),
    }


def batch(
    samples: int, atoms: int, is_periodic: bool, device: torch.device
) -> dict[str, Callable[[], Neighbourhood]]:
    """Neighbours within 5 Angstrom of atoms that have 12 cubic Angstrom each, by either way."""
    side = (12 * atoms) ** (1 / 3)
    points = (side * torch.rand(samples * atoms, 3, device=device)).requires_grad_()
    owners = Segments(torch.arange(samples, device=device).repeat_interleave(atoms), samples)
    cells = [side * torch.eye(3, device=device).view(1, 9).repeat(samples, 1)] * is_periodic
    formula: Callable[..., Neighbourhood] = within_periodic_radius if is_periodic else within_radius
    ways = {"kernel": with_kernel(formula), "plain": formula}
    return {name: partial(way, "points", points, owners, 5.0, *cells) for name, way in ways.items()}


def against_plain(samples: int, atoms: int, is_periodic: bool, device: torch.device) -> list[str]:
    steps = batch(samples, atoms, is_periodic, device)
    found, expected = (step() for step in steps.values())
    totals = (segment_sum(near.fade, near.graph.target) for near in (found, expected))
    torch.testing.assert_close(*totals)
    ours, plain = map(median, interleaved_seconds(steps, 25, device).values())
    name = f"{samples} x {atoms} atoms, {'periodic' if is_periodic else 'open'}"
    return [name, f"{len(found.steps):,}", f"{ours * 1e6:,.0f} us", f"{plain / ours:.0f}"]


def compare(name: str, small: Step, large: Step, repeats: int, device: torch.device) -> list[str]:
    steps = {"small": small, "large": large}
    interleaved_seconds(steps, 1, device)
    times = interleaved_seconds(steps, repeats, device)
    ratio = median(b / a for a, b in zip(times["small"], times["large"], strict=True))
    memory = peak_bytes(large, device) / peak_bytes(small, device)
    cells = (milliseconds(median(times[size])) for size in steps)
    return [name, *cells, f"{ratio:.1f}", f"{memory:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=positive, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--neighbours", type=positive, default=20, help="of a typical point")
    parser.add_argument("--repeats", type=positive, default=7, help="timed searches of each size")
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args()
    print(machine(args.device), flush=True)
    torch.manual_seed(0)
    print_table(
        ["Batch", "Edges", "Time", "Plain / ours"],
        [against_plain(*each, args.device) for each in BATCHES],
    )
    small, large = (searches(count, args.neighbours, args.device) for count in args.points)
    header = ["Search", *(f"{count:,} points" for count in args.points), "Time", "Memory"]
    rows = [compare(name, small[name], large[name], args.repeats, args.device) for name in small]
    print_table(header, rows)


if __name__ == "__main__":
    main()
