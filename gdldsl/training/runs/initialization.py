"""How a run begins: afresh, or from an earlier run, whose data is then no unseen test data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from gdldsl.check.orbits.seen import Seen, without_seen
from gdldsl.check.orbits.translation import Incomparable
from gdldsl.data.record import Record
from gdldsl.data.splits.folds import Fold, total_counts
from gdldsl.training.checkpoint import State
from gdldsl.training.reuse.warm_start import WarmStart
from gdldsl.training.runs.base_run import BaseRun
from gdldsl.training.runs.program import Blocks, ModelSource
from gdldsl.training.runs.scores import UNCOMPARED


@dataclass
class Initialization:
    """`lineage` has all that will shape the first model, and `remarks` are for metrics.json."""

    folds: list[Fold]
    lineage: list[Seen]
    notes: list[str] = field(default_factory=list)
    remarks: State = field(default_factory=dict)
    _starts: list[tuple[Record, list[WarmStart]]] = field(default_factory=list)

    @classmethod
    def of(
        cls,
        base: BaseRun | None,
        program: ModelSource,
        blocks: Blocks | None,
        folds: Sequence[Fold],
        freeze: Collection[str],
    ) -> "Initialization":
        """Raises GdlError."""
        initial = cls(list(folds), [Seen.of(folds[0])])
        if base:
            for fold in folds:
                if not initial.warm_start(fold):  # folds differ only in their vocabularies
                    record = fold.train.dataset.record
                    starts = [
                        base.warm_start(member, program, blocks, record, freeze)
                        for member in range(len(base.members))
                    ]
                    initial._starts.append((record, [warm for warm, _ in starts]))
                    initial.notes = initial.notes or starts[0][1]
            for seen in base.lineage:
                initial._inherit(seen)
        return initial

    def warm_start(self, fold: Fold, member: int = 0) -> WarmStart | None:
        """An ensemble's members take the earlier ones in turn."""
        record = fold.train.dataset.record
        return next((own[member % len(own)] for of, own in self._starts if of == record), None)

    def _inherit(self, seen: Seen) -> None:
        self.lineage.append(seen)
        before, _ = total_counts(self.folds)
        try:
            self.folds = without_seen(self.folds, seen)
        except Incomparable as reason:
            self.remarks.setdefault(UNCOMPARED, []).append(seen.name)
            self.notes.append(f"the test data is not compared with that of `{seen.name}`: {reason}")
        after, tested = total_counts(self.folds)
        if repeats := after - before:
            noun = "samples" if self.folds[0].train.dataset.num_samples > 1 else "rows"
            self.notes.append(
                f"{repeats:,} of the {tested:,} test {noun} repeat inputs that "
                f"`{seen.name}` trained or validated on"
            )
