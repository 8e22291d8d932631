"""The search for single moves: of labels, values, signs, grids and spaces, alone and joined."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.moves import Mirror, Negate, Permute, Rotate, Shift, Transpose
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import line_text
from gdldsl.studies.discovery import frames
from gdldsl.studies.discovery.candidates import Candidate
from gdldsl.studies.discovery.flat_probe import FlatProbe
from gdldsl.studies.discovery.guesses import PROMISING, Flip, Guess, Scored, Screen, cycles_of
from gdldsl.studies.discovery.matching import MOST_NODES, Matching
from gdldsl.studies.discovery.opening import MOST_LABELS
from gdldsl.studies.discovery.search import Search
from gdldsl.studies.discovery.verdicts import ROUGH
from gdldsl.wording import some

# With a flat probe, and with the spec's model: the guesses in a list, and all that are scored.
MOST_LISTED, MOST_SCORED = (300, 100), (5000, 400)
MOST_BESIDE = 24  # moves of the rest, beside each of which labels are matched
MOST_MISSES, MOST_DOUBTFUL = 16, 4  # judged guesses that do not hold; those that seemed not to


def usual_moves(search: Search) -> None:
    """Those that a user would think of. They get a verdict whatever the probe has learned."""
    opened = search.opened
    for name in opened.frames:
        size = opened.domains.dimensions(name)
        if isinstance(grid := opened.blueprint.domains[name], Grid):
            _shifts(search, name, grid)
            if size > 1 and len(frames.alike_axes(search.pool, name)) == math.comb(size, 2):
                search.try_usual(Rotate(domain=name))
        for mirror in frames.mirrors(name, size)[:4]:
            search.try_usual(mirror)
        if isinstance(grid, Grid) and size == 2 and not opened.domains.sphere(name):
            search.try_usual(*(Mirror(domain=name, axis=axis) for axis in (0, 1)))  # a half turn
            if frames.alike_axes(search.pool, name):
                search.try_usual(Transpose(domain=name))
    for name in opened.alphabets:
        if name not in opened.values and opened.size(name) > 2:
            search.try_usual(Shift(domain=name))
    for name in [field.name for field in opened.blueprint.inputs if field.name in opened.signs][:4]:
        search.try_usual(Negate(fields=(name,)))


def _shifts(search: Search, name: str, grid: Grid) -> None:
    if not any(name in field.site.axes for field in search.opened.blueprint.inputs):
        return
    sides = search.pool.dataset.shapes.get(name, np.array([grid.shape]))
    if any(isinstance(m, Shift) and m.domain == name for line in search.lines for m in line.moves):
        return
    axes = [axis for axis in range(grid.dimensions) if grid.wraps[axis] or sides[:, axis].min() > 3]
    if search.opened.domains.sphere(name):
        axes = [1]
    if len(axes) == grid.dimensions and search.try_usual(Shift(domain=name)):
        return
    for axis in axes:
        own = axis if grid.dimensions > 1 else None
        steps = [
            by
            for by in range(1, 9)
            if not (sides[:, axis] % by).any() and by < sides[:, axis].min()
        ]
        for by in steps if grid.wraps[axis] else [1]:
            if search.try_usual(Shift(domain=name, by=by, axis=own)):
                break


class FiniteSearch:
    def __init__(self, search: Search) -> None:
        self.search, self.opened, self.screen = search, search.opened, Screen(search.baseline)
        self._is_flat = isinstance(self.screen.probe, FlatProbe)
        self._most, self._misses, self._doubtful = MOST_LISTED[not self._is_flat], 0, 0
        self._seen: set[str] = set()
        self._negations: list[frozenset[Flip]] = []  # changes of sign that hold alone
        self._ignored = set(filter(self.screen.is_ignored, self.screen.flips))
        self.notes: list[str] = []
        own = [name for name in self.opened.alphabets if not search.has(Permute(domain=name))]
        self._movable = {n: self._present(n) for n in own if self.opened.size(n) <= MOST_LABELS}
        for name in own:
            if name not in self._movable:
                self.notes.append(f"`{name}` has over {MOST_LABELS} labels, too many to search")

    def run(self) -> None:
        outer = self._frames()
        count = math.prod(math.factorial(len(own)) for own in self._movable.values())
        is_whole = len(outer) * count * 2 ** len(self.screen.flips) <= self._most
        self.search.tell("trying single moves")
        if is_whole:
            inner = sorted(self._all(self._movable, self.screen.flips), key=lambda each: each.size)
            self._offer(replace(each, frame=frame) for each in inner for frame in outer)
        else:
            self._offer([*map(Guess, outer), *itertools.islice(self._simple(), self._most)])
            if not (self._is_flat and self._match(outer)):
                ranked = sorted(map(self.screen, map(Guess, outer[1:])), key=lambda s: s.distance)
                self._offer(self._polished(each).guess for each in ranked[:3])
                self.notes.append("moves of several labels at once were sought by swaps alone")
        self._exchanges()
        self._note_ignored()
        if self._is_spent:
            self.notes.append("the search for single moves met its limit, so some may be missing")
        self.search.screened += self.screen.count

    @property
    def _is_spent(self) -> bool:
        return self._misses >= MOST_MISSES or self.screen.count >= MOST_SCORED[not self._is_flat]

    def _present(self, name: str) -> list[int]:
        """The labels that the data has. Of a value that it lacks, nothing can be learned."""
        inputs = self.opened.blueprint.inputs
        if any(name in field.site.axes for field in inputs):
            return list(range(self.opened.size(name)))
        fields = [field.name for field in inputs if getattr(field.typed.type, "domain", "") == name]
        chunks = itertools.product(self.search.pool.confirming, fields)
        values = {value for c, own in chunks for value in c.batch.fields[own].unique().tolist()}
        return sorted(values - {-1})

    def _frames(self) -> list[frames.Frame]:
        """The identity first, and none that the group has."""
        each = []
        for name in self.opened.frames:
            entries = (e for e in self.search.entries.values() if e.is_kept or e.judgement.is_open)
            flows = (entry.candidate.flows for entry in entries if entry.candidate.flows)
            own = [flow for space, family in flows if space == name for flow in family]
            turned = {
                (i, j)
                for flow in own
                if abs(flow).sum() == 2
                for i, j in np.argwhere(flow < 0).tolist()
            }
            found = frames.of_domain(self.search.pool, name, turned)
            each.append([(), *(f for f in found if not self._is_known(Guess(f)))])
        if math.prod(map(len, each)) <= self._most:
            return [sum(frame, ()) for frame in itertools.product(*each)]
        return [(), *(frame for own in each for frame in own[1:])]

    def _all(self, movable: dict[str, list[int]], flips: list[tuple[str, int]]) -> Iterator[Guess]:
        for orders in itertools.product(*map(itertools.permutations, movable.values())):
            images = {}
            for (name, places), order in zip(movable.items(), orders, strict=True):
                moved = dict(zip(places, order, strict=True))
                images[name] = tuple(moved.get(i, i) for i in range(self.opened.size(name)))
            for chosen in itertools.product((False, True), repeat=len(flips)):
                yield Guess((), images, frozenset(itertools.compress(flips, chosen)))

    def _simple(self) -> Iterator[Guess]:
        """All signs, or a field's; the turns and mirrors of a ring of labels; a swap; two signs."""
        flips = self.screen.flips
        yield Guess(flips=frozenset(flips))
        for name in self.opened.signs:
            yield Guess(flips=frozenset(flip for flip in flips if flip[0] == name))
        for name in self._movable:
            size = self.opened.size(name)
            for sign, by in itertools.product((1, -1), range(size)):
                if sign < 0 or (by and size % by == 0):
                    yield Guess(images={name: tuple((by + sign * i) % size for i in range(size))})
        yield from self.screen.neighbours(Guess(), self._movable)
        yield from (Guess(flips=frozenset(pair)) for pair in itertools.combinations(flips, 2))

    def _match(self, outer: list[frames.Frame]) -> bool:
        """A field has one matched axis at a time. False if there are too many labels for that."""
        probe = self.screen.probe
        assert isinstance(probe, FlatProbe)
        own = {axis for axes in self.opened.axes.values() for _, axis in axes}
        last = sorted(own - {*self.opened.alphabets})
        plans = []
        for names in (list(self._movable), list(self._movable)[::-1]):
            matched: set[str] = set()
            for name in (*names, *last):
                beside = ({axis for _, axis in axes} for axes in self.opened.axes.values())
                if not any(name in axes and axes & matched for axes in beside):
                    matched.add(name)
            plans += [] if matched in plans else [matched]
        matchings = [(Matching(probe, matched), matched) for matched in plans]
        matchings = [each for each in matchings if len(each[0].nodes) <= MOST_NODES]
        for matching, matched in matchings:
            matching.prepare()
            matching.beside(Guess())
            for level in reversed(range(len(matching.inputs))):
                self.search.tell(f"matching labels, {level + 1} to go")
                self._match_level(matching, level)
            rest = {name: places for name, places in self._movable.items() if name not in matched}
            is_few = math.prod(math.factorial(len(own)) for own in rest.values()) <= MOST_BESIDE
            inner = list(self._all(rest, [])) if is_few else [Guess()]
            both = (replace(guess, frame=frame) for guess in inner for frame in _short_first(outer))
            for guess in itertools.islice(both, 1, MOST_BESIDE + 1):
                if not self._is_known(guess) and not self._is_spent:
                    matching.beside(guess)
                    self._offer(each for _, each in matching.best(0, ()))
        return bool(matchings)

    def _match_level(self, matching: Matching, level: int) -> None:
        """Of the moves that keep the earlier inputs, one for each place that this one can go."""
        banned = {matching.inputs[level]}
        while not self._is_spent and (proposals := matching.best(level, banned)):
            scored = [(self.screen(guess), target) for target, guess in proposals]
            done = {target for each, target in scored if self._is_known(each.guess)}
            if not done:
                best, target = min(scored, key=lambda pair: pair[0].ratio)
                done = {target} if self._pursue(best) else set()
            if not done:
                return
            banned |= done

    def _is_known(self, guess: Guess) -> bool:
        return guess.action(self.opened) in self.search.group

    def _offer(self, guesses: Iterable[Guess]) -> None:
        """Those in which the labels show no defect go first, in their order."""
        doubtful = []
        for guess in guesses:
            if self._is_spent:
                return
            if not self._is_known(guess):
                scored = self.screen(guess)
                if scored.defect <= 0:
                    self._pursue(scored)
                else:
                    doubtful.append(scored)
        for scored in sorted(doubtful, key=lambda each: each.ratio)[:2]:
            self._pursue(scored)

    def _pursue(self, scored: Scored) -> bool:
        """Whether it holds, or a move near it does."""
        name = line_text(scored.guess.line(self.opened))
        if scored.ratio > PROMISING or name in self._seen or self._is_known(scored.guess):
            return False
        self._seen.add(name)
        is_large = scored.guess.size > 4
        if scored.defect > 0 and not is_large:
            self._doubtful += 1
            if self._doubtful > MOST_DOUBTFUL:
                return False
        polished = self._polished(scored)
        for flips in self._negations:  # of its products with these, the shortest reads best
            other = replace(polished.guess, flips=polished.guess.flips ^ flips)
            if other.size < polished.guess.size:
                polished = self.screen(other)
        versions = [polished, *([scored] if scored.defect <= 0 else [])]
        if (plain := self._without_ignored(polished.guess)) != polished.guess:
            versions = [] if self._is_known(plain) else [self.screen(plain), *versions]
        for each in versions:
            line = each.guess.line(self.opened)
            if (
                each.defect < ROUGH
                and not self._is_known(each.guess)
                and line_text(line) not in self.search.entries
            ):
                if self.search.consider(self.search.candidates.of_line(line), is_usual=False).holds:
                    if each.guess.size == len(each.guess.flips):
                        self._negations.append(each.guess.flips)
                    return True
                self._misses += each.defect <= 0
        return False

    def _without_ignored(self, guess: Guess) -> Guess:
        images = dict(guess.images)
        for name, own in guess.images.items():
            fields = [
                f.name
                for f in self.opened.blueprint.inputs
                if name in dict(self.opened.axes[f.name]).values()
            ]
            if fields and all(self.opened.signs.get(field) == name for field in fields):
                idle = (
                    c
                    for c in cycles_of(own)
                    if self._ignored.issuperset(itertools.product(fields, c))
                )
                still = set(itertools.chain(*idle))
                images[name] = tuple(i if i in still else image for i, image in enumerate(own))
        return Guess(guess.frame, images, guess.flips - self._ignored)

    def _polished(self, scored: Scored) -> Scored:
        """Takes the best swap or sign until none helps.

        A defect that a step into the known group would mend makes it no move of its own.
        """
        while not self._is_spent and (scored.guess.size > 2 or scored.ratio > PROMISING):
            neighbours = self.screen.neighbours(scored.guess, self._movable)
            found = (self.screen(n, scored.cost) for n in itertools.islice(neighbours, self._most))
            better = (n for n in found if n.cost < scored.cost and n.ratio <= 1.2 * scored.ratio)
            ranked = sorted(better, key=lambda each: each.cost)
            best = next((each for each in ranked if not self._is_known(each.guess)), None)
            if ranked and best is not ranked[0] and scored.defect > 0:
                return Scored(scored.guess, scored.distance)
            if not best:
                break
            scored = best
        return scored

    def _note_ignored(self) -> None:
        for name, axis in self.opened.signs.items():
            if axis and (places := sorted(place for own, place in self._ignored if own == name)):
                labels = some([repr(self.opened.domains.axis(axis).labels[p]) for p in places], 8)
                self.notes.append(
                    f"the targets hardly depend on `{name}` at {labels}; a move of those alone "
                    "would hold trivially, and is not listed"
                )

    def _exchanges(self) -> None:
        """Of two inputs of one type, which no line can say."""
        for a, b in itertools.combinations(self.search.pool.dataset.blueprint.inputs, 2):
            if (a.site, a.typed.type, a.typed.channels) == (b.site, b.typed.type, b.typed.channels):
                edit, name = _exchange(a.name, b.name), f"the exchange of `{a.name}` and `{b.name}`"
                if self._is_spent or name in self.search.entries:
                    continue
                scored = self.screen(Guess(), edit=edit)
                if scored.ratio <= PROMISING and scored.defect <= 0:
                    outputs = line_text(scored.guess.line(self.opened))
                    obstacle = "a line moves labels; declare the two as one field on `labels(2)`"
                    actions = [scored.guess.action(self.opened)]
                    name += f", with {outputs}" if outputs else ""
                    candidate = Candidate(name, actions, obstacle=obstacle, edit=edit)
                    self._misses += not self.search.consider(candidate, is_usual=False).holds


def _exchange(first: str, second: str) -> Callable[[Batch], Batch]:
    return lambda b: b.with_fields({first: b.fields[second], second: b.fields[first]})


def _short_first(outer: list[frames.Frame]) -> list[frames.Frame]:
    """Fine turns are seldom joined to anything."""
    return sorted(outer, key=lambda frame: any((getattr(m, "order", 0) or 0) > 4 for m in frame))
