"""The neighbour searches on two numbers of points at equal density, and the ratios of the costs."""

import argparse
import math
from statistics import median

import torch

from benchmarks.report import machine, milliseconds, positive, print_table
from benchmarks.timing import Step, interleaved_seconds, peak_bytes
from gdldsl.kernels import with_kernel
from gdldsl.runtime.geometry.search import nearest_points, within_periodic_radius, within_radius
from gdldsl.runtime.segments import Segments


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
    small, large = (searches(count, args.neighbours, args.device) for count in args.points)
    header = ["Search", *(f"{count:,} points" for count in args.points), "Time", "Memory"]
    rows = [compare(name, small[name], large[name], args.repeats, args.device) for name in small]
    print_table(header, rows)


if __name__ == "__main__":
    main()
