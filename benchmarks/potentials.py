"""Whole potentials, search included, beside the module that an earlier release generates."""

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor, nn

from benchmarks.checkout import HERE
from benchmarks.release import class_from
from benchmarks.report import Figure, machine, parser_for, positive, publish
from benchmarks.timing import Step, interleaved_seconds, peak_bytes
from gdldsl.compiler import compile_text

RELEASED = HERE / "tests/fixtures/released/models"
POTENTIAL, CRYSTAL = ((RELEASED / n / "spec.gdl").read_text() for n in ("potential", "crystal"))
Inputs = dict[str, Tensor]


class Work(NamedTuple):
    name: str
    spec: str
    inputs: Inputs


def lattice(count: int, spacing: float) -> Tensor:
    """The first points of a cubic lattice, each moved by a tenth of the spacing."""
    side = torch.arange(round(count ** (1 / 3) + 0.49)).float()
    return spacing * (torch.cartesian_prod(side, side, side)[:count] + 0.1 * torch.randn(count, 3))


def molecules(count: int, atoms: int, spacing: float = 1.8) -> Inputs:
    return {
        "species": torch.randint(3, (count * atoms,)),
        "positions": torch.cat([lattice(atoms, spacing) for _ in range(count)]),
        "atoms_batch": torch.arange(count).repeat_interleave(atoms),
    }


def workloads(with_variants: bool) -> Iterator[Work]:
    batch = molecules(32, 21)
    yield Work("4 molecules of 9 atoms", POTENTIAL, molecules(4, 9))
    yield Work("32 molecules of 21 atoms", POTENTIAL, batch)
    yield Work("500 atoms in bulk", POTENTIAL, molecules(1, 500, 2.2))
    if not with_variants:
        return
    changes = {
        "width 20": ("width=32", "width=20"),
        "width 128": ("width=32", "width=128"),
        "degree 1": ("degree=2", "degree=1"),
        "degree 3": ("degree=2", "degree=3"),
        "no mirror": ("symmetry mirror(world)", ""),
        "attention": ("degree=2", 'degree=2, message="attention"'),
    }
    for name, change in changes.items():
        # A release may choose other default widths.
        spec = POTENTIAL.replace(*change).replace(
            "local(environment)", "local(environment, width=64)"
        )
        yield Work(f"32 molecules, {name}", spec, batch)
    cells = molecules(8, 64, 1.8)
    del cells["species"]
    yield Work(
        "8 periodic cells, with stress",
        CRYSTAL,
        cells | {"cell": 7.2 * torch.eye(3).repeat(8, 1, 1)},
    )


def loss_of(model: nn.Module, inputs: Inputs) -> tuple[Tensor, tuple[Tensor, ...]]:
    outputs = model(**inputs)
    return torch.stack([(each - 1).square().mean() for each in outputs]).sum(), outputs


def training_step(model: nn.Module, inputs: Inputs) -> Step:
    model.train()
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        loss_of(model, inputs)[0].backward()
        optimizer.step()

    return step


def forces_alone(model: nn.Module, inputs: Inputs) -> Step:
    return torch.no_grad()(functools.partial(model.eval(), **inputs))


def disagreement(models: list[nn.Module], inputs: Inputs) -> float:
    """The largest relative difference in an output, or in the gradient by all weights."""
    found = []
    for model in models:
        loss, outputs = loss_of(model, inputs)
        gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        named = sorted(zip(dict(model.named_parameters()), gradients, strict=True))
        found.append([*outputs, torch.cat([each.flatten() for _, each in named])])
    return max(((a - b).norm() / b.norm()).item() for a, b in zip(*found, strict=True))


def compare(work: Work, args: argparse.Namespace) -> Iterator[Figure]:
    compiled = compile_text(work.spec)
    classes = compiled.model_class(), class_from(args.checkout, work.spec, compiled.blueprint.name)
    ours, theirs = (each().to(args.device) for each in classes)
    ours.load_state_dict(theirs.state_dict())
    inputs = {name: x.to(args.device) for name, x in work.inputs.items()}
    error = disagreement([ours, theirs], inputs)
    if not error < 1e-4:
        raise SystemExit(f"{work.name}: outputs or gradients differ by {error:.0e}")
    print(f"{work.name}: outputs and gradients agree to {error:.0e}", flush=True)
    for task, make in {"a training step": training_step, "forces alone": forces_alone}.items():
        steps = {"ours": make(ours, inputs), "theirs": make(theirs, inputs)}
        interleaved_seconds(steps, 1, args.device)
        repeats = args.repeats * (4 if len(inputs["positions"]) < 100 else 1)
        own, other = map(median, interleaved_seconds(steps, repeats, args.device).values())
        used, before = (peak_bytes(step, args.device) for step in steps.values())
        yield Figure(f"{work.name}: {task}", own, other, "the release", used / before)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("checkout", type=Path, help="of an earlier release")
    parser.add_argument("--variants", action="store_true", help="also other widths and groups")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows with one of these words")
    parser.add_argument("--repeats", type=positive, default=7, help="steps; 4 times more if small")
    args = parser.parse_args()
    print(machine(args.device), flush=True)
    torch.manual_seed(0)
    chosen = [w for w in workloads(args.variants) if any(word in w.name for word in args.only)]
    publish([figure for work in chosen for figure in compare(work, args)], args.figures)


if __name__ == "__main__":
    main()
