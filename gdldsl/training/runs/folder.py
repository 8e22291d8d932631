"""Writing a run folder, so that a kill at any moment leaves one that can be resumed."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import safetensors.torch
from filelock import FileLock, Timeout
from torch import Tensor

from gdldsl.blueprint.model import Blueprint
from gdldsl.diagnostics import Code, GdlError, Span, error
from gdldsl.files import PARTIAL, replacing, write_through, writing
from gdldsl.training.checkpoint import State, packed
from gdldsl.training.runs import run
from gdldsl.training.runs.logs import remove_logs
from gdldsl.training.runs.program import ModelSource
from gdldsl.training.runs.recipe import START, Recipe
from gdldsl.training.runs.run import Reading, is_finished, read_manifest

LOCK = ".lock"
ELSEWHERE = "give `--out` a new or empty folder"


def check_run_folder(folder: Path, may_hold_run: bool) -> None:
    """Raises GdlError unless a run can be written to `folder` with no loss that was not asked."""
    with writing(folder, "the run"):
        if folder.exists() and not folder.is_dir():
            raise _refusal(folder, "this is a file, and a run is a folder", ELSEWHERE)
        if _contents(folder):
            if (manifest := read_manifest(folder)) is None:
                raise _refusal(folder, "this folder is not empty, and is not a run", ELSEWHERE)
            if not may_hold_run:
                remedy = f"pass `--overwrite` to replace it, or {ELSEWHERE}"
                if is_finished(manifest) and not (folder / run.CHECKPOINT).exists():
                    raise _refusal(folder, "this folder already holds a run", remedy)
                remedy = f"pass `--resume` to go on with it, or {remedy.removeprefix('pass ')}"
                raise _refusal(folder, "this folder holds an unfinished run", remedy)
        else:
            nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
            tempfile.TemporaryFile(dir=nearest).close()


def began_in_format_1(folder: Path) -> bool:
    """Of the run that `--resume` would go on with. It keeps that format's reading and splits."""
    manifest = read_manifest(folder)
    if manifest and (folder / run.CHECKPOINT).exists():
        state = run.read_checkpoint(folder)
        manifest = {**state["recipe"], "version": state["version"]}
    return bool(manifest and 1 in (manifest["version"], manifest.get("began_in")))


def stored_blueprint(folder: Path) -> Blueprint | None:
    """That of the run that `--resume` would go on with."""
    if read_manifest(folder) and (folder / run.CHECKPOINT).exists():
        state = run.read_checkpoint(folder)
        with run.reading(folder / run.CHECKPOINT):
            return Blueprint.from_json(state["blueprint"])
    return finished_blueprint(folder)


def finished_blueprint(folder: Path) -> Blueprint | None:
    if not ((manifest := read_manifest(folder)) and is_finished(manifest)):
        return None
    run.check_version(folder, manifest["version"])
    with run.reading(folder / run.BLUEPRINT) as path:
        return Blueprint.from_json(path.read_text(encoding="utf-8"))


class RunFolder:
    """While training, the checkpoint holds everything. It goes once all other files are in place.

    A finished run that is being overwritten stays whole until the new one is finished.
    """

    def __init__(
        self,
        path: Path,
        program: ModelSource,
        recipe: Recipe,
        reading: Reading,
        rows: Mapping[str, bytes],
    ) -> None:
        """`rows` has the files that tell what was trained on, by their names."""
        self.path, self._program, self._recipe = path, program, recipe
        self._reading, self._rows = reading.model_dump_json(indent=2) + "\n", rows
        self.checkpoint = path / run.CHECKPOINT

    @property
    def logs(self) -> Path:
        """Where the logs go. Those of a finished run stay as long as its weights do."""
        return self.path / run.REPLACEMENT if is_finished(read_manifest(self.path)) else self.path

    @contextmanager
    def claimed(self, may_hold_run: bool) -> Iterator[None]:
        """Keeps other trainers out. The system frees the lock of a process that is killed."""
        existed, lock = self.path.exists(), FileLock(self.path / LOCK, timeout=0)
        with writing(self.path, "the run"):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                message = "another `gdlc train` is writing to this folder"
                raise _refusal(self.path, message, f"let it end, or {ELSEWHERE}") from None
        try:
            check_run_folder(self.path, may_hold_run)
            for partial in [*self.path.glob(PARTIAL), *self.path.glob(f"{run.FOLDS}/{PARTIAL}")]:
                partial.unlink()
            yield
        finally:
            with suppress(OSError):
                (self.path / LOCK).unlink()
                if not existed:
                    self.path.rmdir()  # if nothing was written
            lock.release()

    def finished_metrics(self) -> State | None:
        """Those of this very run, if it is finished. Raises GdlError if another is."""
        manifest = read_manifest(self.path)
        if not (manifest and is_finished(manifest)) or self.checkpoint.exists():
            return None
        run.check_version(self.path, manifest["version"])
        content = run.finished(self.path, manifest)
        facts = {name: manifest[name] for name in (*self._recipe.facts, *START) if name in manifest}
        self._require_same(Recipe(content.blueprint, facts))
        return content.metrics

    def resumed(self) -> State | None:
        """The checkpoint, if there is one. Raises GdlError if it is another run's."""
        if not self.checkpoint.exists():
            return None
        state = run.read_checkpoint(self.path)
        with run.reading(self.checkpoint):
            stored = Recipe(Blueprint.from_json(state["blueprint"]), state["recipe"])
        self._require_same(stored)
        return state

    def _require_same(self, stored: Recipe) -> None:
        if difference := self._recipe.difference(stored):
            remedy = (
                f"repeat its command, or pass `--overwrite` in place of `--resume`, or {ELSEWHERE}"
            )
            raise _refusal(self.path, f"cannot resume: this run has {difference}", remedy)

    def begin(self) -> None:
        """Makes way for a new run."""
        with writing(self.checkpoint):
            self.checkpoint.unlink(missing_ok=True)
        if not is_finished(read_manifest(self.path)):
            self._replace([(run.MANIFEST, self._manifest()), *self._sources()])

    def save(self, state: State) -> None:
        blueprint, facts = self._recipe.blueprint.to_json(), dict(self._recipe.facts)
        header = {"version": run.FORMAT_VERSION, "blueprint": blueprint, "recipe": facts}
        self._replace([(run.CHECKPOINT, packed(header | {"reading": self._reading} | state))])

    @contextmanager
    def finishing(self, weights: Sequence[Mapping[str, Tensor]], metrics: State) -> Iterator[None]:
        """`weights` has one state_dict for each fold. Within, any older run is gone."""
        names = run.fold_files(len(weights))
        files = [(n, safetensors.torch.save(dict(w))) for n, w in zip(names, weights, strict=True)]
        files += [*self._sources(), (run.METRICS, _json(metrics))]
        # While its files change places, the folder says that it is unfinished.
        self._replace([(run.MANIFEST, self._manifest()), *files])
        yield
        with writing(self.path, "the run"):
            if (self.path / run.REPLACEMENT).is_dir():
                remove_logs(self.path / run.REPLACEMENT)
            for old in self.path.glob(f"{run.FOLDS}/*.safetensors"):
                if old.stem.isdecimal() and f"{run.FOLDS}/{old.name}" not in names:
                    old.unlink()
            self._replace([(run.MANIFEST, self._manifest(names, files))])
            self.checkpoint.unlink()

    def _sources(self) -> list[tuple[str, bytes]]:
        program = self._program
        texts = program.text, program.blueprint.to_json(), program.code, self._reading
        names = run.SPEC, run.BLUEPRINT, run.MODULE, run.READING
        encoded = [(name, text.encode()) for name, text in zip(names, texts, strict=True)]
        return [*encoded, *self._rows.items()]

    def _manifest(
        self, weights: Sequence[str] = (), files: Sequence[tuple[str, bytes]] = ()
    ) -> bytes:
        header = {"format": run.FORMAT, "version": run.FORMAT_VERSION, **self._recipe.facts}
        checksums = {name: run.digest(name, content) for name, content in files}
        return _json({**header, "weights": list(weights), "checksums": checksums})

    def _replace(self, files: Sequence[tuple[str, bytes]]) -> None:
        """Once all are on the disk, they take their places in this order."""
        with ExitStack() as written:
            for name, content in reversed(files):
                write_through(written.enter_context(replacing(self.path / name)), content)


def _contents(folder: Path) -> list[Path]:
    entries = folder.iterdir() if folder.exists() else ()
    return [entry for entry in entries if entry.name != LOCK and not entry.match(PARTIAL)]


def _json(content: State) -> bytes:
    return f"{json.dumps(content, indent=2)}\n".encode()


def _refusal(folder: Path, message: str, remedy: str) -> GdlError:
    return error(Code.RUN, message, Span(str(folder)), remedy)
