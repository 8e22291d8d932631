"""The time to find a basis of the equivariant linear maps, beside EMLP."""

import argparse
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch

from benchmarks.report import machine, milliseconds, positive, print_table
from benchmarks.timing import seconds
from gdldsl.compiler import compile_text
from gdldsl.runtime.layouts import Index
from gdldsl.runtime.linear.orbits import signed_orbits

Generators = tuple[tuple[int, ...], ...]


class Problem(NamedTuple):
    title: str
    group: str  # a class of emlp.groups
    size: int | None  # its argument
    rank: int  # 1 for points, 2 for pairs
    dimension: int
    within_emlps_reach: bool = True


PROBLEMS = [
    Problem("S5, pairs to pairs", "S", 5, 2, 15),
    Problem("S8, pairs to pairs", "S", 8, 2, 15),
    Problem("Z64, points to points", "Z", 64, 1, 64),
    # These generate half of S24 x S24. The cube's own group has the dimension 9.
    Problem("EMLP's RubiksCube, points to points", "RubiksCube", None, 1, 6),
    Problem("S20, pairs to pairs", "S", 20, 2, 15, within_emlps_reach=False),
]


def run_emlp(python: Path, problem: Problem, repeats: int) -> dict[str, Any]:
    worker = Path(__file__).with_name("emlp_worker.py")
    arguments = [problem.group, problem.rank, repeats, *([problem.size] if problem.size else [])]
    done = subprocess.run(
        [python, worker, *map(str, arguments)],
        env=os.environ | {"TQDM_DISABLE": "1", "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"EMLP failed on {problem.title}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def solve(generators: Generators, rank: int) -> int:
    """The dimension, by the orbit solver with its cache emptied."""
    signed_orbits.cache_clear()
    root, _ = signed_orbits(*[Index("L", len(generators[0]), generators)] * (2 * rank))
    return int((root == torch.arange(len(root))).sum())


def cycles(image: tuple[int, ...]) -> list[list[int]]:
    found: list[list[int]] = []
    unseen = {i for i, moved in enumerate(image) if moved != i}
    while unseen:
        cycle = [min(unseen)]
        while image[cycle[-1]] != cycle[0]:
            cycle.append(image[cycle[-1]])
        found.append(cycle)
        unseen -= set(cycle)
    return found


def spec(problem: Problem, generators: Generators) -> str:
    moves = [f"cycle(L, {', '.join(map(str, cycles(image)))})" for image in generators]
    symmetries = [
        f"symmetry {move}" for move in (["permute(L)"] if problem.group == "S" else moves)
    ]
    on = ", ".join(["L"] * problem.rank)
    return f"""model Map {{
        domain L = labels({len(generators[0])})
        {" ".join(symmetries)}
        input x: scalar on {on}
        output y: scalar on {on} = linear(x, within=everywhere(L), bias=false)
    }}"""


def constructor(text: str) -> Callable[[], int]:
    """Builds the generated model with its solver's cache emptied, and counts its parameters."""
    model_class = compile_text(text).model_class()
    definitions = model_class.__init__.__globals__.values()
    caches = [function for function in definitions if hasattr(function, "cache_clear")]

    def construct() -> int:
        for cache in caches:
            cache.cache_clear()
        return sum(parameter.numel() for parameter in model_class().parameters())

    return construct


def checked_seconds(find: Callable[[], int], problem: Problem, repeats: int) -> list[float]:
    def step() -> None:
        dimension = find()
        assert dimension == problem.dimension, f"{problem.title}: gdlc finds {dimension}"

    return [seconds(step, torch.device("cpu")) for _ in range(repeats)]


def compare(problem: Problem, python: Path, repeats: int, emlp_repeats: int) -> list[str]:
    theirs = run_emlp(python, problem, 1 + emlp_repeats if problem.within_emlps_reach else 0)
    for dimension in theirs["dimensions"]:
        assert dimension == problem.dimension, f"{problem.title}: EMLP finds {dimension}"
    generators = tuple(map(tuple, theirs["generators"]))
    first, *solved = checked_seconds(lambda: solve(generators, problem.rank), problem, 1 + repeats)
    _, *built = checked_seconds(constructor(spec(problem, generators)), problem, 1 + repeats)
    emlp = ["", "", ""]
    if problem.within_emlps_reach:
        best, cold = min(theirs["seconds"]), theirs["seconds"][0]
        emlp = [f"{best / median(solved):,.0f}", milliseconds(best), milliseconds(cold)]
    ours = map(milliseconds, (median(solved), first, median(built)))
    print(f"{problem.title}: done, with {theirs['versions']}", flush=True)
    return [problem.title, str(problem.dimension), *emlp, *ours]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--emlp-python", type=Path, required=True, help="a Python that has EMLP")
    parser.add_argument("--repeats", type=positive, default=15, help="warm calls of gdlc")
    parser.add_argument("--emlp-repeats", type=positive, default=1, help="warm calls of EMLP")
    args = parser.parse_args()
    if not args.emlp_python.is_file():
        parser.error(f"--emlp-python: there is no file {args.emlp_python}")
    print(machine(torch.device("cpu")))
    rows = [compare(p, args.emlp_python, args.repeats, args.emlp_repeats) for p in PROBLEMS]
    header = ["Group, map", "Dimension", "EMLP / solver", "EMLP", "EMLP, first call"]
    print_table([*header, "Solver", "Solver, first call", "Generated model"], rows)


if __name__ == "__main__":
    main()
