"""From a compiled spec and its data to a run folder: `gdlc train`, and `gdldsl.train`."""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.shards import shard_files
from gdldsl.data.splits import Fold, make_folds
from gdldsl.data.torch_data import opened
from gdldsl.diagnostics import Code, GdlError, Span, error
from gdldsl.training.checkpoint import Pace, State
from gdldsl.training.folder import RunFolder, check_run_folder
from gdldsl.training.loop import Trainer
from gdldsl.training.recipe import Recipe
from gdldsl.training.run import Blocks, Program, check_blocks
from gdldsl.training.session import Session
from gdldsl.training.stopping import Signals, Stopped
from gdldsl.training.team import Team

if TYPE_CHECKING:
    from gdldsl.compiler import Compiled

CONFLICTS = [("splits", "folds"), ("splits", "valid"), ("splits", "test"), ("folds", "test")]


@dataclass(frozen=True, kw_only=True)
class Job:
    """The options of `gdlc train`. Data is a path, or anything that `opened` takes."""

    data: object
    out: Path
    valid: object = None
    test: object = None
    folds: int | None = None
    splits: Path | None = None
    epochs: int | None = None
    bound: Collection[str] = ()
    seed: int = 0
    compile: bool = False
    resume: bool = False
    overwrite: bool = False
    checkpoint_every: float | None = None
    blocks: Blocks | None = None

    def __post_init__(self) -> None:
        for pair in [*CONFLICTS, ("resume", "overwrite")]:
            if all(getattr(self, n) is not None and getattr(self, n) is not False for n in pair):
                what = "how to split the data" if pair in CONFLICTS else "what becomes of a run"
                message = f"`--{pair[0]}` and `--{pair[1]}` both say {what}"
                raise error(Code.ARGUMENT, message, Span(f"--{pair[0]}"), "give only one of them")
        for name, least in (("folds", 2), ("epochs", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None:
                if not isinstance(value, Integral) or int(value) < least:
                    remedy = f"give a whole number, {least} or more"
                    raise error(Code.ARGUMENT, f"`{name}` is {value!r}", Span(f"--{name}"), remedy)
                object.__setattr__(self, name, int(value))  # numpy's are not JSON


def program_of(compiled: "Compiled", job: Job, spec: Span) -> Program:
    """Raises GdlError for a model that cannot be built, or has nothing to improve."""
    blueprint = compiled.blueprint
    check_blocks(blueprint, job.blocks, spec)
    if not any(stage.lands_in for stage in blueprint.stages):
        message = "this model has no weights to train"
        raise error(Code.TRAINING, message, spec, "compute an output with `local` or `linear`")
    if job.epochs:
        options = blueprint.train.model_copy(update={"epochs": job.epochs})
        blueprint = blueprint.model_copy(update={"train": options})
    return Program(compiled.text, blueprint, compiled.code)


def train_run(program: Program, job: Job, team: Team) -> tuple[State, bool]:
    """The content of the run's metrics.json, and whether there was anything left to do.

    Raises GdlError or Stopped.
    """
    signals, may_hold_run = Signals(), job.resume or job.overwrite
    with signals.handled(), torch.random.fork_rng([]), torch.enable_grad(), ExitStack() as held:
        with team.together():
            if team.leads:
                check_run_folder(job.out, may_hold_run)
        with team.together():
            folds = _folds(program.blueprint, job, team, held)
        recipe = Recipe.of(program.blueprint, folds, job.seed, team.precision)
        _check_agreement(recipe, team)
        folder, finished, resumed = RunFolder(job.out, program, recipe), None, None
        with team.together():
            if team.leads:
                held.enter_context(folder.claimed(may_hold_run))
                if job.resume:
                    finished, resumed = folder.finished_metrics(), folder.resumed()
        finished, resumed = team.leaders((finished, resumed))
        if finished:
            return finished, False
        if resumed:
            _tell(team, job.out, f"resuming from {resumed['place']}")
        if team.size > 1 and len(folds[0].train.samples()) == 1:
            _tell(team, job.out, "the data is one sample, so only one process has work")
        build = partial(program.build, job.blocks)
        start = partial(Trainer, build, team=team, compile=job.compile)
        session = Session(folder, team, signals, Pace(job.checkpoint_every), resumed)
        with _saying_what_is_kept(session, folder):
            return session.train(start, folds, job.seed), True


def _folds(blueprint: Blueprint, job: Job, team: Team, held: ExitStack) -> list[Fold]:
    datasets = {}
    _check_held_out(blueprint, job, team)
    for role in ("data", "valid", "test"):
        if (source := getattr(job, role)) is not None or role == "data":
            keep_order, wide = role == "data" and bool(job.splits), team.dtype == torch.float64
            reader = opened(
                source, blueprint, role, bound=job.bound, keep_order=keep_order, wide=wide
            )
            datasets[role] = held.enter_context(reader)
            _tell(team, datasets[role].path, *datasets[role].notes)
    folds, notes = make_folds(**datasets, folds=job.folds, splits=job.splits, seed=job.seed)
    _tell(team, datasets["data"].path, *notes)
    return folds


def _check_held_out(blueprint: Blueprint, job: Job, team: Team) -> None:
    """A file of held-out data that lies among the shards would be trained on."""
    if isinstance(job.data, str | os.PathLike):
        shards = {file.resolve() for file in shard_files(Path(job.data), blueprint)}
        for role, source in (("valid", job.valid), ("test", job.test)):
            if isinstance(source, str | os.PathLike) and Path(source).resolve() in shards:
                message = f"the `--{role}` file is one of the shards that `--data` trains on"
                remedy = "move it out of that folder, or give `--data` the training file itself"
                raise error(Code.DATA_SPLIT, message, Span(str(source)), remedy)
            if isinstance(source, str | os.PathLike) and Path(source) == Path(job.data):
                _tell(team, source, f"`--{role}` is the training data")


def _check_agreement(recipe: Recipe, team: Team) -> None:
    if team.size == 1:
        return
    text, facts = team.leaders((recipe.blueprint.to_json(), recipe.facts))
    with team.together():
        if difference := recipe.difference(Recipe(Blueprint.from_json(text), facts)):
            message = f"compared with process {team.rank}, the first has {difference}"
            remedy = "give all the same spec, data and options, and seed any random transforms"
            raise error(Code.TRAINING, message, Span("gdlc train"), remedy)


@contextmanager
def _saying_what_is_kept(session: Session, folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (GdlError, Stopped) as failure:
        if not session.kept:
            raise
        kept = f"the last good checkpoint, from {session.kept}, is `{folder.checkpoint}`"
        if isinstance(failure, Stopped):
            raise Stopped(failure.number, f"{kept}; go on with `--resume`") from None
        first, *rest = failure.diagnostics
        advice = ", and go on with `--resume`" * (first.code is Code.FILE)
        first = replace(first, remedy=f"{first.remedy}{advice}; {kept}")
        raise type(failure)(first, *rest) from None


def _tell(team: Team, place: object, *notes: str) -> None:
    for note in notes if team.leads else ():
        print(f"{place}: note: {note}", file=sys.stderr)
