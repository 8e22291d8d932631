"""Each training step of the benchmarks, beside that of the module which another checkout makes.

Both get the same weights, and must agree. The other's module is timed twice, which shows the noise.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks import grids
from benchmarks.checkout import HERE, gdlc
from benchmarks.contenders import generated, spec_for
from benchmarks.pyg_models import LAYERS
from benchmarks.report import machine, milliseconds, positive, print_table
from benchmarks.timing import CPU, Step, interleaved_seconds
from benchmarks.workloads import Batch, random_batch
from gdldsl.compiler import compile_text
from gdldsl.loading import model_class
from gdldsl.training.compiling import compiled

FORCES = """model Forces {{
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  symmetry mirror(world)
  input at: point(world) on atoms
  output energy: scalar = pool(local(within=radius(at, 5), width=32, degree={}), over=atoms)
  output force: vector(world) on atoms = -gradient(energy, at)
}}"""


class Work(NamedTuple):
    name: str
    spec: str
    inputs: list[Tensor]
    step: Callable[[nn.Module], Step]
    repeats: int


def workloads(with_compiler: bool) -> Iterator[Work]:
    for title, sizes, count, repeats in (
        ("1,000,000 edges", (1, 100_000, 1_000_000), 1, 5),
        ("128 small graphs", (128, 25, 100), 8, 40),
    ):
        for message in LAYERS:
            batches = [random_batch(*sizes, CPU, message != "chebyshev") for _ in range(count)]
            step = functools.partial(_graph_step, message, batches)
            yield Work(f"{title}: {message}", spec_for(message), [*batches[0][:2]], step, repeats)
    for name, work in grids.workloads().items():
        images = [torch.randn(shape) for shape in work.shapes]
        step = functools.partial(grids.training_step, inputs=images)
        yield Work(f"Group convolutions: {name}", work.spec, images, step, 15)
    points = [28 * torch.rand(1_000, 3)]
    for degree in (1, 2):
        name, spec = f"l <= {degree} with forces", FORCES.format(degree)
        yield Work(name, spec, points, lambda model: grids.training_step(model, points), 11)
        if with_compiler:
            step = lambda model: grids.training_step(compiled(model), points)  # noqa: E731
            yield Work(f"{name}, compiled", spec, points, step, 11)


def _graph_step(message: str, batches: list[Batch], model: nn.Module) -> Step:
    return generated(message, batches, model).step


def class_from(checkout: Path, text: str, name: str) -> type[nn.Module]:
    """The model that `checkout` generates for the spec `text`."""
    with tempfile.TemporaryDirectory() as folder:
        (spec := Path(folder, "model.gdl")).write_text(text)
        gdlc("compile", spec, "--no-check", "-o", folder, checkout=checkout)
        return model_class(spec.with_suffix(".py").read_text(), name)


def models_of(work: Work, checkout: Path) -> dict[str, nn.Module]:
    ours = compile_text(work.spec)
    theirs = class_from(checkout, work.spec, ours.blueprint.name)
    models = {"ours": ours.model_class()(), "theirs": theirs(), "again": theirs()}
    for model in models.values():
        model.load_state_dict(models["theirs"].state_dict())
    with torch.no_grad():
        found, expected = (models[name](*work.inputs) for name in ("ours", "theirs"))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
    return models


def row(name: str, steps: dict[str, Step], repeats: int) -> list[str]:
    ours, theirs, again = map(median, interleaved_seconds(steps, repeats, CPU).values())
    print(name, flush=True)
    ratios = f"{theirs / ours:.2f}", f"{theirs / again:.2f}"
    return [name, milliseconds(ours), milliseconds(theirs), *ratios]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of an earlier release")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows with one of these words")
    parser.add_argument("--longer", type=positive, default=1, help="so many times the steps")
    parser.add_argument("--compile", action="store_true", help="also forces under torch.compile")
    parser.add_argument("--proteins", type=Path, help="the TU folder PROTEINS, for whole runs")
    parser.add_argument("--epochs", type=positive, default=100, help="of those runs")
    args, rows = parser.parse_args(), []
    print(machine(CPU), flush=True)
    torch.manual_seed(0)
    for work in workloads(args.compile):
        if not any(words in work.name for words in args.only):
            continue
        steps = {name: work.step(model) for name, model in models_of(work, args.checkout).items()}
        interleaved_seconds(steps, 2, CPU)
        rows.append(row(work.name, steps, args.longer * work.repeats))
    if args.proteins:
        with tempfile.TemporaryDirectory() as folder:
            data = "--data", args.proteins.resolve()
            command = "train", "specs/proteins.gdl", *data, "--epochs", args.epochs
            places = {"ours": HERE, "theirs": args.checkout, "again": args.checkout}
            steps = {
                name: functools.partial(gdlc, *command, "--out", Path(folder, name), checkout=place)
                for name, place in places.items()
            }
            rows.append(row(f"PROTEINS, {args.epochs} epochs, start to finish", steps, 1))
    print_table(["Work", "This", "Other", "Times as fast", "The other beside itself"], rows)


if __name__ == "__main__":
    main()
