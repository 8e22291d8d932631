"""From a compiled spec and its data to a run folder: `gdlc train`, and `gdldsl.train`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import Network
from gdldsl.check.orbits.splitter import split_data
from gdldsl.data.coverage import Coverage
from gdldsl.data.inherited_words import InheritedWords
from gdldsl.data.shards import all_compositions
from gdldsl.data.splits.folds import Fold
from gdldsl.data.splits.role_reading import read_roles
from gdldsl.data.splits.split_rows import split_rows
from gdldsl.diagnostics import Code, GdlError, Span, error, print_notes, whole_number
from gdldsl.training.checkpoint import CheckpointTimer, State
from gdldsl.training.hooks import Hooks
from gdldsl.training.loop import Trainer
from gdldsl.training.preflight.resolution import check_modes
from gdldsl.training.runs.base_run import BaseRun
from gdldsl.training.runs.folder import (
    RunFolder,
    began_in_format_1,
    check_run_folder,
    stored_blueprint,
)
from gdldsl.training.runs.implied_fanout import UNTRACEABLE, with_implied_fanout
from gdldsl.training.runs.initialization import Initialization
from gdldsl.training.runs.program import Blocks, ModelSource, check_blocks
from gdldsl.training.runs.recipe import Recipe
from gdldsl.training.runs.run import SEEN, SPLITS, Reading
from gdldsl.training.runs.seen_file import packed_seen
from gdldsl.training.runs.session import Session
from gdldsl.training.runs.stopping import Stopped, StopSignals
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
    hooks: Hooks = field(default_factory=Hooks)
    init: Path | None = None
    freeze: Collection[str] = ()

    def __post_init__(self) -> None:
        for pair in [*CONFLICTS, ("resume", "overwrite")]:
            if all(getattr(self, n) is not None and getattr(self, n) is not False for n in pair):
                what = "how to split the data" if pair in CONFLICTS else "what becomes of a run"
                message = f"`--{pair[0]}` and `--{pair[1]}` both say {what}"
                raise error(Code.ARGUMENT, message, Span(f"--{pair[0]}"), "give only one of them")
        if self.freeze and not self.init:
            message = "a stage that is frozen from the start would keep its random weights"
            raise error(
                Code.ARGUMENT, message, Span("--freeze"), "give `--init` a run to start from"
            )
        for name, least in (("folds", 2), ("epochs", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, least))


def program_of(compiled: "Compiled", job: Job, spec: Span) -> ModelSource:
    """Raises GdlError for a model that cannot be built, or has nothing to improve."""
    blueprint = compiled.blueprint
    check_blocks(blueprint, job.blocks, spec)
    job.hooks.check(blueprint)
    if not any(isinstance(operation, Network) for operation in blueprint.built_operations):
        message = "this model has no weights to train"
        raise error(Code.TRAINING, message, spec, "compute an output with `local` or `linear`")
    if job.compile and blueprint.train.fanout:
        raise error(Code.NOT_SUPPORTED, UNTRACEABLE, Span("--compile"), "leave `--compile` out")
    if job.epochs:
        options = blueprint.train.model_copy(update={"epochs": job.epochs})
        blueprint = blueprint.model_copy(update={"train": options})
    return ModelSource(compiled.text, blueprint, compiled.code)


def train_run(program: ModelSource, job: Job, team: Team) -> tuple[State, bool]:
    """The content of the run's metrics.json, and whether there was anything left to do.

    Raises GdlError or Stopped.
    """
    signals, may_hold_run = StopSignals(), job.resume or job.overwrite
    with signals.handled(), torch.random.fork_rng([]), torch.enable_grad(), ExitStack() as held:
        held.enter_context(team.arithmetic())
        as_format_1, stored, finished, resumed = False, None, None, None
        with team.together():
            if team.is_main:
                check_run_folder(job.out, may_hold_run)
                as_format_1 = job.resume and began_in_format_1(job.out)
                if job.resume and (blueprint := stored_blueprint(job.out)):
                    stored = blueprint.to_json()
        as_format_1, stored = team.broadcast((as_format_1, stored))
        with team.together():
            base = BaseRun.open(job.init, program.blueprint.train.ensemble) if job.init else None
        if base:
            program = base.with_its_widths(program)
        if stored:
            program = program.with_widths_of(Blueprint.from_json(stored))
        with team.together():
            inherited = base.inherited_words(program, job.freeze) if base else InheritedWords()
            folds, rows = _folds(program.blueprint, job, team, held, as_format_1, inherited)
            if not as_format_1:
                program, folds, notes = with_implied_fanout(program, folds, compile=job.compile)
                _tell(team, folds[0].train.dataset.path, *notes)
            initial = Initialization.of(base, program, job.blocks, folds, job.freeze)
            for fold in initial.folds:
                check_modes(fold.train, initial.warm_start(fold))
        folds = initial.folds
        recipe = Recipe.of(program.blueprint, folds, job.seed, team.precision, as_format_1)
        recipe = replace(recipe, facts={**recipe.facts, **job.hooks.names()})
        if base:
            recipe = recipe.starting_from(base.checksum, set(job.freeze))
        _check_agreement(recipe, team)
        files = {SPLITS: rows, SEEN: packed_seen(initial.lineage)}
        folder = RunFolder(job.out, program, recipe, _reading(folds), files)
        with team.together():
            if team.is_main:
                held.enter_context(folder.claimed(may_hold_run))
                if job.resume:
                    finished, resumed = folder.finished_metrics(), folder.resumed()
        finished, resumed = team.broadcast((finished, resumed))
        if finished:
            return finished, False
        _tell(team, job.init, *initial.notes)
        if resumed:
            _tell(team, job.out, f"resuming from {resumed['place']}")
        is_whole = not program.blueprint.train.fanout
        if team.size > 1 and is_whole and len(folds[0].train.samples()) == 1:
            _tell(team, job.out, "the data is one sample, so only one process has work")
        build = partial(program.build, job.blocks)

        def start(fold: Fold, member: int, seed: int, state: State | None) -> Trainer:
            warm = initial.warm_start(fold, member)
            return Trainer(
                build, fold, seed, state, team=team, compile=job.compile, warm=warm, hooks=job.hooks
            )

        session = Session(folder, team, signals, CheckpointTimer(job.checkpoint_every), resumed)
        with _saying_what_is_kept(session, folder):
            return session.train(start, folds, job.seed, initial.remarks), True


def _folds(
    blueprint: Blueprint,
    job: Job,
    team: Team,
    held: ExitStack,
    as_format_1: bool,
    inherited: InheritedWords,
) -> tuple[list[Fold], bytes]:
    """The folds, and their rows as the run stores them."""
    sources = {"data": job.data, "valid": job.valid, "test": job.test}
    datasets, notes, orders = read_roles(
        sources,
        blueprint,
        held,
        bound=job.bound,
        unused={role: option for option, role in CONFLICTS if getattr(job, option)},
        keep_order=bool(job.splits),
        wide=team.dtype == torch.float64,
        as_format_1=as_format_1,
    )
    for place, note in notes:
        _tell(team, place, note)
    folds, told = split_data(
        **datasets,
        folds=job.folds,
        splits=job.splits,
        seed=job.seed,
        as_format_1=as_format_1,
        inherited=inherited,
    )
    _tell(team, datasets["data"].path, *told)
    return folds, split_rows(folds, orders)


def _reading(folds: Sequence[Fold]) -> Reading:
    data = folds[0].train.dataset
    counts = all_compositions(data)
    of_folds = [Coverage.of(fold.train, counts) for fold in folds]
    coverages = tuple(each for each in of_folds for _ in range(data.blueprint.train.ensemble))
    return Reading(record=data.record, coverages=coverages)


def _check_agreement(recipe: Recipe, team: Team) -> None:
    if team.size == 1:
        return
    text, facts = team.broadcast((recipe.blueprint.to_json(), recipe.facts))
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
        advice = ", and go on with `--resume`" if failure.first.code is Code.FILE else ""
        raise failure.with_first(remedy=f"{failure.first.remedy}{advice}; {kept}") from None


def _tell(team: Team, place: object, *notes: str) -> None:
    if team.is_main:
        print_notes(place, *notes)
