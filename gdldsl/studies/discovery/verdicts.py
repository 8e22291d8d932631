"""From the evidence on a move to one of four verdicts.

The defect of a move is the loss that it adds, over the loss that is at stake in the inputs that it
changes. "Holds" needs an upper bound on that: it is never a mere failure to reject.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy.special import bdtrc

from gdldsl.data.arrays import Array
from gdldsl.diagnostics import counted
from gdldsl.studies.discovery.candidates import Candidate
from gdldsl.studies.discovery.evidence import (
    FEW_REPEATS,
    SURE,
    SUSPECT,
    Baseline,
    Pairs,
    Trial,
    is_sure_gain,
    pairs,
    standard_error,
)
from gdldsl.studies.discovery.gradients import labelled_slopes
from gdldsl.studies.discovery.lookup import Lookup
from gdldsl.studies.discovery.neighbours import sharpened
from gdldsl.studies.discovery.support import Support
from gdldsl.wording import some

Verdict = Literal["holds", "holds roughly", "fails", "cannot tell"]

TOLERANCE, ROUGH = 0.05, 0.15  # the largest defects that hold, and hold roughly
MOST_MEASURED = TOLERANCE / 2  # the largest estimate that holds, whatever speaks for the move
# A far shift of an open grid cuts the content in two, which may add a defect of its own.
FAR_TOLERANCE, FAR_FAILURE = 0.25, 0.5
NEGLIGIBLE = 5e-4  # a defect that counts as none, however sure
# So many times the networks' added disagreement is put down to the probe. An endless move always
# leads to where the data is thinner, and there they also share errors.
UNSURENESS, UNSURENESS_ENDLESS = 1.5, 4
LEAST_EXPLAINED, NEARLY_ALL = 0.15, 0.95
# Of a move's images: turns cut off the corners of a box, and steps leave at the border.
MOST_OUTSIDE, MOST_OUTSIDE_TURNING, MOST_OUTSIDE_ENDLESS = 0.25, 0.35, 0.5
FEWEST_PAIRS, FEWEST_REPEATS, FEWEST_SAMPLES = 100, 20, 10
LOST = 0.05  # the share of a class that a move must lose, for the class to object
RARE_SHARE, FEWEST_VOUCHING = 0.1, 30


@dataclass(frozen=True)
class Judgement:
    """`is_open` where only a better probe is lacking. `bound` is the upper one of the `defect`."""

    verdict: Verdict
    evidence: str
    defect: float | None = None
    bound: float | None = None
    is_open: bool = False


class Judge:
    """Remembers the rare classes that alone objected to a move: of its domains they are witnesses.

    A witness must then vouch for any other move there, where else its silence would be enough.
    """

    def __init__(self, baseline: Baseline, support: Support) -> None:
        self.baseline, self.pool, self._support = baseline, baseline.pool, support
        self._exact: Lookup | None = None
        self._lookup: Lookup | None = None
        self._repeats = Pairs(np.zeros((0, len(self.pool.parts))))
        self._witnesses: dict[str, set[int]] = defaultdict(set)
        self._sharpened = lru_cache(maxsize=1)(sharpened)

    def look_up(self, lookup: Lookup) -> None:
        """The first one knows no moves, and each later one those that hold."""
        self._exact = self._exact or lookup
        self._lookup, self._repeats = lookup, pairs(self.baseline, lookup, None)

    @property
    def has_skill(self) -> bool:
        return len(_unlearned(self.baseline)) < len(self.baseline.unexplained)

    def __call__(self, candidate: Candidate) -> Judgement:
        if not candidate.actions:
            return Judgement("cannot tell", "no part of it takes samples to samples")
        trial = Trial(self.baseline, self._support, self._exact, candidate)
        if not trial.keeps_shapes:
            return Judgement("cannot tell", "it changes the shape of the samples")
        if not trial.changed.any():
            return Judgement("cannot tell", "it changes the inputs of no sample")
        matched = None
        if self._lookup and not candidate.flows:
            matched = pairs(self.baseline, self._lookup, candidate)
        if matched and (veto := self._conflicts(candidate, matched)):
            return veto
        outside = trial.outside
        leaves = Judgement("cannot tell", f"{outside:.0%} of its images lie outside the data")
        if (labelled := self._by_gradients(candidate)) and labelled.verdict == "fails":
            return labelled
        if labelled:
            leaves = replace(leaves, evidence=f"{leaves.evidence}, though {labelled.evidence}")
        if outside > MOST_OUTSIDE_ENDLESS:
            return leaves
        found = labelled or self._by_probe(trial)
        if not labelled and (found.verdict in ("holds", "holds roughly") or found.is_open):
            found = self._by_far_shifts(candidate) or self._by_neighbours(candidate) or found
        if matched and matched.counts.any():
            found = self._with_pairs(found, matched)
        if found.verdict == "fails":
            return found
        most = MOST_OUTSIDE_TURNING if candidate.is_oblique else MOST_OUTSIDE
        if outside > most and not candidate.is_endless:
            return leaves
        if not candidate.is_endless and (gone := self._leaving_classes(trial)):
            return Judgement("cannot tell", f"the images of {gone} lie outside the data")
        if not labelled and (found.verdict == "holds" or found.is_open):
            found = self._witnessed(trial, found, matched)
        return found

    def _names(self, parts: Array) -> str:
        chosen, names = (self.pool.parts[part] for part in np.flatnonzero(parts)), []
        for output, own in itertools.groupby(chosen, lambda part: part.output):
            labels = [repr(part.label) for part in own if part.is_class]
            noun = "classes" if len(labels) > 1 else "class"
            names.append(f"{noun} {some(labels)} of `{output}`" if labels else f"`{output}`")
        return some(names)

    def _object(self, candidate: Candidate, parts: Array) -> None:
        is_rare = self.baseline.counts < RARE_SHARE * self.pool.size
        for domain in candidate.domains:
            self._witnesses[domain].update(np.flatnonzero(parts & is_rare).tolist())

    def _leaving_classes(self, trial: Trial) -> str:
        rows = (self.baseline.misses > 0) & trial.changed[:, None]
        own, images = (strange @ rows.astype(int) for strange in trial.strange)
        return self._names((rows.sum(0) >= FEWEST_SAMPLES) & (images - own > rows.sum(0) / 2))

    def _conflicts(self, candidate: Candidate, matched: Pairs) -> Judgement | None:
        """Those of a class, beyond what the repeats of samples show to be noise."""
        counts, noise = self._repeats.counts, self._repeats.conflicts
        if counts.sum() < FEWEST_REPEATS:
            return None
        own = (noise + 2 * noise**0.5 + 1) / counts.clip(1) * (noise.sum() > 1e-5 * counts.sum())
        chances = np.maximum(own, (noise.sum() + 3) / counts.sum()).clip(max=1)
        conflicts = np.minimum(matched.conflicts.round().astype(int), matched.counts)
        objects = bdtrc(conflicts.clip(1) - 1, matched.counts.clip(1), chances) < 0.002
        objects &= (conflicts >= 2) & (conflicts >= LOST * matched.counts)
        if not objects.any():
            return None
        if conflicts.sum() < ROUGH * matched.counts.sum():
            self._object(candidate, objects)
        share = matched.conflicts[objects].sum() / matched.counts[objects].sum()
        return Judgement(
            "fails",
            f"of {matched.samples(objects):,} samples of {self._names(objects)} whose images "
            f"are in the data, the targets differ by {share:.0%}; those of repeats differ by "
            f"{noise.sum() / counts.sum():.1%}",
        )

    def _with_pairs(self, found: Judgement, matched: Pairs) -> Judgement:
        count = matched.samples()
        share = matched.conflicts.sum() / matched.counts.sum()
        words = f"the data has images of {counted(count, 'sample')}"
        if share < 1e-6:
            agree = f"{words}, and all their targets agree"
            if found.verdict == "holds" and count >= FEWEST_SAMPLES:
                return replace(found, evidence=f"{agree}; {found.evidence}")
            is_unsure = found.is_open or (found.verdict == "cannot tell" and found.defect is None)
            # Where nearly all of each class is matched, a probe's objection is its own error.
            is_whole = (matched.counts >= 0.95 * self.baseline.counts).all()
            if count >= FEWEST_PAIRS and (is_unsure or is_whole):
                return Judgement("holds", agree, 0.0, 3 / count)
            return found
        differ = f"{words}, and their targets differ by {share:.1%}"
        repeats, noise = self._repeats.counts.sum(), self._repeats.conflicts.sum()
        if found.verdict == "holds":
            lost = (matched.conflicts >= 2) & (matched.conflicts > matched.counts / 2)
            if repeats < FEWEST_REPEATS and lost.any():
                return Judgement("cannot tell", f"{differ}, for most of {self._names(lost)}")
            if repeats >= FEWEST_REPEATS and noise < 1e-6 and share > 3 / repeats:
                return Judgement("holds roughly", f"{differ}, where those of repeats agree", share)
            return replace(found, evidence=f"{found.evidence}; {differ}, as noise would make them")
        return replace(found, evidence=f"{found.evidence}; {differ}")

    def _by_gradients(self, candidate: Candidate) -> Judgement | None:
        slopes = candidate.flows and labelled_slopes(
            self.pool, self.baseline.chunks, *candidate.flows
        )
        if not slopes:
            return None
        squares, usual = np.square(slopes[0]).sum(1), slopes[1].sum(1).mean()
        defect, error = squares.mean() / usual, standard_error(squares) / usual
        bound = defect + SUSPECT * error
        evidence = f"by the given gradients of {len(squares):,} samples, its defect is {defect:.1e}"
        # Noise in the labels is in this figure too, so a small one is left to the probe.
        if bound <= 2 * NEGLIGIBLE:
            return Judgement("holds", evidence, defect, bound)
        return (
            Judgement("fails", evidence, defect, bound) if defect > ROUGH + SURE * error else None
        )

    def _by_far_shifts(self, candidate: Candidate) -> Judgement | None:
        """Short shifts change few targets that depend on a position, but the line has them all."""
        if not (candidate.far and self.has_skill):
            return None
        far = replace(candidate, actions=candidate.far)
        trial = Trial(self.baseline, self._support, self._exact, far)
        if trial.outside > MOST_OUTSIDE_ENDLESS:
            return None
        found = self._by_probe(trial)
        if found.verdict != "fails" or (defect := found.defect or 0) <= FAR_TOLERANCE:
            return None
        verdict: Verdict = "fails" if defect > FAR_FAILURE else "cannot tell"
        evidence = f"by a quarter to a half of the side, {found.evidence}"
        return replace(found, verdict=verdict, evidence=evidence)

    def _by_neighbours(self, candidate: Candidate) -> Judgement | None:
        """An objection that the network missed. Repeats would favour a sample over its image."""
        is_repeated = not self._exact or self._exact.repeated >= FEW_REPEATS
        if is_repeated or not (sharp := self._sharpened(self.baseline)):
            return None
        found = self._by_probe(Trial(sharp, self._support, self._exact, candidate))
        evidence = f"{found.evidence}, for a probe that also reads the nearest samples"
        objects = found.verdict in ("fails", "holds roughly")
        return replace(found, evidence=evidence) if objects else None

    def _by_probe(self, trial: Trial) -> Judgement:
        baseline, (own, images) = trial.baseline, trial.strange
        kept = trial.changed & ~own & ~images
        if not self.has_skill:
            return Judgement("cannot tell", "the probe cannot predict the targets", is_open=True)
        if kept.sum() < FEWEST_SAMPLES:
            return Judgement("cannot tell", f"it changes only {trial.changed.sum()} samples")
        excess, stakes = trial.excess[kept].sum(1), trial.stakes[kept]
        mean, error, stake = excess.mean(), standard_error(excess), stakes.mean()
        matters = stake > max(SURE * standard_error(stakes), 1e-3 * baseline.gain)
        is_ignored = stake + SUSPECT * standard_error(stakes) < TOLERANCE * baseline.gain
        stake = float(np.clip(stake, 1e-3 * baseline.gain, 2 * baseline.gain))
        beyond = mean - NEGLIGIBLE * (stake if matters else baseline.gain)
        is_plain = mean > 3 * ROUGH * stake and images.mean() - own.mean() < MOST_OUTSIDE / 5
        if beyond > SUSPECT * error and not is_plain:
            times = UNSURENESS_ENDLESS if trial.candidate.is_endless else UNSURENESS
            beyond -= times * trial.unsureness(kept)
        defect = max(mean, 0.0) / stake
        # Three samples in n may differ with none of them drawn.
        bound = defect + float(np.hypot(SUSPECT * error / stake, 3 / kept.sum()))
        samples = f"on {kept.sum():,} held-out samples"
        evidence = f"its defect is {defect:.1%}, and at most {bound:.1%}, {samples}"
        found = Judgement("holds", evidence, defect, bound)
        if beyond > SURE * error and bound > ROUGH:
            evidence = f"its defect is {f'{defect:.0%}' if defect <= 1 else 'over 100%'} {samples}"
            return replace(found, verdict="fails", evidence=evidence)
        if objection := self._objection(trial, found):
            return objection
        if beyond > SURE * error:
            return replace(found, verdict="holds roughly")
        if not (matters or is_ignored):
            return Judgement("cannot tell", "the probe has learned too little", is_open=True)
        if not matters:
            evidence = (
                "the targets seem not to depend on what it changes, so it would hold trivially"
            )
            return Judgement("cannot tell", evidence)
        if trial.is_built_in and max(s for s, _ in baseline.unexplained.values()) > 1 - NEARLY_ALL:
            evidence = "the spec's model has it built in, and explains only part of the targets"
            return Judgement("cannot tell", evidence, is_open=True)
        if beyond > SUSPECT * error or bound > TOLERANCE or defect > MOST_MEASURED:
            return replace(found, verdict="cannot tell", is_open=beyond <= SUSPECT * error)
        return found

    def _lost(self, trial: Trial) -> tuple[Array, Array]:
        """[parts]: the share of each that the move loses, and that in standard errors."""
        kept = trial.changed & (trial.strange[0] == trial.strange[1])
        excess = trial.excess[kept]
        shares = excess.sum(0) / self.baseline.misses[kept].sum(0).clip(1e-30)
        # If the move holds, each sample's excess is as likely to have the other sign.
        return shares, excess.sum(0) / np.linalg.norm(excess, axis=0).clip(1e-30)

    def _objection(self, trial: Trial, found: Judgement) -> Judgement | None:
        shares, scores = self._lost(trial)
        sure = (shares >= LOST) & (scores >= SURE)
        suspect = ((shares >= LOST) & (scores >= SUSPECT)) | ((shares >= 0.5) & (scores >= 1.7))
        is_minor = self.baseline.counts < self.pool.size / 3  # else the defect says it all
        sure, suspect = (each & (is_minor | (shares > ROUGH)) for each in (sure, suspect))
        if not suspect.any():
            return None
        self._object(trial.candidate, suspect)
        parts = sure if sure.any() else suspect
        evidence = f"it loses {shares[parts].max():.0%} of {self._names(parts)}"
        evidence += "" if sure.any() else ", which has too few samples to be sure"
        return replace(found, verdict="fails" if sure.any() else "cannot tell", evidence=evidence)

    def _witnessed(self, trial: Trial, found: Judgement, matched: Pairs | None) -> Judgement:
        baseline = self.baseline
        asked = {part for domain in trial.candidate.domains for part in self._witnesses[domain]}
        is_known = (baseline.missed < 0.5) & (baseline.counts >= FEWEST_SAMPLES)
        is_paired = np.zeros(len(is_known), bool)
        if matched:
            is_paired = (matched.counts >= baseline.counts / 2) & (matched.conflicts < 1e-6)
        if asked:
            shares, scores = self._lost(trial)
            is_enough = (baseline.misses[trial.changed] > 0).sum(0) >= FEWEST_VOUCHING
            vouches = is_paired | (is_known & is_enough & ((shares < LOST / 2) | (scores < 1.3)))
            if (silent := np.isin(np.arange(len(vouches)), [*asked]) & ~vouches).any():
                names = self._names(silent)
                evidence = f"{names} alone refuted a like move, and cannot vouch for this one"
                return Judgement("cannot tell", evidence, found.defect, found.bound)
        unpaired = {part.output for part in itertools.compress(self.pool.parts, ~is_paired)}
        if blind := [f"`{name}`" for name in _unlearned(baseline) if name in unpaired]:
            return Judgement("cannot tell", f"the probe cannot predict {some(blind)}", is_open=True)
        unknown = ~is_known & ~is_paired & (baseline.constant.mean(0) > 1e-6)
        if found.verdict == "holds" and unknown.any():
            return replace(
                found, evidence=f"{found.evidence}; little is known of {self._names(unknown)}"
            )
        return found


def _unlearned(baseline: Baseline) -> list[str]:
    """The outputs of which a probe knows too little to say what they follow."""
    shares = baseline.unexplained.items()
    return [name for name, (s, error) in shares if 1 - s - SUSPECT * error <= LEAST_EXPLAINED]


def by_gain(found: Judgement, moved: Baseline, plain: Baseline) -> Judgement | None:
    """Twice the tolerance will do for a move with which a probe learns far better."""
    gains = (plain.losses - moved.losses).sum(1)
    if not is_sure_gain(gains) or (found.defect or 0) > MOST_MEASURED:
        return None
    share = gains.sum() / plain.losses.sum()
    evidence = f"{found.evidence}; a probe that is trained with it errs {share:.0%} less"
    return replace(found, verdict="holds", evidence=evidence, is_open=False)


def by_model(model: Baseline, plain: Baseline) -> Judgement | None:
    """A model with a symmetry that explains nearly all of the labels leaves no room to break it.

    If f has it, then |g^-1 y(g x) - y(x)| is at most the sum of the errors of f at x and at g x.
    """
    shares, count = model.unexplained, len(model.losses)
    bounds = {n: s + np.hypot(SUSPECT * error, 3 / count) for n, (s, error) in shares.items()}
    known = [name for name, bound in bounds.items() if bound <= 1 - NEARLY_ALL]
    is_asked = np.array([part.output in known for part in model.pool.parts])
    is_lost = is_asked & (model.missed > 0.25) & (model.counts >= FEWEST_SAMPLES / 2)
    # An output that the probe predicts better may owe that to breaking the symmetry.
    rivals = ((n, s) for n, (s, _) in plain.unexplained.items() if s < 1 - LEAST_EXPLAINED)
    is_beaten = any(shares.get(name, (0, 0))[0] > share for name, share in rivals)
    if not known or is_lost.any() or is_beaten or _unlearned(model):
        return None
    words = ", ".join(f"{max(1 - s, 0):.1%} of `{name}`" for name, (s, _) in shares.items())
    evidence = f"a model with it explains {words} on {count:,} held-out samples"
    worst = max(known, key=bounds.__getitem__)
    return Judgement("holds", evidence, shares[worst][0], 2 * bounds[worst])
