"""What is known so far: the moves that were judged, the group of those that hold, and the probe."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from gdldsl.blueprint.domains import Space
from gdldsl.blueprint.moves import (
    Approx,
    Flow,
    Move,
    Permute,
    Rotate,
    Symmetry,
    Translate,
    is_continuous,
)
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.families import is_family
from gdldsl.check.samples.generators import exact_actions, line_text
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.candidates import Candidate, Candidates
from gdldsl.studies.discovery.evidence import Baseline
from gdldsl.studies.discovery.flat_probe import FlatProbe
from gdldsl.studies.discovery.groups import FiniteGroup
from gdldsl.studies.discovery.lookup import Lookup
from gdldsl.studies.discovery.support import Support
from gdldsl.studies.discovery.verdicts import FEWEST_SAMPLES, TOLERANCE, Judge, Judgement, by_gain

MOST_REFITS, MOST_ATTEMPTS = 2, 3
LONGER = 3  # times the training, for a probe that has all but decided
FITTED_ERROR = 0.1  # a fitted flow lies so near to the true one, relative to its size
UNLEARNED = 0.3  # the share of a class that a probe misses


@dataclass(frozen=True)
class Entry:
    """`is_usual` for a move that is tried whatever the data, and so is listed whatever it gets."""

    candidate: Candidate
    judgement: Judgement
    is_usual: bool
    is_declared: bool = False

    @property
    def holds(self) -> bool:
        return self.judgement.verdict == "holds"

    @property
    def is_kept(self) -> bool:
        """The user may know what the data does not show."""
        return self.holds or (self.is_declared and self.judgement.verdict != "fails")


class Search:
    def __init__(
        self,
        baseline: Baseline,
        waves: Tensor | None,
        effort: float,
        random: np.random.Generator,
        tell: Callable[[str], None],
    ) -> None:
        self.pool, self.opened, self.tell = baseline.pool, baseline.pool.opened, tell
        self.judge, self.random = Judge(baseline, Support(self.pool, waves)), random
        self.candidates = Candidates(self.pool, random)
        self.entries: dict[str, Entry] = {}
        self.screened = 0  # moves that the search rows alone turned down
        self._waves, self._effort, self._refits, self._fitted_with = waves, effort, 0, 0
        self._attempts, self._has_persisted = 0, False
        self._update()

    @property
    def baseline(self) -> Baseline:
        return self.judge.baseline

    @property
    def kept(self) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.is_kept]

    @property
    def open(self) -> list[Entry]:
        """Those for which only a better probe is lacking."""
        return [entry for entry in self.listed if entry.judgement.is_open]

    @property
    def listed(self) -> list[Entry]:
        """All but those that did not hold at first, and that the group has taken in since."""
        return [
            entry
            for entry in self.entries.values()
            if entry.is_kept
            or entry.is_declared
            or not ((line := entry.candidate.line) and self.is_known(line))
        ]

    @property
    def lines(self) -> list[Symmetry]:
        return [entry.candidate.line for entry in self.kept if entry.candidate.line]

    def has(self, move: Move) -> bool:
        return Symmetry(moves=(move,)) in self.lines

    def is_known(self, line: Symmetry) -> bool:
        """Whether the group so far has it."""
        return self._is_implied(line, self.lines, self.group)

    def _is_implied(self, line: Symmetry, others: list[Symmetry], group: FiniteGroup) -> bool:
        """A continuous line is implied by a family that has it, not by brackets.

        A `flow` may also be a sum of those of several families.
        """
        if line in others:
            return True
        blueprint, (first, *rest) = self.opened.blueprint, line.moves
        is_turn = isinstance(first, Rotate) and isinstance(blueprint.domains[first.domain], Space)
        if not rest and (is_turn or isinstance(first, Flow)):
            if isinstance(first, Rotate) and first.order:
                first = Rotate(domain=first.domain, plane=first.plane or (0, 1))
            families = [
                self.candidates.flows(m)
                for m, *_ in (other.moves for other in others)
                if is_continuous(m, blueprint.domains)
                and getattr(m, "domain", "") == getattr(first, "domain", "")
            ]
            if families and isinstance(first, Flow):
                families = [np.concatenate(families)]
            if any(_spans(own, self.candidates.flows(first)) for own in families):
                return True
        actions = self._generators([line], whole=True)
        return bool(actions) and all(action in group for action in actions)

    def try_usual(self, *moves: Move) -> bool:
        """Judges that line unless it is known or was judged. True if it is then in the group."""
        line = Symmetry(moves=moves)
        if not self.is_known(line) and line_text(line) not in self.entries:
            self.consider(self.candidates.of_line(line), is_usual=True)
        return self.is_known(line)

    def consider(self, candidate: Candidate, *, is_usual: bool, is_declared: bool = False) -> Entry:
        baseline = self.baseline
        is_class = np.array([part.is_class for part in self.pool.parts])
        if (is_class & (baseline.missed > UNLEARNED) & (baseline.counts >= FEWEST_SAMPLES)).any():
            self.refit()
        self.tell(f"judging {candidate.name}")
        found = self.judge(candidate)
        if candidate.line and any(isinstance(move, Approx) for move in candidate.line.moves):
            found = replace(found, evidence=f"{found.evidence}; only its exact part was tried")
        return self.enter(Entry(candidate, found, is_usual, is_declared))

    def enter(self, entry: Entry) -> Entry:
        self.entries[entry.candidate.name] = entry
        match entry.candidate.line:
            case Symmetry(moves=(Translate(domain=space, by=None),)):
                self.candidates.translated -= {space}
                if entry.holds or entry.judgement.is_open:
                    self.candidates.translated |= {space}
        if entry.is_kept or entry.is_declared:
            self._update()
        return entry

    def refit(self) -> bool:
        """With the moves that hold a probe learns more, and so may refute or confirm others."""
        moves = self._moves()
        is_new = len(moves) > self._fitted_with and self._refits < MOST_REFITS
        if not (is_new and isinstance(self.baseline.probe, FlatProbe)):
            return False
        self._refits, self._fitted_with = self._refits + 1, len(moves)
        self.judge.baseline = self._fitted(moves)
        return True

    def attempt(self) -> bool:
        """Trains with an open move that all but holds. True if one then does."""
        for entry in self.open if isinstance(self.baseline.probe, FlatProbe) else ():
            if _is_near(entry) and self._is_compact(entry) and self._attempts < MOST_ATTEMPTS:
                self._attempts += 1
                moves = [*self._moves(), *entry.candidate.actions]
                baseline = self._fitted(moves)
                if judgement := by_gain(entry.judgement, baseline, self.baseline):
                    self.judge.baseline, self._fitted_with = baseline, len(moves)
                    self.enter(replace(entry, judgement=judgement))
                    return True
        return False

    def persist(self) -> bool:
        """Trains a longer probe, once, if a move all but holds."""
        is_flat = isinstance(self.baseline.probe, FlatProbe)
        if self._has_persisted or not (is_flat and any(map(_is_near, self.open))):
            return False
        self._has_persisted, self._effort = True, LONGER * self._effort
        self.judge.baseline = self._fitted(self._moves())
        return True

    def _fitted(self, moves: list[Action]) -> Baseline:
        probe = FlatProbe(self.pool, self._waves, moves, self._effort, self.random, self.tell)
        return Baseline(self.pool, probe)

    def settle(self, family: Move, members: Sequence[Move]) -> None:
        """A family fails with any member, whose defect the others thin out, and holds with all."""
        names = (line_text(Symmetry(moves=(move,))) for move in (family, *members))
        whole, *own = map(self.entries.get, names)
        failing = [e.candidate.name for e in own if e and e.judgement.verdict == "fails"]
        if whole and failing and whole.judgement.verdict != "fails":
            self.enter(replace(whole, judgement=Judgement("fails", f"it has {failing[0]}")))
        elif whole and whole.judgement.verdict == "cannot tell" and all(e and e.holds for e in own):
            worst = max((e.judgement for e in own if e), key=lambda each: each.bound or 0)
            evidence = f"it holds in each plane; in the worst, {worst.evidence}"
            self.enter(replace(whole, judgement=replace(worst, evidence=evidence)))

    def drop_implied(self) -> None:
        """Found lines that the others generate, the longest first."""
        for entry in sorted(self.kept, key=lambda entry: -len(entry.candidate.name)):
            if (line := entry.candidate.line) and not entry.is_declared:
                others = [other for other in self.lines if other != line]
                if self._is_spelled(line):  # a line that cannot be written implies none that can
                    others = list(filter(self._is_spelled, others))
                if self._is_implied(line, others, self._group_of(others)):
                    del self.entries[entry.candidate.name]
        for entry in self.kept:
            if entry.candidate.flows and not entry.candidate.line and self._is_near_lines(entry):
                del self.entries[entry.candidate.name]
        self._update()

    def _is_near_lines(self, entry: Entry) -> bool:
        """Whether a fitted flow is one of the lines', but for the errors of its fit."""
        assert entry.candidate.flows
        space, (flow, *_) = entry.candidate.flows
        written = (e.candidate.flows for e in self.kept if e.candidate.line and e.candidate.flows)
        known = [each.ravel() for own, flows in written if own == space for each in flows]
        basis = np.reshape(known, (len(known), flow.size)).T
        rest = flow.ravel() - basis @ np.linalg.lstsq(basis, flow.ravel(), rcond=None)[0]
        return bool(np.linalg.norm(rest) < FITTED_ERROR * np.linalg.norm(flow))

    def check_products(self) -> None:
        """Small defects may add up. The latest lines go until the products of the rest hold."""
        while len(held := [e for e in self.kept if e.holds and self._is_compact(e)]) > 1:
            moves, found = self._moves(), [e for e in held if not e.is_declared]
            drawn = self.random.integers(len(moves), size=(len(self.pool.confirming), 9))
            words = (word[: len(word) - number % 2] for number, word in enumerate(drawn))
            products = [Action("", tuple(s for i in w for s in moves[i].steps)) for w in words]
            judgement = self.judge(Candidate("", products))
            if judgement.verdict != "fails" or not found:
                return
            evidence = (
                f"it holds alone, but its products with the others fail: {judgement.evidence}"
            )
            rough = replace(found[-1].judgement, verdict="holds roughly", evidence=evidence)
            self.entries[found[-1].candidate.name] = replace(found[-1], judgement=rough)
            self._update()

    def _is_spelled(self, line: Symmetry) -> bool:
        return not self.opened.channels_in(line)

    def _is_compact(self, entry: Entry) -> bool:
        return not (entry.candidate.is_endless or entry.candidate.edit)

    def _moves(self) -> list[Action]:
        held = (entry for entry in self.kept if entry.holds and self._is_compact(entry))
        return [action for entry in held for action in entry.candidate.actions]

    def _generators(self, lines: Iterable[Symmetry], whole: bool = False) -> list[Action]:
        """With the quarter turns among rotations, unless only `whole` lines count."""
        blueprint, actions = self.opened.blueprint, []
        for line in lines:
            first = line.moves[0]
            if not is_family(blueprint, first):
                actions += exact_actions(blueprint, line)
            elif isinstance(first, Rotate) and not whole:
                for flow in self.candidates.flows(first):
                    i, j = np.argwhere(flow < 0)[0].tolist()
                    turn = Rotate(domain=first.domain, plane=(i, j), order=4)
                    actions += exact_actions(blueprint, Symmetry(moves=(turn,)))
        return actions

    def _group_of(self, lines: list[Symmetry]) -> FiniteGroup:
        moves = (line.moves[0] for line in lines if len(line.moves) == 1)
        free = {move.domain for move in moves if isinstance(move, Permute)}
        return FiniteGroup(self.opened, self._generators(lines), free)

    def _update(self) -> None:
        self.group = self._group_of(self.lines)
        if isinstance(probe := self.baseline.probe, FlatProbe):
            self.judge.look_up(Lookup(self.pool, probe.all, self._moves()))


def _is_near(entry: Entry) -> bool:
    return (entry.judgement.bound or 1) <= 2 * TOLERANCE


def _spans(flows: Array, others: Array) -> bool:
    both = np.concatenate([flows, others]).reshape(len(flows) + len(others), -1)
    return bool(
        np.linalg.matrix_rank(both, 1e-9) == np.linalg.matrix_rank(both[: len(flows)], 1e-9)
    )
