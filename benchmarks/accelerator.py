"""Checks every example on a device, and trains it there in float32 and bfloat16.

No step but the first may wait for the device. `--device simulated` needs no accelerator. On CUDA it
also lists the verdict on each kernel, for batches of the sizes that `--samples` gives.
"""

import argparse
import copy
import csv
import functools
import io
import shutil
import sys
import tempfile
import traceback
from contextlib import ExitStack, contextmanager, redirect_stderr
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.checkout import SPECS
from benchmarks.report import machine, positive, print_table
from gdldsl.blueprint.names import batch_argument
from gdldsl.blueprint.settings import TrainOptions
from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.samples import draws
from gdldsl.check.samples.sizes import sized_blueprints
from gdldsl.compiler import compile_file, model_of
from gdldsl.data.fields import output_fields
from gdldsl.diagnostics import GdlError, Span
from gdldsl.kernels import paths
from gdldsl.kernels.gate import launches, trial
from gdldsl.kernels.geometry import tables
from gdldsl.training.devices import WITHOUT_FLOAT64
from gdldsl.training.loop import Trainer
from gdldsl.training.runs.experiment import Job, program_of, train_run
from gdldsl.training.runs.session import Session
from gdldsl.training.team import Team
from gdldsl.verify import check_model

SAMPLES = 12
SETTINGS = {"batch_size": 4, "learning_rate": 0.001}
KEPT_OPTIONS = {"optimizer", "weight_decay", "penalty", "weights"}  # which fit any data
AGREEMENT = 1e-8
PRECISIONS = {"float32": "32-true", "bfloat16": "bf16-mixed"}
# The runtime's functions whose work depends on the values, and which may therefore wait.
WAITING = {
    "within_radius": "search",
    "within_periodic_radius": "search",
    "nearest_points": "search",
    "pairs_within": "pairs",
    "_attend_by_tiles": "attention",
    "_conjugate_gradients": "solve",
}
# A trial waits once for each class of sizes, and a radial table reads its own error.
WAITING_KERNELS = [
    (trial.Contest, "judged", "trials"),
    (launches, "_fault", "trials"),
    (tables, "_fitted", "table"),
]


class Failed(Exception):
    pass


def checked(compiled, device):
    """The invariance check of `gdlc compile`."""
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of, device=device)
    if not report.passed:
        raise Failed(report.render())
    return "passes"


def compared(compiled, device):
    """The worst relative difference from the CPU in float64, over outputs and gradients."""
    torch.manual_seed(0)
    batch = draws.draw_mixture(sized_blueprints(compiled.blueprint, {})[0], 4, empties=True)
    model, found = compiled.model_class()().double().eval(), []
    for place in (torch.device("cpu"), device):
        moved = copy.deepcopy(model).to(place)
        outputs = list(
            ModelUnderTest(compiled.blueprint, moved, place).differentiable(batch).values()
        )
        loss = sum(measures.zeroed(values).sin().sum() for values in outputs)
        gradients = torch.autograd.grad(loss, list(moved.parameters()), materialize_grads=True)
        found.append([*outputs, torch.cat([each.flatten().cpu() for each in gradients])])
    errors = [
        measures.relative_error(theirs.detach(), ours.detach(), measures.magnitude(ours))[0]
        for ours, theirs in zip(*found, strict=True)
    ]
    if not all(error <= AGREEMENT for error in errors):
        raise Failed(f"the outputs, and then the gradients, differ from the CPU's by {errors}")
    return f"{max(errors):.0e}"


def draw_data(compiled, path):
    """Random inputs, and for targets what an untrained model makes of them."""
    torch.manual_seed(1)
    blueprint = compiled.blueprint
    batch = draws.draw_batch(sized_blueprints(blueprint, {})[0], draws.ORDINARY, SAMPLES)
    results = ModelUnderTest(blueprint, compiled.model_class()().double().eval())(batch)
    arrays = batch.fields | batch.edges | {batch_argument(n): p for n, p in batch.parents.items()}
    for output in output_fields(blueprint):
        values = results[output.name]
        if output.classes:  # centred, or one class might win everywhere
            values = (values - measures.zeroed(values).mean(0)).argmax(output.class_axis)
        arrays[output.name] = values
    asked = [
        *blueprint.queries,
        *(o.name for o in blueprint.outputs if o.site.rows in blueprint.queries),
    ]
    np.savez(path, **{name: x.numpy() for name, x in arrays.items() if name not in asked})


@contextmanager
def waiting(device, mode):
    module = torch.get_device_module(device)
    if not hasattr(module, "set_sync_debug_mode"):
        yield
        return
    before = module.get_sync_debug_mode()
    module.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        module.set_sync_debug_mode(before)


@contextmanager
def guarded_steps(compiled, device):
    """Within, a step that waits for `device` raises. Yields the excused kinds that were met."""
    module, step, met = sys.modules[compiled.model_class().__module__], Trainer.descend, set()

    def descend(trainer, *arguments):
        # The first makes what is kept, such as the eigenvectors from which SOAP starts.
        # And a device that is fed as MPS is, without pinned memory, waits for each batch.
        is_guarded = trainer.step and device.type not in WITHOUT_FLOAT64
        with waiting(device, "error" if is_guarded else "default"):
            step(trainer, *arguments)

    def excused(kind, function, *arguments, **options):
        met.add(kind)
        with waiting(device, "default"):
            return function(*arguments, **options)

    def excusing(kind, function):
        return lambda *arguments: excused(kind, function, *arguments)

    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(Trainer, "descend", descend))
        patches.enter_context(mock.patch.object(Session, "_draw"))  # slower than these runs
        for name in WAITING.keys() & vars(module).keys():
            stand_in = functools.partial(excused, WAITING[name], getattr(module, name))
            patches.enter_context(mock.patch.object(module, name, stand_in))
        for owner, name, kind in WAITING_KERNELS if device.type == "cuda" else ():
            patches.enter_context(
                mock.patch.object(owner, name, excusing(kind, getattr(owner, name)))
            )
        if device.type in WITHOUT_FLOAT64 and "_in_float64" in vars(module):  # it asks for "mps"
            patches.enter_context(mock.patch.object(module, "_in_float64", lambda same: same))
        yield met


def trained(compiled, device, precision, epochs, waits):
    """The training loss in the last epoch of `gdlc train`, over that in the first."""
    with tempfile.TemporaryDirectory() as folder, guarded_steps(compiled, device) as met:
        data, run = Path(folder, "data.npz"), Path(folder, "run")
        draw_data(compiled, data)
        valid, test = (shutil.copy(data, data.with_stem(role)) for role in ("valid", "test"))
        roles = {} if compiled.blueprint.queries else {"valid": valid, "test": test}
        job = Job(data=data, out=run, epochs=epochs, **roles)
        with redirect_stderr(io.StringIO()):  # its notes on these roles
            train_run(program_of(compiled, job, Span("")), job, Team(device, precision))
        first, *_, last = csv.DictReader((run / "log.csv").read_text().splitlines())
    waits |= met
    if not (share := float(last["loss"]) / float(first["loss"])) < 1:
        raise Failed(f"the loss went from {first['loss']} to {last['loss']}")
    return f"{share:.3f}"


def verdicts(path, device, samples):
    """A row for each kernel that a training step in float32 meets: its path, and why."""
    compiled = compile_file(path)
    torch.manual_seed(0)
    batch = draws.draw_batch(sized_blueprints(compiled.blueprint, {})[0], draws.ORDINARY, samples)
    module = compiled.model_class()().to(device)
    model = ModelUnderTest(compiled.blueprint, module, device, torch.float32)
    model.budget = mock.Mock()  # that of a check, which a large batch would use up
    for _ in range(2):  # second derivatives are tried once a step has used them
        with paths.recorded() as taken:
            outputs = model.differentiable(batch).values()
            sum(measures.zeroed(values).sin().sum() for values in outputs).backward()
    return [[path.stem, str(samples), *each] for each in dict.fromkeys(taken)]


def for_drawn_data(path):
    """The spec without its sources, so that each field is an array of its own name."""
    compiled = compile_file(path)
    train = TrainOptions(**compiled.blueprint.train.model_dump(include=KEPT_OPTIONS), **SETTINGS)
    blueprint = compiled.blueprint.model_copy(update={"data": {}, "train": train})
    return compiled._replace(blueprint=blueprint)


def row(path, device, parts, epochs):
    compiled, waits = for_drawn_data(path), set()
    runs = {"check": (checked,), "cpu": (compared,)}
    runs |= {name: (trained, precision, epochs, waits) for name, precision in PRECISIONS.items()}
    cells = []
    for part in parts:
        run, *options = runs[part]
        try:
            cells.append(run(compiled, device, *options))
        except Exception as failure:
            if isinstance(failure, GdlError) and "has no float64" in str(failure):
                cells.append("refused")
                continue
            print(f"{path.stem}, {part}: {traceback.format_exc()}", file=sys.stderr)
            cells.append("FAILED")
    return [path.stem, *cells, ", ".join(sorted(waits))]


def main(arguments=None):
    titles = {"check": "Check", "cpu": "From the CPU"} | {p: f"Loss left, {p}" for p in PRECISIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", type=Path, default=sorted(SPECS.glob("*.gdl")))
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, mps, cpu or simulated")
    parser.add_argument("--only", nargs="+", choices=titles, default=list(titles))
    parser.add_argument("--epochs", type=positive, default=8)
    parser.add_argument("--samples", nargs="*", type=positive, help="on CUDA, 8 and 512")
    parser.add_argument("--no-float64", action="store_true", help="simulate its lack, as on MPS")
    args = parser.parse_args(arguments)
    if args.device == "simulated":
        from benchmarks import simulated

        device = simulated.DEVICE
        simulated.set_float64(not args.no_float64)
    elif (device := torch.device(args.device)).type == "cuda" and not torch.cuda.is_available():
        parser.error("there is no CUDA device here; try --device cpu or --device simulated")
    if device.type in WITHOUT_FLOAT64:
        args.only = [part for part in args.only if part in PRECISIONS]  # the others are in float64
    rows = [row(path, device, args.only, max(args.epochs, 2)) for path in args.specs]
    print(f"{device}: {machine(device)}")
    print_table(["Spec", *map(titles.get, args.only), "May wait in"], rows)
    if args.samples is None:
        args.samples = [8, 512] if device.type == "cuda" else []
    if args.samples:
        found = [x for path in args.specs for n in args.samples for x in verdicts(path, device, n)]
        print_table(["Spec", "Samples", "Work", "Path", "Why"], found)
    return int(any("FAILED" in cells for cells in rows))


if __name__ == "__main__":
    sys.exit(main())
