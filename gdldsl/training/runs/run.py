"""The run folder. docs/training.md describes its format, which every later release must open."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.coverage import Coverage
from gdldsl.data.record import Record
from gdldsl.diagnostics import Code, Span, error, one_line, print_notes
from gdldsl.training.checkpoint import State, unpacked
from gdldsl.training.runs.program import Blocks, ModelSource, check_blocks

FORMAT = "gdlc run"
FORMAT_VERSION = 2

MANIFEST = "run.json"
SPEC = "spec.gdl"
BLUEPRINT = "blueprint.json"
MODULE = "model.py"
READING = "reading.json"
SPLITS = "splits.npz"
SEEN = "seen.npz"
METRICS = "metrics.json"
WEIGHTS = "weights.safetensors"
FOLDS = "folds"
CHECKPOINT = "checkpoint.safetensors"
TABLE = "log.csv"
EVENTS = "tensorboard"
CURVES = "curves.png"
PARITY = "parity.png"
REPLACEMENT = "replacement"  # holds the logs of a run that is to overwrite a finished one


class Reading(BaseModel):
    """How the training data was read, and what each fold's share of it covers."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    record: Record
    coverages: tuple[Coverage, ...] = ()


FORMAT_1_READING = Reading(record=Record(is_kept=False))


@dataclass(frozen=True)
class StoredRun:
    """A run, rebuilt from its blueprint. It predicts the mean of its folds' `models`."""

    folder: Path
    blueprint: Blueprint
    models: Sequence[nn.Module]
    record: Record
    coverages: Sequence[Coverage]
    metrics: State

    @property
    def model(self) -> nn.Module:
        return self.models[0]

    def aligned(self) -> Sequence[nn.Module]:
        """The `models`, moved to the device and the dtype that the first has been given."""
        like = next(self.model.parameters())
        return [self.model, *(model.to(like.device, like.dtype) for model in self.models[1:])]

    @classmethod
    def open(cls, folder: Path, blocks: Blocks | None = None) -> "StoredRun":
        """Executes nothing that the folder holds. Raises GdlError."""
        _, content = read_run(folder)
        check_blocks(content.blueprint, blocks, Span(str(folder)))
        with reading(folder / BLUEPRINT), torch.random.fork_rng([]):
            program = ModelSource.of(content.blueprint)
            models = [program.build(blocks).eval() for _ in content.weights]
        for model, (name, weights) in zip(models, content.weights, strict=True):
            with reading(folder / name):
                if content.precision == "64-true":
                    model.double()
                model.load_state_dict(weights)
        record, coverages = content.reading.record, content.reading.coverages[: len(models)]
        return cls(folder, content.blueprint, models, record, coverages, content.metrics)


@dataclass(frozen=True)
class RunContent:
    """What a run holds, in today's format. `weights` has each state_dict with its file's name."""

    blueprint: Blueprint
    reading: Reading
    weights: Sequence[tuple[str, Mapping[str, Tensor]]]
    precision: str | None
    metrics: State


def read_run(folder: Path) -> tuple[State, RunContent]:
    """The manifest and the content of a run, finished or not. Raises GdlError."""
    manifest = read_manifest(folder)
    if manifest is None:
        message = f"this is not a run: it has no readable `{MANIFEST}`"
        raise error(Code.RUN, message, Span(str(folder)), "give the `--out` of `gdlc train`")
    check_version(folder, manifest["version"])
    return manifest, finished(folder, manifest) if is_finished(manifest) else _unfinished(folder)


def verified(folder: Path, manifest: State, path: Path) -> bytes:
    """Raises ValueError for a file that has changed. Format 1 and unfinished runs cannot tell."""
    name, content = path.relative_to(folder).as_posix(), path.read_bytes()
    has_checksums = manifest["version"] > 1 and is_finished(manifest)
    if has_checksums and digest(name, content) != manifest["checksums"][name]:
        raise ValueError("it does not match its checksum, so it is damaged or was changed")
    return content


def finished(folder: Path, manifest: State) -> RunContent:
    """Raises GdlError for a file that is missing or has changed."""
    is_format_1 = manifest["version"] == 1
    with reading(folder / MANIFEST):
        checksums = {} if is_format_1 else dict(manifest["checksums"])
        # Format 1 predicts with its first fold alone.
        names = fold_files(1 if is_format_1 else max(len(manifest["weights"]), 1))
    whole = partial(verified, folder, manifest)
    with reading(folder / BLUEPRINT) as path:
        blueprint = Blueprint.from_json(whole(path).decode())
    with reading(folder / READING) as path:
        read = FORMAT_1_READING if is_format_1 else Reading.model_validate_json(whole(path))
    with reading(folder / METRICS) as path:
        metrics = json.loads(whole(path))
    weights = []
    for name in names:
        with reading(folder / name) as path:
            weights.append((name, safetensors.torch.load(whole(path))))
    for path in (folder / name for name in (MODULE, SPEC, SPLITS) if name in checksums):
        if path.is_file() and digest(path.name, path.read_bytes()) != checksums[path.name]:
            print_notes(path, f"this was changed, but the model is built from `{BLUEPRINT}` alone")
    return RunContent(blueprint, read, weights, manifest.get("precision"), metrics)


def _unfinished(folder: Path) -> RunContent:
    """The finished folds; or the first one's weights, as far as they have come."""
    state = read_checkpoint(folder)
    with reading(folder / CHECKPOINT):
        weights = [fold["weights"] for fold in state["folds"]] or [
            state["trainer"]["choice"]["weights"] or state["trainer"]["weights"]
        ]
        read = FORMAT_1_READING
        if state["version"] == 1:
            del weights[1:]
        else:
            read = Reading.model_validate_json(state["reading"])
        blueprint, precision = Blueprint.from_json(state["blueprint"]), state["recipe"]["precision"]
    print_notes(folder, "this run is not finished, so the best weights of its checkpoint are used")
    return RunContent(blueprint, read, [(CHECKPOINT, each) for each in weights], precision, {})


def read_checkpoint(folder: Path) -> State:
    with reading(folder / CHECKPOINT) as path:
        state = unpacked(path)
        version = int(state["version"])
    check_version(folder, version)
    return state


def run_files(folder: Path) -> list[Path]:
    """Those of the run in `folder`, if any, even if yet to be written. Its user may keep others."""
    if read_manifest(folder) is None:
        return []
    names = MANIFEST, SPEC, BLUEPRINT, MODULE, READING, SPLITS, METRICS, WEIGHTS, CHECKPOINT
    below = (file for name in (FOLDS, EVENTS, REPLACEMENT) for file in folder.glob(f"{name}/**/*"))
    return [
        *(folder / name for name in (*names, SEEN, TABLE, CURVES, PARITY)),
        *filter(Path.is_file, below),
    ]


def fold_files(count: int) -> list[str]:
    return [WEIGHTS, *(f"{FOLDS}/{fold}.safetensors" for fold in range(2, count + 1))]


def digest(name: str, content: bytes) -> str:
    """SHA-256 of a run's file. Git on Windows changes the ends of lines, and so no meaning."""
    is_text = not name.endswith((".safetensors", ".npz"))
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if is_text else content).hexdigest()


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
    except Exception as failure:  # damaged content can raise anything
        cause = getattr(failure, "strerror", None) or one_line(failure)
        message = f"cannot load this part of the run: {cause}"
        remedy = "restore it, or train again with `--overwrite`"
        raise error(Code.RUN, message, Span(str(path)), remedy) from None
