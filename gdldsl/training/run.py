"""The run folder. docs/training.md describes its format, which every later release must open."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.diagnostics import Code, GdlError, Span, error
from gdldsl.loading import model_class

FORMAT = "gdlc run"
FORMAT_VERSION = 1

MANIFEST = "run.json"
SPEC = "spec.gdl"
BLUEPRINT = "blueprint.json"
MODULE = "model.py"
METRICS = "metrics.json"
WEIGHTS = "weights.safetensors"
FOLDS = "folds"
OWNED = frozenset([MANIFEST, SPEC, BLUEPRINT, MODULE, METRICS, WEIGHTS, FOLDS])


@dataclass(frozen=True)
class Program:
    """What the compiler made of a spec: its `text`, its `blueprint`, and the module's `code`."""

    text: str
    blueprint: Blueprint
    code: str


def check_run_folder(folder: Path, overwrite: bool) -> None:
    """Raises GdlError unless a run can be written to `folder` with no loss that was not asked."""
    span, elsewhere = Span(str(folder)), "give `--out` a new or empty folder"
    try:
        folder = Path(os.path.realpath(folder))
        if folder.exists() and not folder.is_dir():
            raise error(Code.RUN, "this is a file, and a run is a folder", span, elsewhere)
        if folder.exists() and any(folder.iterdir()):
            if _version(folder) is None:
                raise error(Code.RUN, "this folder is not empty, and is not a run", span, elsewhere)
            if not overwrite:
                remedy = f"pass `--overwrite` to replace it, or {elsewhere}"
                raise error(Code.RUN, "this folder already holds a run", span, remedy)
        if os.path.ismount(folder) or folder == Path.cwd():
            message = "a run replaces its folder, which cannot be the current one or a mount point"
            raise error(Code.RUN, message, span, "give `--out` a folder within it")
        with tempfile.TemporaryDirectory(dir=next(p for p in folder.parents if p.exists())):
            pass
    except OSError as failure:
        raise _unwritable(span, failure) from None


def write_run(
    folder: Path,
    program: Program,
    weights: Sequence[Mapping[str, Tensor]],
    metrics: Mapping[str, object],
    seed: int,
    overwrite: bool,
) -> None:
    """Writes all of the run or nothing. `weights` has one state_dict for each fold."""
    names = [WEIGHTS, *(f"{FOLDS}/{fold}.safetensors" for fold in range(2, len(weights) + 1))]
    manifest = {"format": FORMAT, "version": FORMAT_VERSION, "seed": seed, "weights": names}
    texts = {
        MANIFEST: json.dumps(manifest, indent=2) + "\n",
        METRICS: json.dumps(metrics, indent=2) + "\n",
        SPEC: program.text,
        BLUEPRINT: program.blueprint.to_json(),
        MODULE: program.code,
    }
    files = {name: text.encode() for name, text in texts.items()}
    files |= {n: safetensors.torch.save(dict(w)) for n, w in zip(names, weights, strict=True)}
    check_run_folder(folder, overwrite)  # again, since training takes long
    try:
        _replace_folder(Path(os.path.realpath(folder)), files)
    except OSError as failure:
        raise _unwritable(Span(str(folder)), failure) from None


def open_run(folder: Path) -> tuple[Blueprint, nn.Module]:
    """The run's blueprint, and its model in evaluation mode. This executes the run's module."""
    version = _version(folder)
    if version is None:
        message = f"this is not a run: it has no readable `{MANIFEST}`"
        raise error(Code.RUN, message, Span(str(folder)), "give the `--out` of `gdlc train`")
    if version > FORMAT_VERSION:
        message = f"the run has format {version}, and this gdlc reads up to {FORMAT_VERSION}"
        raise error(Code.RUN, message, Span(str(folder)), "upgrade gdldsl")
    path = folder / BLUEPRINT
    try:
        blueprint = Blueprint.from_json(path.read_text(encoding="utf-8"))
        path = folder / MODULE
        model = model_class(path.read_text(encoding="utf-8"), blueprint.name)()
        path = folder / WEIGHTS
        model.load_state_dict(safetensors.torch.load(path.read_bytes()))
    except Exception as failure:  # a damaged module can raise anything
        cause = getattr(failure, "strerror", None) or " ".join(str(failure).split())[:200]
        message = f"cannot load this part of the run: {cause}"
        raise error(Code.RUN, message, Span(str(path)), "restore it, or train again") from None
    return blueprint, model.eval()


def _version(folder: Path) -> int | None:
    """The format version of the run in `folder`; None if it holds no run."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    is_run = isinstance(manifest, dict) and manifest.get("format") == FORMAT
    return manifest["version"] if is_run and isinstance(manifest.get("version"), int) else None


def _replace_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".gdlc-", dir=folder.parent))
    new, old = scratch / "new", scratch / "old"
    try:
        for name, content in files.items():
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            (new / name).write_bytes(content)
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    except BaseException:
        if old.exists():
            old.rename(folder)
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    # What the user put beside the old run is not ours to delete.
    for entry in list(old.iterdir()) if old.exists() else ():
        if entry.name not in OWNED:
            entry.rename(folder / entry.name)
    shutil.rmtree(scratch, ignore_errors=True)


def _unwritable(span: Span, failure: OSError) -> GdlError:
    message = f"cannot write the run: {failure.strerror}"
    return error(Code.FILE, message, span, "choose a folder that you can write to")
