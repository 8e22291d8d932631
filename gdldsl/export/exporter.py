"""From a model to the bytes of a file that is known to agree with it."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.dataset import Dataset
from gdldsl.data.precision import lost_in_float32
from gdldsl.data.reading import read_dataset
from gdldsl.data.record import Record
from gdldsl.data.series.dataset import excerpt
from gdldsl.diagnostics import Code, Refusal
from gdldsl.export.agreement import check_agreement, deviations, eager_results
from gdldsl.export.formats import FORMATS
from gdldsl.export.program import program_of
from gdldsl.export.signature import arguments
from gdldsl.export.traceable import Traceable, fix_iterations, rebuilt
from gdldsl.export.tracing import trace
from gdldsl.export.trials import data_trials, drawn_trials
from gdldsl.lowering import lower

ITERATIONS = 128


class Exported(NamedTuple):
    """The deviations are shares of an output's largest value, the worst over all `trials`."""

    content: bytes
    trials: int
    deviation: float  # of the file from the model
    iterations: int | None  # given to the solves that had no count; None if there are none
    truncation: float  # the deviation that this count causes: on the user's data, if there is any
    wide: tuple[str, ...]  # the inputs that it takes in float64


@contextmanager
def _refusing(traceable: Traceable, action: str) -> Iterator[None]:
    """Silences the libraries, and turns whatever they raise into a Refusal."""
    silenced = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Refusal:
        raise
    except Exception as failure:
        stage, cause = traceable.running, failure
        while isinstance(cause.__cause__, Exception):
            cause = cause.__cause__
        reason = str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
        subject = f"the stage `{stage}`" if stage else "the model"
        remedy = "docs/export.md lists what each format cannot hold"
        raise Refusal(
            Code.EXPORT, f"{subject} cannot be {action}: {reason}", remedy, stage
        ) from failure
    finally:
        logging.disable(silenced)


def _wide_inputs(
    blueprint: Blueprint, model: nn.Module, dataset: Dataset | None
) -> tuple[str, ...]:
    """Those that float32 would blur, in the training data or in `dataset`."""
    places = dict(model.named_buffers()).get("_wide_inputs.places", torch.zeros(0)).tolist()
    lost = lost_in_float32(dataset) if dataset else []
    return tuple(f.name for i, f in enumerate(blueprint.inputs) if i in places or f.name in lost)


@torch.random.fork_rng([])
def export_model(
    blueprint: Blueprint,
    model: nn.Module,
    format_name: str,
    iterations: int = ITERATIONS,
    data: Path | None = None,
    blocks: Mapping[str, nn.Module] | None = None,
    record: Record | None = None,
) -> Exported:
    """Raises Refusal if the format cannot hold the model. `model` is left as it is.

    `data` is read as the `record` of the training data says.
    """
    for name in filter(blueprint.lookup.sphere, blueprint.any_size_grids):
        message = f"a file holds the areas and harmonics of one size, and `{name}` has any"
        remedy = "give the sphere its rows and columns; `gdlc train --init` takes the weights over"
        raise Refusal(Code.EXPORT, message, remedy)
    torch.default_generator.manual_seed(0)
    dataset = read_dataset(data, blueprint, targets=False, record=record) if data else None
    dataset = dataset and excerpt(dataset)
    wide = _wide_inputs(blueprint, model, dataset)
    trials = list(drawn_trials(blueprint, wide))
    own = list(data_trials(dataset, wide)) if dataset else []
    traceable, chosen = Traceable(blueprint, model, blocks or {}, iterations), FORMATS[format_name]
    module, fixed, truncation = lower(blueprint), model, 0.0
    if has_solves := fix_iterations(module, iterations):
        fixed = rebuilt(module, model, blocks or {})
        found = (eager_results(blueprint, m, own or trials, torch.float64) for m in (fixed, model))
        truncation = max(error for each in deviations(*found) for error in each.values())

    given, outputs = arguments(blueprint, wide), [output.name for output in blueprint.outputs]
    with _refusing(traceable, "traced"):
        graph = trace(traceable, given, chosen.decompositions())
    with _refusing(traceable, f"written as {format_name}"):
        content = chosen.write(program_of(graph, traceable.model, list(given), outputs), blueprint)
    with _refusing(traceable, f"run from {format_name}"):
        deviation = check_agreement(blueprint, fixed, chosen.read(content), trials + own)
    count = iterations if has_solves else None
    return Exported(content, len(trials + own), deviation, count, truncation, wide)
