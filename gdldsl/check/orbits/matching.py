"""The search for a move that takes one sample to another, for many pairs at once."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gdldsl.check.orbits.colouring import Facts, Vertices
from gdldsl.check.orbits.comparison import Attempt, attempt
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.hashing import clusters, mixed
from gdldsl.check.orbits.samples import Samples
from gdldsl.check.orbits.spaces import QUADRATIC_SLOPE
from gdldsl.check.samples.batches import concatenate
from gdldsl.data.arrays import Array

BUDGETS = (1, 8, 128, 1024)  # of attempts. The pairs that outlast one start anew with the next.


@dataclass(frozen=True)
class Matches:
    """All arrays are [pairs]."""

    found: Array
    undecided: Array
    errors: dict[str, Array]  # of each target after the move, in tolerances
    is_exact: Array  # the moved inputs are equal to the last digit
    moves: dict[int, str]  # in words, if asked for


def match(
    samples: Samples,
    factors: Factors,
    first: Array,
    second: Array,
    *,
    with_targets: bool = False,
    describe: bool = False,
) -> Matches:
    """Seeks moves that take the inputs of `first` to those of `second`, or the targets as well.

    The two of a pair must have sets of equal sizes. A move counts only once it is applied and fits.
    """
    found, undecided, is_exact = np.zeros((3, len(first)), bool)
    errors = {name: np.zeros(len(first)) for name in samples.targets}
    matches = Matches(found, undecided, errors, is_exact, {})
    for chunk in samples.chunks(first, second):
        for element in factors.listed:
            places = chunk[~found[chunk]]
            for budget in BUDGETS:
                if not len(places):
                    break
                moved = element.on_batch(samples.batch(first[places], targets=True))
                wanted = samples.batch(second[places], targets=True)
                if moved.blueprint.domains != wanted.blueprint.domains:
                    places = places[:0]
                    break
                search = _Search(
                    Vertices(concatenate([moved, wanted]), samples, factors), with_targets
                )
                for tried in search.attempts(budget):
                    _record(matches, places, tried)
                    for pair in np.flatnonzero(tried.fits).tolist() if describe else ():
                        words = filter(None, [element.name, *tried.describe(pair)])
                        matches.moves[places[pair]] = ", then ".join(words)
                places = places[search.is_open]
            undecided[places] = True
    undecided &= ~found
    return matches


def _record(matches: Matches, places: Array, tried: Attempt) -> None:
    hits = places[tried.fits]
    matches.found[hits] = matches.is_exact[hits] = True
    for name, errors in tried.errors.items():
        if name in matches.errors:
            matches.errors[name][hits] = errors[tried.fits]
        else:
            matches.is_exact[hits] &= errors[tried.fits] < 1e-6


class _Search:
    """Individualization and refinement, depth first, with all pairs in step.

    Where colours tie, one vertex of the first sample gets a colour of its own, and so does each of
    its like in the second sample in turn.
    """

    def __init__(self, vertices: Vertices, with_targets: bool) -> None:
        self.vertices, self.with_targets, self.count = vertices, with_targets, vertices.count // 2
        self.pair_of = vertices.sample_of % self.count
        self.is_open = np.ones(self.count, bool)
        self.facts = [facts for facts in vertices.facts if self._can_colour(facts)]

    def attempts(self, budget: int) -> Iterator[Attempt]:
        vertices, pair_of = self.vertices, self.pair_of
        colours = mixed(vertices.first_colours(), pair_of)
        # For each pair, the colours before each choice, its vertex, and the partners left to try.
        paths: list[list[tuple[Array, int, list[int]]]] = [[] for _ in range(self.count)]
        members = np.split(np.argsort(pair_of, kind="stable"), np.bincount(pair_of).cumsum())
        for _ in range(budget):
            is_alike = self._refine(colours) & self.is_open
            if is_alike.any():
                yield (tried := attempt(vertices, colours, is_alike, self.with_targets))
                self.is_open &= ~tried.fits
            if not len(colours):
                self.is_open[:] = False
            for pair in np.flatnonzero(self.is_open).tolist():
                own, path = members[pair], paths[pair]
                if is_alike[pair] and (tied := self._tied(own, colours)):
                    path.append((colours[own], tied[0], tied[len(tied) // 2 :]))
                while path and not path[-1][2]:
                    path.pop()
                if path:
                    colours[own], vertex, partners = path[-1]
                    chosen = [vertex, partners.pop()]
                    colours[chosen] = mixed(colours[chosen], "chosen")
                self.is_open[pair] = bool(path)
            if not self.is_open.any():
                return

    def _can_colour(self, facts: Facts) -> bool:
        """A target that is missing agrees with anything, and so has no colour."""
        table = facts.table
        if not table.is_target:
            return True
        values = table.values if facts.named is None else facts.named
        is_whole = (values >= 0).all() if table.scale is None else not np.isnan(values).any()
        return self.with_targets and not facts.motions and bool(is_whole)

    def _refine(self, colours: Array) -> Array:
        """Until no colour splits. Returns which pairs still look alike."""
        vertices, before = self.vertices, 0
        if not len(colours):
            return self.is_open.copy()
        facts = self._clustered(self.facts, colours)
        while True:
            vertices.refine(colours, facts)
            hashes = vertices.hashes(colours, facts)
            is_alike = hashes[: self.count] == hashes[self.count :]
            now = len(np.unique(colours[(is_alike & self.is_open)[self.pair_of]]))
            if now in (0, before):
                return is_alike
            before = now
            facts = [self._clustered([f], colours)[0] if f.motions else f for f in facts]

    def _clustered(self, all_facts: list[Facts], colours: Array) -> list[Facts]:
        """With hashes for their numbers, alike for those of a pair that may count as equal."""
        references, clustered = self.vertices.references(colours), []
        for facts in all_facts:
            table, scale = facts.table, facts.table.scale
            if scale and not scale.is_discrete and facts.vertices:
                tolerance = scale.tolerance / scale.spread
                if facts.motions:
                    largest = np.abs(table.values / scale.spread).max(initial=1)
                    tolerance = tolerance * QUADRATIC_SLOPE * largest
                pairs = table.spread(np.arange(self.vertices.count)[:, None]) % self.count
                numbers = clusters(pairs, facts.invariants(references) / tolerance.max())
                facts = replace(
                    facts, fixed=mixed(facts.fixed, *np.moveaxis(numbers, -1, 0)[..., None])
                )
            clustered.append(facts)
        return clustered

    def _tied(self, own: Array, colours: Array) -> list[int]:
        """The largest class of one pair's vertices that is not yet a single match; edges last."""
        values, firsts, counts = np.unique(colours[own], return_index=True, return_counts=True)
        names = list(self.vertices.spans)
        is_edge = np.array([bool(self.vertices.domains.edges(name)) for name in names])
        ranks = (counts > 2) * np.where(is_edge[self.vertices.domain_of[own[firsts]]], 1, counts)
        return own[colours[own] == values[ranks.argmax()]].tolist() if ranks.any() else []
