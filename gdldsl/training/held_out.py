"""Judging a model on a fold's validation and test data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from gdldsl.data.splits.folds import Fold
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.answers import Constant
from gdldsl.training.checkpoint import State
from gdldsl.training.evaluation import Answer, Evaluation, judge, monitored
from gdldsl.training.feed import Feed
from gdldsl.training.frame_errors import FrameErrors
from gdldsl.training.metrics import Metrics
from gdldsl.training.objectives import Objective
from gdldsl.training.series.last_value import last_value_scores
from gdldsl.training.streaming import feed_of
from gdldsl.training.team import Team


@dataclass(frozen=True)
class Scores:
    valid: dict[str, Metrics]
    test: dict[str, Metrics]
    unseen: dict[str, Metrics]  # the test without its repeats, if it has any
    # For frames of atoms: `valid` and `test` by type, and the test's `parity`. None has a repeat.
    frames: State = field(default_factory=dict)


class HeldOut:
    """Raises GdlError for an error that is not finite, and names a tenth of the `learning_rate`."""

    def __init__(self, fold: Fold, train: Feed, team: Team, learning_rate: float) -> None:
        self.valid, self.test = (
            feed_of(subset, team.device, team.dtype) for subset in (fold.valid, fold.test)
        )
        self.valid.cache = self.test.cache = train.cache
        self._fold, self._team, self._learning_rate = fold, team, learning_rate

    def validated(
        self, answer: Answer, objectives: Sequence[Objective], epoch: int
    ) -> tuple[dict[str, Metrics], dict[str, Tensor]]:
        """The metrics that are logged, and the errors that choose the epoch."""
        self.valid.repeats = True
        monitor = self.valid.dataset.blueprint.train.monitor or ""
        what = f"the validation error in epoch {epoch}"
        judged = self._judged(answer, objectives, self.valid, what, channels="[" in monitor)
        logged = {
            output: {n: x for n, x in own.items() if "[" not in n or f"{output}/{n}" == monitor}
            for output, own in judged.metrics.items()
        }
        if not monitor:
            return logged, judged.errors
        with self._team.together():
            if (errors := monitored(judged, monitor)) is None:
                raise error(
                    Code.TRAINING,
                    f"`{monitor}` is not defined on the validation data, whose targets are all "
                    "alike or missing",
                    Span(self.valid.dataset.path),
                    "give more validation data, as with `valid_share`, or monitor another metric",
                )
        return logged, errors

    def scores(self, answer: Answer, objectives: Sequence[Objective]) -> Scores:
        frames: State = {}

        def metrics(feed: Feed, role: str, has_repeats: bool = False) -> dict[str, Metrics]:
            what = "the test error" if role == "test" else "the validation error"
            found = self._judged(answer, objectives, feed, what).metrics
            if feed.dataset.config_types is None:
                return found
            with self._team.together():
                errors = FrameErrors(answer, feed)
            if not has_repeats:
                frames[role] = errors.by_type()
                if role == "test":
                    frames["parity"] = errors.parity(self._fold.train)
            per_atom = errors.per_atom()
            return {name: own | per_atom[name] for name, own in found.items()}

        unseen: dict[str, Metrics] = {}
        if (subset := self._fold.unseen) and len(subset.samples()):
            unseen = metrics(feed_of(subset, self._team.device, self._team.dtype), "test")
        valid, test = metrics(self.valid, "valid"), metrics(self.test, "test", bool(subset))
        return Scores(valid, test, unseen, frames)

    def baselines(
        self, objectives: Sequence[Objective], train: Feed
    ) -> tuple[dict[str, Metrics], dict[str, Metrics]]:
        """The test scores of the best constant answer, and of a series that stays as it was."""
        with self._team.together():
            constant = Constant(objectives, train)
        judged = judge(constant, self.test, constant.objectives, self._team, channels=True)
        return judged.metrics, last_value_scores(self.test, constant, self._team)

    def require_finite(self, tensors: Iterable[Tensor], what: str, feed: Feed) -> None:
        with self._team.together():
            if not all(tensor.isfinite().all() for tensor in tensors):
                raise error(
                    Code.TRAINING,
                    f"{what} is not finite, so training stopped",
                    Span(feed.dataset.path),
                    "look for extreme values in the data, or lower the learning rate, as with "
                    f"`--overwrite --set learning_rate={self._learning_rate / 10:g}`",
                )

    def _judged(
        self,
        answer: Answer,
        objectives: Sequence[Objective],
        feed: Feed,
        what: str,
        channels: bool = True,
    ) -> Evaluation:
        evaluation = judge(answer, feed, objectives, self._team, channels=channels)
        self.require_finite(evaluation.errors.values(), what, feed)
        return evaluation
