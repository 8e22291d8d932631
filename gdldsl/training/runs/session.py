"""Training all folds into a run folder, with checkpoints and logs on the way."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from gdldsl.data.splits.folds import Fold
from gdldsl.diagnostics import GdlError, print_notes
from gdldsl.training.checkpoint import CheckpointTimer, State
from gdldsl.training.held_out import Scores
from gdldsl.training.loop import Trainer
from gdldsl.training.metrics import describe
from gdldsl.training.runs.folder import RunFolder
from gdldsl.training.runs.logs import Logs
from gdldsl.training.runs.scores import FRAMES, LAST_VALUE, MEAN, UNSEEN, frames_of, summary
from gdldsl.training.runs.stopping import Stopped, StopSignals
from gdldsl.training.team import Team

StartFold = Callable[[Fold, int, int, State | None], Trainer]
"""Given a fold, the place in its ensemble, the seed, and the trainer's state if it is resumed."""


class Session:
    """Every process runs one. Only the main one's touches the `folder`, which it has claimed."""

    def __init__(
        self,
        folder: RunFolder,
        team: Team,
        signals: StopSignals,
        timer: CheckpointTimer,
        resumed: State | None,
    ) -> None:
        self._folder, self._team, self._signals, self._timer = folder, team, signals, timer
        self._resumed = resumed
        self._done: list[State] = resumed["folds"] if resumed else []
        self._logs: Logs | None = None
        self._noun = "fold"  # for what each of `_done` is
        self._monitor: str | None = None
        self.kept = resumed["place"] if resumed else ""  # how far the checkpoint has come

    def train(self, start: StartFold, folds: Sequence[Fold], seed: int, remarks: State) -> State:
        """Returns the content of metrics.json, which begins with the `remarks`."""
        try:
            self._train_folds(start, folds, seed)
            records = [{k: v for k, v in each.items() if k != "weights"} for each in self._done]
            metrics = remarks | summary(records, folds)
            with self._signals.put_off(), self._team.together():
                if self._logs:
                    self._finish(self._logs, metrics, frames_of(records, folds))
            return metrics
        except (GdlError, Stopped):
            with suppress(GdlError):
                self._draw()
            raise
        finally:
            if self._logs:
                self._logs.close()

    def _finish(self, logs: Logs, metrics: State, frames: Sequence[State]) -> None:
        with self._folder.finishing([fold["weights"] for fold in self._done], metrics):
            if logs.folder != self._folder.logs:
                logs.close()
                self._logs = Logs(self._folder.logs, logs.history)
                self._logs.flush()
            self._draw()
            if plotted := [own["parity"] for own in frames if own.get("parity")]:
                from gdldsl.training.runs.parity import draw_parity  # slow to import

                draw_parity(self._folder.path, plotted)

    def _train_folds(self, start: StartFold, folds: Sequence[Fold], seed: int) -> None:
        options = folds[0].train.dataset.blueprint.train
        members, self._monitor = options.ensemble, options.monitor
        self._noun = "model" if members > 1 else "fold"
        folds = [fold for fold in folds for _ in range(members)]
        seeds = np.random.SeedSequence(seed).generate_state(len(folds)).tolist()
        state = None
        if self._resumed:
            state = self._resumed["trainer"]
            self._open_logs()
        with _progress_bar(self._team.is_main) as bar:
            task = bar.add_task("training", total=len(folds), completed=len(self._done), status="")
            for done in range(len(self._done), len(folds)):
                name = f"{self._noun} {done + 1} of {len(folds)}" if len(folds) > 1 else ""
                bar.update(task, description=name or "training")
                trainer, state = start(folds[done], done % members, seeds[done], state), None
                if not self.kept:
                    if self._team.is_main:
                        print_notes(folds[done].train.dataset.path, *trainer.notes)
                    self._open_logs()
                    self._save(trainer, name)
                with self._signals.put_off():
                    while not trainer.is_done:
                        if status := self._advance(trainer, name):
                            bar.update(task, status=status)
                        bar.update(task, completed=done + trainer.step / trainer.schedule.steps)
                self._done.append(_record(trainer, is_first=done % members == 0))
                if members > 1 and len(self._done) % members == 0:
                    scores = trainer.scores_of_mean([m["weights"] for m in self._done[-members:]])
                    self._done[-1][MEAN] = _by_role(scores, trainer.fold)
                self._save(None, name)

    def _advance(self, trainer: Trainer, name: str) -> str:
        """One step, and what follows it. Returns a status if an epoch ended."""
        if epoch := trainer.advance():
            with self._team.together():
                if self._logs:
                    self._logs.add(len(self._done) + 1, epoch)
        is_due = self._team.is_main and self._timer.is_due
        caught, due = self._team.all_max(self._signals.caught, is_due)
        if caught or due:
            self._save(trainer, name)
        if caught:
            raise Stopped(caught)
        return f"loss {epoch.loss:.3g}, {describe(epoch.valid)}" if epoch else ""

    def _open_logs(self) -> None:
        with self._team.together():
            if self._team.is_main:
                if not self._resumed:
                    self._folder.begin()
                self._logs = Logs(self._folder.logs, (self._resumed or {}).get("history", []))

    def _save(self, trainer: Trainer | None, name: str) -> None:
        """`trainer` is None between two folds."""
        state = trainer.state() if trainer else None  # this waits for the device, whatever the disk
        began, place = time.monotonic(), "the end"
        if trainer:
            place = f"step {trainer.step} of {trainer.schedule.steps}"
        place += f" ({name})" if name else ""
        with self._team.together():
            if self._logs:
                history = self._logs.history
                self._folder.save(
                    {"place": place, "folds": self._done, "trainer": state, "history": history}
                )
                self.kept = place
                self._logs.flush()
        self.kept = place
        self._timer.written(began)

    def _draw(self) -> None:
        if self._logs and self._logs.history:
            from gdldsl.training.runs.curves import draw_curves  # slow to import

            chosen = [fold["epoch"] for fold in self._done]
            draw_curves(self._logs.folder, self._logs.history, chosen, self._noun, self._monitor)


def _record(trainer: Trainer, is_first: bool) -> State:
    """The baselines are a fold's, and stand with the first member of its ensemble."""
    result, baselines = trainer.finish(), State()
    if is_first:
        constant, last = trainer.held_out.baselines(trainer.objectives, trainer.train)
        baselines = {"baseline": constant} | ({LAST_VALUE: last} if last else {})
    return {
        **_by_role(result.scores, trainer.fold),
        **baselines,
        "epoch": result.epoch,
        "epochs": trainer.epoch,
        "batch_size": trainer.schedule.batch_size,
        "weights": result.weights,
    }


def _by_role(scores: Scores, fold: Fold) -> State:
    unseen = {UNSEEN: scores.unseen} if fold.unseen else {}
    return {"test": scores.test, **unseen, "valid": scores.valid, FRAMES: scores.frames}


def _progress_bar(is_shown: bool) -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=20),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        disable=not (is_shown and console.is_terminal),
        transient=True,
        refresh_per_second=4,
    )
