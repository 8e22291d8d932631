"""The run folder. docs/training.md describes its format, which every later release must open."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import External
from gdldsl.diagnostics import Code, Span, error, listing
from gdldsl.loading import model_class
from gdldsl.training.checkpoint import State, unpacked

FORMAT = "gdlc run"
FORMAT_VERSION = 1

MANIFEST = "run.json"
SPEC = "spec.gdl"
BLUEPRINT = "blueprint.json"
MODULE = "model.py"
METRICS = "metrics.json"
WEIGHTS = "weights.safetensors"
FOLDS = "folds"
CHECKPOINT = "checkpoint.safetensors"

Blocks = Mapping[str, nn.Module]
"""The user's modules, by the names that `external` gives them."""


@dataclass(frozen=True)
class Program:
    """What the compiler made of a spec: its `text`, its `blueprint`, and the module's `code`."""

    text: str
    blueprint: Blueprint
    code: str

    def build(self, blocks: Blocks | None = None) -> nn.Module:
        """A new model, with copies of the `blocks`."""
        return model_class(self.code, self.blueprint.name)(**deepcopy(dict(blocks or {})))


def check_blocks(blueprint: Blueprint, blocks: Blocks | None, span: Span) -> None:
    """Raises GdlError unless `blocks` are those that the spec names."""
    operations = [stage.operation for stage in blueprint.stages]
    wanted = [operation.block for operation in operations if isinstance(operation, External)]
    for block in (
        block for block in wanted if not isinstance((blocks or {}).get(block), nn.Module)
    ):
        raise error(
            Code.NOT_SUPPORTED,
            f"the external block `{block}` is your own code, which only Python can supply",
            span,
            f'pass `blocks={{"{block}": module}}` to `gdldsl.train` and `gdldsl.open_run`',
        )
    for block in (block for block in blocks or {} if block not in wanted):
        message = f"the spec has no external block `{block}`"
        raise error(Code.ARGUMENT, message, span, f"it has {listing(wanted) or 'none'}")


def open_run(
    folder: Path, blocks: Blocks | None = None, *, keep_precision: bool = False
) -> tuple[Blueprint, nn.Module]:
    """The run's blueprint, and its model in evaluation mode. This executes the run's module.

    The model is in float32, unless it is to `keep_precision`.
    """
    manifest = read_manifest(folder)
    if manifest is None:
        message = f"this is not a run: it has no readable `{MANIFEST}`"
        raise error(Code.RUN, message, Span(str(folder)), "give the `--out` of `gdlc train`")
    check_version(folder, manifest["version"])
    with reading(folder / BLUEPRINT) as path:
        blueprint = Blueprint.from_json(path.read_text(encoding="utf-8"))
    check_blocks(blueprint, blocks, Span(str(folder)))
    with reading(folder / MODULE) as path, torch.random.fork_rng([]):
        model = Program("", blueprint, path.read_text(encoding="utf-8")).build(blocks)
    with reading(folder / (WEIGHTS if is_finished(manifest) else CHECKPOINT)) as path:
        weights = safetensors.torch.load(path.read_bytes()) if path.name == WEIGHTS else _best(path)
        if keep_precision and any(tensor.dtype == torch.float64 for tensor in weights.values()):
            model.double()
        model.load_state_dict(weights)
    return blueprint, model.eval()


def _best(checkpoint: Path) -> dict[str, Tensor]:
    """The first fold's weights, as far as they have come."""
    state = unpacked(checkpoint)
    note = "this run is not finished, so the best weights of its checkpoint are used"
    print(f"{checkpoint.parent}: note: {note}", file=sys.stderr)
    if state["folds"]:
        return state["folds"][0]["weights"]
    return state["trainer"]["choice"]["weights"] or state["trainer"]["weights"]


def read_metrics(folder: Path) -> State:
    if not is_finished(read_manifest(folder)):
        return {}
    with reading(folder / METRICS) as path:
        return json.loads(path.read_bytes())


def read_manifest(folder: Path) -> State | None:
    """None if `folder` holds no run."""
    try:
        manifest: Any = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    is_run = isinstance(manifest, dict) and manifest.get("format") == FORMAT
    return manifest if is_run and isinstance(manifest.get("version"), int) else None


def is_finished(manifest: State | None) -> bool:
    return manifest is not None and manifest.get("weights") != []


def check_version(folder: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        message = f"the run has format {version}, and this gdlc reads up to {FORMAT_VERSION}"
        raise error(Code.RUN, message, Span(str(folder)), "upgrade gdldsl")


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Blames any failure on the file `path` of a run."""
    try:
        yield path
    except Exception as failure:  # a damaged module can raise anything
        cause = getattr(failure, "strerror", None) or " ".join(str(failure).split())[:200]
        message = f"cannot load this part of the run: {cause}"
        remedy = "restore it, or train again with `--overwrite`"
        raise error(Code.RUN, message, Span(str(path)), remedy) from None
