"""Tests a spec's symmetries against a data set."""

import numpy as np

from gdldsl.blueprint.moves import Permute, Symmetry
from gdldsl.blueprint.series import framings
from gdldsl.check.isolation import seeded
from gdldsl.check.orbits import conflicts
from gdldsl.check.orbits.conflicts import MOST_BLAMED, SHOWN_EXAMPLES, Compared, compare, examples
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.nearby import FEWEST_PAIRS, Nearness, NearPairs
from gdldsl.check.orbits.partition import OrbitPartition, labelled_samples, orbits_of
from gdldsl.check.orbits.report import DataFinding, DataReport, Example
from gdldsl.check.orbits.samples import TARGET_TOLERANCE, Samples
from gdldsl.check.orbits.splitter import split_data
from gdldsl.check.samples.generators import line_name
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.series.dataset import excerpt
from gdldsl.data.splits.folds import states
from gdldsl.diagnostics import GdlError
from gdldsl.wording import Verdict

FEWEST_REPEATS = 10  # to measure the noise on
NOISE_FACTOR = 6.0  # median gaps, or four standard deviations of a normal one
SIGNIFICANCE = 0.01
ROUNDED_SHARE = 0.01  # of the pairs, which may lie on two sides of a boundary by chance


def check_data(dataset: Dataset, seed: int = 0, tolerance: float = TARGET_TOLERANCE) -> DataReport:
    """Targets that are numbers agree within `tolerance` times their spread.

    `seed` is that of `gdlc train`, whose split is looked at for leaks.
    """
    with seeded(seed):
        return _Check(excerpt(dataset), seed, tolerance).report()


class _Check:
    def __init__(self, dataset: Dataset, seed: int, tolerance: float) -> None:
        self.dataset, self.seed, self.random = dataset, seed, np.random.default_rng(seed)
        self.samples, self.factors = Samples(dataset, tolerance), Factors(dataset.blueprint)
        self.orbits = orbits_of(self.samples, self.factors)
        self.is_labelled = labelled_samples(dataset)
        self.notes: list[str] = []

    def report(self) -> DataReport:
        dataset, orbits = self.dataset, self.orbits
        noise, repeats = self._noise()
        is_clear = self.is_labelled & ~orbits.is_disputed
        moved = compare(self.samples, self.factors, orbits.links[:, is_clear[orbits.links].all(0)])
        lines = self._lines(moved, repeats)
        if undecided := int(orbits.undecided.sum()) + moved.undecided:
            self.notes.append(f"the search gave up on {undecided:,} samples that look like others")
        if max(moved.disagree.sum(), (~moved.disagree).sum()) > MOST_BLAMED:
            self.notes.append(
                f"the lines' counts are among at most {MOST_BLAMED:,} pairs that agree and as "
                f"many that do not, of {moved.pairs.shape[1]:,} that were compared"
            )
        return DataReport(
            path=dataset.path,
            samples=dataset.num_samples,
            distinct=len(np.unique(orbits.original_of)),
            orbits=orbits.count,
            pairs=moved.pairs.shape[1],
            conflicts=int(moved.disagree.sum()),
            findings=(*lines, *noise, *self._leaks()),
            notes=tuple(self.notes),
        )

    def _noise(self) -> tuple[list[DataFinding], Compared]:
        """Samples with the very same inputs show how far targets differ under no move at all."""
        samples, still = self.samples, Factors(self.dataset.blueprint, ())
        pairs = np.stack([self.orbits.original_of, np.arange(self.dataset.num_samples)])
        pairs = pairs[:, (pairs[0] != pairs[1]) & self.is_labelled]
        repeats = compare(samples, still, pairs)
        if not (count := int(repeats.disagree.sum())):
            return [], repeats
        detail = f"{count:,} of {pairs.shape[1]:,} repeats of the same inputs have other targets"
        cited = examples(samples, still, pairs[:, repeats.disagree])
        if pairs.shape[1] >= FEWEST_REPEATS:
            for name in conflicts.allow_for_noise(samples, repeats, NOISE_FACTOR):
                widest = samples.scales[name].tolerance.max()
                self.notes.append(f"given its noise, `{name}` counts as equal within {widest:.3g}")
            repeats = compare(samples, still, pairs)
        return [DataFinding("label noise", "warning", detail, None, count, cited)], repeats

    def _lines(self, moved: Compared, repeats: Compared) -> list[DataFinding]:
        blueprint, findings = self.dataset.blueprint, []
        candidates = np.flatnonzero(self.is_labelled)
        has_neighbours = not blueprint.sets and len(candidates) >= FEWEST_PAIRS
        neighbours = NearPairs(self.samples, candidates, self.random) if has_neighbours else None
        orders = {Symmetry(moves=(Permute(domain=name),)): name for name in blueprint.sets}
        shares = conflicts.attribute(self.samples, moved, self.random)
        for line, (agreeing, blamed) in shares.items():
            # The order of a set is implied, and worth a finding if it is all there is to say.
            is_told = len(agreeing) + len(blamed) > 0 or shares.keys() <= {None, *orders}
            if line in orders or not (line or (orders and is_told)):
                continue
            name = line_name(line) if line else ", ".join(map(line_name, orders))
            finding = self._by_pairs(name, line, moved, repeats, agreeing, blamed)
            if line and neighbours and finding.verdict != "fails":
                nearness = neighbours.doubts(line)
                if nearness and (nearness.contradicts or finding.verdict == "inconclusive"):
                    finding = self._by_nearness(name, nearness)
            findings.append(finding)
        return findings

    def _by_pairs(
        self,
        name: str,
        line: Symmetry | None,
        moved: Compared,
        repeats: Compared,
        agreeing: Array,
        blamed: Array,
    ) -> DataFinding:
        if not len(blamed):
            if len(agreeing):
                detail = f"{len(agreeing):,} pairs of samples that it joins have targets that agree"
                return DataFinding("symmetry", "holds", detail, name)
            detail = "it takes no sample to another one with targets"
            if line and line in self.factors.unsearched:
                detail = f"not searched: {self.factors.unsearched[line]}"
            elif self.orbits.undecided.any():
                detail = "no sample was found that it takes to another"
            elif moved.disagree.any():
                detail += ", unless with a line that is blamed"
            return DataFinding("symmetry", "inconclusive", detail, name)
        # Where pairs were sampled, each of them stands for several.
        sampled = (int(each.sum()) / MOST_BLAMED for each in (moved.disagree, ~moved.disagree))
        bad, good = (
            round(len(x) * max(k, 1)) for x, k in zip((blamed, agreeing), sampled, strict=True)
        )
        detail = f"{len(blamed):,} pairs of samples that it joins have targets that disagree"
        detail += f", and {len(agreeing):,} agree"
        verdict: Verdict = "fails"
        noisy, repeated = int(repeats.disagree.sum()), len(repeats.disagree)
        table = [[bad, good], [noisy, repeated - noisy]]
        is_measured = repeated >= FEWEST_REPEATS and 0 < noisy < repeated / 2
        from scipy.stats import fisher_exact  # slow to import

        if is_measured and fisher_exact(table, alternative="greater").pvalue > SIGNIFICANCE:
            verdict, detail = "warning", f"{detail}; the label noise can explain that many"
        elif not moved.matches.is_exact[blamed].any() and bad < ROUNDED_SHARE * (bad + good):
            verdict, detail = "warning", f"{detail}; their inputs are equal only up to rounding"
        cited = examples(self.samples, self.factors, moved.pairs[:, blamed])
        return DataFinding("symmetry", verdict, detail, name, len(blamed), cited)

    def _by_nearness(self, name: str, near: Nearness) -> DataFinding:
        form = "{:.3g}" if near.output in self.samples.scales else "{:.0%}"
        moved, unmoved, chance = map(form.format, (near.moved, near.unmoved, near.chance))
        detail = (
            f"it takes {near.pairs.shape[1]:,} samples near to others, where `{near.output}` "
            f"differs {'by' if near.output in self.samples.scales else 'in'} {moved}, against "
            f"{unmoved} between unmoved neighbours and {chance} by chance"
        )
        cited = tuple(
            Example(
                (a, b),
                f"{near.move}, nearly",
                conflicts.difference(self.samples, near.output, a, b),
            )
            for a, b in near.pairs.T[:SHOWN_EXAMPLES].tolist()
        )
        return DataFinding(
            "symmetry", "fails" if near.contradicts else "warning", detail, name, 0, cited
        )

    def _leaks(self) -> list[DataFinding]:
        dataset = self.dataset
        if dataset.num_samples == 1 or dataset.blueprint.queries:  # no samples are held out
            return []
        if framings(dataset.blueprint):  # these are only some of its samples
            return []
        try:
            (fold,), _ = split_data(dataset, seed=self.seed)
        except GdlError as refusal:
            return [DataFinding("split", "inconclusive", refusal.diagnostics[0].message)]
        train, findings = fold.train.samples(), []
        for role, subset in {"test": fold.test, "valid": fold.valid}.items():
            source = f"`gdlc train --seed {self.seed}`"
            source = "the file's masks" if states(dataset, role) else source
            held = np.setdiff1d(subset.samples(), train)
            findings.append(_leak(self.orbits, train, held, f"{role} samples of {source}"))
        leaks = [finding for finding in findings if finding.count]
        return leaks or findings[:1]


def _leak(orbits: OrbitPartition, train: Array, held: Array, noun: str) -> DataFinding:
    seen = np.full(len(orbits.orbit_of), -1)
    seen[orbits.orbit_of[train]] = train
    leaking = held[seen[orbits.orbit_of[held]] >= 0]
    if not len(leaking):
        verdict: Verdict = "inconclusive" if orbits.undecided[held].any() else "holds"
        detail = f"none of the {len(held):,} {noun} shares an orbit with a training sample"
        return DataFinding("split", verdict, detail)
    same = np.isin(orbits.original_of[leaking], orbits.original_of[train]).sum()
    detail = (
        f"{len(leaking):,} of the {len(held):,} {noun} share an orbit with a training sample, "
        f"{same:,} of them the very inputs"
    )
    first = int(leaking[0])
    cited = Example((int(seen[orbits.orbit_of[first]]), first), None, "trained on, and held out")
    return DataFinding("split", "warning", detail, None, len(leaking), (cited,))
