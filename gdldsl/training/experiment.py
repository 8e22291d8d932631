"""From a compiled spec and its folds to a run folder."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import External
from gdldsl.data.splits import Fold
from gdldsl.diagnostics import Code, Refusal
from gdldsl.loading import model_class
from gdldsl.training.loop import Trained, train_fold
from gdldsl.training.objectives import Metrics
from gdldsl.training.run import Program, write_run


def check_trainable(blueprint: Blueprint) -> None:
    """Raises Refusal for a model that cannot be built or improved without the user's code."""
    operations = [stage.operation for stage in blueprint.stages]
    for block in (operation.block for operation in operations if isinstance(operation, External)):
        raise Refusal(
            Code.NOT_SUPPORTED,
            f"the external block `{block}` is your own code, so this spec cannot be trained from "
            "the command line",
            f"build the model in Python, with `gdldsl.load(spec)({block}=...)`, and train it there",
        )
    if not any(stage.lands_in for stage in blueprint.stages):
        message = "this model has no weights to train"
        raise Refusal(Code.TRAINING, message, "compute an output with `local` or `linear`")


def train_run(
    program: Program,
    folds: Sequence[Fold],
    out: Path,
    *,
    device: torch.device,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains a model on each fold, writes the run, and returns the content of its metrics.json."""
    build = model_class(program.code, program.blueprint.name)
    seeds = np.random.SeedSequence(seed).generate_state(len(folds)).tolist()
    results = []
    with _progress_bar() as bar:
        task = bar.add_task("training", total=len(folds), status="")
        for done, (fold, fold_seed) in enumerate(zip(folds, seeds, strict=True)):
            if len(folds) > 1:
                bar.update(task, description=f"fold {done + 1} of {len(folds)}")
            on_step = partial(_advance, bar, task, done)
            results.append(train_fold(build, fold, fold_seed, device, on_step))
    metrics = {
        "test": _means([result.test for result in results]),
        "valid": _means([result.valid for result in results]),
        "folds": [_record(result) for result in results],
    }
    write_run(out, program, [result.weights for result in results], metrics, seed, overwrite)
    return metrics


def _progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=20),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        disable=not console.is_terminal,
        transient=True,
        refresh_per_second=4,
    )


def _advance(bar: Progress, task: TaskID, done: int, share: float, status: str) -> None:
    bar.update(task, completed=done + share, status=status)


def _record(result: Trained) -> dict[str, object]:
    return {
        "test": result.test,
        "valid": result.valid,
        "epoch": result.epoch,
        "epochs": result.schedule.epochs,
        "batch_size": result.schedule.batch_size,
    }


def _means(folds: Sequence[dict[str, Metrics]]) -> dict[str, Metrics]:
    """Each figure's mean over the folds that have it: a fold of one class has no `auc`."""
    figures: dict[str, dict[str, list[float]]] = {}
    for fold in folds:
        for output, metrics in fold.items():
            for name, value in metrics.items():
                figures.setdefault(output, {}).setdefault(name, []).append(value)
    return {
        output: {name: fmean(values) for name, values in metrics.items()}
        for output, metrics in figures.items()
    }
