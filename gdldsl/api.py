"""What `import gdldsl` offers. Each function imports the heavy parts only once it is called."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from gdldsl.diagnostics import Code, Refusal, Span, error, print_notes

if TYPE_CHECKING:
    import torch
    from ase.calculators.calculator import Calculator
    from pandas import DataFrame
    from torch import nn
    from torch.utils.data import Dataset

    from gdldsl.blueprint.model import Blueprint
    from gdldsl.compiler import Compiled
    from gdldsl.studies.discovery.results import Discovery
    from gdldsl.training.hooks import Transform
    from gdldsl.training.objectives import LossFunction
    from gdldsl.training.runs.run import StoredRun

Place: TypeAlias = str | os.PathLike[str]
Spec: TypeAlias = Place
"""The path of a spec, or its text."""
Settings: TypeAlias = Mapping[str, object] | None
"""Values for constants and `train` options, as `--set` gives them."""
Bindings: TypeAlias = Mapping[str, str | int | Sequence[str | int]] | None
"""Where fields are in the data, as `--bind` says."""
Data: TypeAlias = "Place | Dataset[Any] | Iterable[Any]"


def load(spec: Spec, settings: Settings = None) -> type[nn.Module]:
    """Compiles a spec, and returns its model's class."""
    return _compiled(spec, settings).model_class()


def compile(spec: Spec, settings: Settings = None, *, check: bool = True) -> str:
    """The source of the standalone module that `gdlc compile` writes.

    Raises AssertionError if the symmetry check fails. Without `check`, torch is not imported.
    """
    compiled = _compiled(spec, settings)
    if check:
        from gdldsl.compiler import model_of
        from gdldsl.verify import check_model

        report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
        if not report.passed:
            raise AssertionError(report.render())
    return compiled.code


def assert_symmetric(module: nn.Module, spec: Spec, settings: Settings = None) -> None:
    """Raises AssertionError, with the checker's report, unless `module` has the spec's symmetry."""
    from gdldsl import verify

    verify.assert_symmetric(module, _analysed(spec, settings)[0])


def symmetrize(module: nn.Module, spec: Spec, settings: Settings = None) -> nn.Module:
    """`module`, averaged over the spec's finite group: x -> mean of g module(g^-1 x).

    `module` takes and returns the spec's fields. It must itself respect the order of any sets.
    """
    from gdldsl.symmetrized import Symmetrized

    blueprint, span = _analysed(spec, settings)
    try:
        return Symmetrized(module, blueprint)
    except Refusal as refusal:
        raise refusal.at(span) from None


@dataclass(frozen=True)
class Run:
    """A run folder, opened. `metrics` is its metrics.json; an unfinished run has none.

    `models` has one for each fold, or each member of an ensemble.
    """

    folder: Path
    models: Sequence[nn.Module] = field(repr=False)
    metrics: dict[str, Any] = field(repr=False)
    _stored: StoredRun = field(repr=False)

    @cached_property
    def model(self) -> nn.Module:
        """The first of `models`. If there are several, a note says so."""
        if (count := len(self.models)) > 1:
            print_notes(self.folder, f"`model` is the first of {count}; `predict` gives their mean")
        return self.models[0]

    def predict(
        self,
        data: Data,
        *,
        bind: Bindings = None,
        outputs: Sequence[str] | None = None,
        stages: Sequence[str] = (),
        queries: Data | None = None,
        steps: int | None = None,
        start: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> dict[str, Any]:
        """Each output for all rows of `data`, in order, with probabilities in place of logits.

        It is the mean over `models`, as one tensor, or as a list of its rows where their grids
        differ in size. `outputs` names those that are wanted. The features of the `stages` are
        those of `model`. `queries` lists the pairs to score.
        For a series, the rows are followed by its moments, or by the `steps` of a rollout from the
        moment `start`. That draws categories at a `temperature`, and gives their positions.
        """
        from gdldsl.training.runs.link_prediction import QueryOptions
        from gdldsl.training.runs.series_prediction import predictor_of
        from gdldsl.training.series.stepping import Horizon

        asked = QueryOptions(queries), Horizon(steps, start, temperature, seed)
        return predictor_of(self._stored, _assignments(bind), outputs, stages, *asked).tensors(data)

    def table(
        self,
        data: Data,
        *,
        bind: Bindings = None,
        outputs: Sequence[str] | None = None,
        stages: Sequence[str] = (),
        queries: Data | None = None,
        top: int | None = None,
        steps: int | None = None,
        start: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> DataFrame:
        """The same as the table that `gdlc predict` writes, with ids and declared values."""
        from gdldsl.training.runs.link_prediction import QueryOptions
        from gdldsl.training.runs.series_prediction import predictor_of
        from gdldsl.training.series.stepping import Horizon

        asked = QueryOptions(queries, top), Horizon(steps, start, temperature, seed)
        predictor = predictor_of(self._stored, _assignments(bind), outputs, stages, *asked)
        if not outputs:
            predictor.keep_to_the_stages_rows()
        return predictor.table(data)

    def relevance(
        self,
        data: Data,
        *,
        bind: Bindings = None,
        outputs: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        samples: Sequence[int] | None = None,
        rows: Sequence[int] | None = None,
        queries: Data | None = None,
        channels: bool = False,
        restarts: int = 8,
        seed: int = 0,
        html: Place | None = None,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """`gdlc relevance`: for each input and list of edges, how much the prediction rests on each
        element, edge, label or cell, from 0 to 1.

        Each is laid out as by `predict`, with NaN for the samples that were not asked about.
        """
        from gdldsl.studies.relevance.files import as_tensors, explained
        from gdldsl.studies.relevance.request import Request

        request = Request(outputs, inputs, samples, rows, queries, channels, restarts, seed)
        page = Path(html) if html else None
        return as_tensors(
            explained(self._stored, _assignments(bind), request, data, None, page, overwrite)
        )

    def score_rollout(
        self, data: Data, steps: int, *, start: int | None = None, bind: Bindings = None
    ) -> dict[str, Any]:
        """The metrics of a `rollout` against the series `data`, and of the `last_value` before it.

        It follows the moment `start`, or else ends with the data. It takes the likeliest classes.
        """
        from gdldsl.training.runs.series_prediction import scored_rollout

        return scored_rollout(self._stored, _assignments(bind), data, steps, start)


def open_run(folder: Place, *, blocks: Mapping[str, nn.Module] | None = None) -> Run:
    """Opens what `train` or `gdlc train` wrote, and executes nothing from it.

    The models are on the CPU, in evaluation mode, with copies of any `external` `blocks`.
    """
    from gdldsl.training.runs.run import StoredRun

    stored = StoredRun.open(Path(folder), blocks)
    return Run(stored.folder, stored.models, stored.metrics, stored)


def train(
    spec: Spec,
    data: Data,
    out: Place,
    *,
    valid: Data | None = None,
    test: Data | None = None,
    folds: int | None = None,
    splits: Place | None = None,
    epochs: int | None = None,
    seed: int = 0,
    device: str | None = None,
    devices: int | str | None = None,
    precision: int | str = 32,
    compile: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_every: float | None = None,
    settings: Settings = None,
    bind: Bindings = None,
    blocks: Mapping[str, nn.Module] | None = None,
    losses: Mapping[str, LossFunction] | None = None,
    transform: Transform | None = None,
    init: Run | Place | None = None,
    freeze: str | Sequence[str] = (),
) -> Run:
    """`gdlc train`, also on a PyTorch Geometric or torch data set, and with `external` `blocks`.

    Copies of the blocks are trained, and are part of the run's model. `losses` has a function
    of results and targets for some outputs. `transform` maps the dict of each training batch.
    """
    from gdldsl.training.hooks import Hooks
    from gdldsl.training.launch import assemble
    from gdldsl.training.runs.experiment import Job, program_of, train_run
    from gdldsl.training.runs.folder import began_in_format_1

    compiled = _compiled(spec, settings, bind, stored=resume and began_in_format_1(Path(out)))
    job = Job(
        data=data,
        out=Path(out),
        valid=valid,
        test=test,
        folds=folds,
        splits=Path(splits) if splits else None,
        epochs=epochs,
        bound=set(bind or {}),
        seed=seed,
        compile=compile,
        resume=resume,
        overwrite=overwrite,
        checkpoint_every=checkpoint_every,
        blocks=blocks,
        hooks=Hooks(losses or {}, transform),
        init=init.folder if isinstance(init, Run) else Path(init) if init else None,
        freeze=[freeze] if isinstance(freeze, str) else list(freeze),
    )
    program = program_of(compiled, job, Span("<spec>" if _is_text(spec) else str(spec)))
    train_run(program, job, assemble(device and str(device), devices, precision))
    return open_run(out, blocks=blocks)


def discover(
    spec: Spec,
    data: Data,
    *,
    test: Data | None = None,
    effort: float = 1.0,
    worth: bool = True,
    seed: int = 0,
    settings: Settings = None,
    bind: Bindings = None,
) -> Discovery:
    """`gdlc discover`: which moves the labels of `data` follow. The result has the new `spec`."""
    from gdldsl.studies.discovery import study

    plan = study.Plan(
        seed=seed,
        effort=effort,
        worth=worth,
        settings=_assignments(settings),
        bindings=_assignments(bind),
        bound=set(bind or {}),
    )
    where, sources = Span("<spec>" if _is_text(spec) else str(spec)), {"data": data, "test": test}
    return study.discover(_compiled(spec, settings, bind), where, sources, plan)


def calculator(
    run: Run | Place,
    *,
    dtype: str | torch.dtype = "float64",
    device: str | torch.device = "cpu",
    skin: float = 0.0,
) -> Calculator:
    """An ASE calculator for the potential that was trained into the folder `run`.

    With a `skin`, a search for neighbours reaches that much further, and serves for many steps.
    """
    from gdldsl.extras import require_extra

    folder = run.folder if isinstance(run, Run) else Path(run)
    require_extra("atoms", "a calculator", Span(str(folder)))
    from gdldsl.training.runs.calculator import RunCalculator

    return RunCalculator(folder, dtype, device, skin)


def _is_text(spec: Spec) -> bool:
    return isinstance(spec, str) and ("{" in spec or "\n" in spec) and not os.path.isfile(spec)


def _compiled(
    spec: Spec, settings: Settings, bind: Bindings = None, *, stored: bool = False
) -> Compiled:
    from gdldsl.compiler import compile_file, compile_text

    overrides = _assignments(settings), _assignments(bind)
    compiled = (
        compile_text(str(spec), *overrides, stored=stored)
        if _is_text(spec)
        else compile_file(Path(spec), *overrides, stored=stored)
    )
    for warning in compiled.warnings:
        warnings.warn(warning.render(), stacklevel=3)
    return compiled


def _analysed(spec: Spec, settings: Settings) -> tuple[Blueprint, Span]:
    from gdldsl.analysis import analyse
    from gdldsl.syntax.parser import parse
    from gdldsl.syntax.source import Source

    source = Source(str(spec), "<spec>") if _is_text(spec) else Source.read(Path(spec))
    analysed = analyse(parse(source), _assignments(settings))
    return analysed.blueprint, analysed.spans[""]


def _assignments(values: Settings) -> list[str]:
    """`NAME=VALUE` for each. A spec writes values as JSON does."""

    def plain(value: Any) -> object:
        if isinstance(value, range):
            return list(value)
        if hasattr(value, "tolist"):  # numpy's and torch's
            return value.tolist()
        message = f"a {type(value).__name__} cannot be a value in a spec"
        raise error(Code.ARGUMENT, message, Span("settings"), "give a number, text or a list")

    return [
        f"{name}={json.dumps(value, ensure_ascii=False, default=plain)}"
        for name, value in (values or {}).items()
    ]
