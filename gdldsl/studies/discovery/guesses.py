"""Single moves in the making, and how well the probe keeps to them on the search rows."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from gdldsl.blueprint.moves import Cycle, Move, Negate, Shift, Symmetry
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import line_actions
from gdldsl.studies.ablation.moves import inverse
from gdldsl.studies.discovery.evidence import Baseline, spoiled, standard_error
from gdldsl.studies.discovery.opening import MOST_LABELS, Opened
from gdldsl.studies.discovery.pool import Results

PROMISING = 0.45  # the most that a guess may change the probe by, of what spoiling its inputs does
IGNORED = 0.003  # a stake that counts as none, as a share of the largest
SIMPLER = 0.02
STAYING = 1e-3  # an output's label moves only if that gains so much of the loss

Flip = tuple[str, int]  # a field, and a place on the labels of its signs


@dataclass(frozen=True)
class Guess:
    """The `frame` moves grids and spaces. Label i of a domain goes to `images[domain][i]`."""

    frame: tuple[Move, ...] = ()
    images: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    flips: frozenset[Flip] = frozenset()

    def line(self, opened: Opened) -> Symmetry:
        moves, whole, parts = list(self.frame), [], []
        for name in (name for name in opened.blueprint.domains if name in self.images):
            labels, images = opened.domains.axis(name).labels, self.images[name]
            cycles = tuple(tuple(labels[i] for i in cycle) for cycle in cycles_of(images))
            is_shift = all((image - i) % len(images) == images[0] for i, image in enumerate(images))
            if cycles and is_shift and len(cycles[0]) > 2:
                moves.append(Shift(domain=name, by=images[0]))
            elif cycles:
                moves.append(Cycle(domain=name, cycles=cycles))
        for name, axis in opened.signs.items():
            places = sorted(place for own, place in self.flips if own == name)
            if len(places) == opened.size(axis):
                whole.append(name)
            elif places and axis:
                labels = opened.domains.axis(axis).labels
                parts.append(Negate(fields=(name,), at=tuple(labels[place] for place in places)))
        return Symmetry(moves=(*moves, *([Negate(fields=tuple(whole))] if whole else []), *parts))

    def action(self, opened: Opened) -> Action:
        return next(iter(line_actions(opened.blueprint, self.line(opened))), Action("", ()))

    @property
    def size(self) -> int:
        """How many things it changes."""
        moved = (i != image for own in self.images.values() for i, image in enumerate(own))
        return sum(moved) + len(self.flips) + bool(self.frame)

    def swapped(self, name: str, size: int, i: int, j: int) -> "Guess":
        images = list(self.images.get(name, range(size)))
        images[i], images[j] = images[j], images[i]
        return replace(self, images={**self.images, name: tuple(images)})


def cycles_of(images: tuple[int, ...]) -> Iterator[list[int]]:
    seen: set[int] = set()
    for start in range(len(images)):
        cycle, point = [], start
        while point not in seen:
            seen.add(point)
            cycle.append(point)
            point = images[point]
        if len(cycle) > 1:
            yield cycle


@dataclass(frozen=True)
class Scored:
    """`distance` is that of g^-1 f(g x) from f(x), and `ratio` its share of what is at stake.

    By the labels, the defect is at least `defect`, which is negative if they show none.
    """

    guess: Guess
    distance: float
    ratio: float = np.inf
    defect: float = np.inf

    @property
    def cost(self) -> float:
        """Of guesses that fit alike the smaller wins, so inputs that do not matter stay put."""
        return self.distance * (1 + SIMPLER) ** self.guess.size


class Screen:
    """Completes a move of the inputs by the move of the outputs that fits best, and scores it."""

    def __init__(self, baseline: Baseline) -> None:
        self.pool, self.opened, self.probe = baseline.pool, baseline.pool.opened, baseline.probe
        self._chunks, self.count = self.pool.searched, 0
        self._results = [self.probe(chunk.batch, 0) for chunk in self._chunks]
        self._losses = self._losses_of(self._results)
        self._most = 2 * baseline.gain * len(self._losses)
        self._outputs = [field.name for field in self.pool.outputs]
        own = {axis for name in self._outputs for _, axis in self.opened.axes[name]}
        own -= {*self.opened.alphabets}
        self._labels = [name for name in sorted(own) if 1 < self.opened.size(name) <= MOST_LABELS]

    def _losses_of(self, results: list[Results]) -> np.ndarray:
        return np.concatenate([*map(self.pool.losses, self._chunks, results)]).sum(1)

    def __call__(
        self, guess: Guess, beat: float = np.inf, edit: Callable[[Batch], Batch] | None = None
    ) -> Scored:
        """The ratio is only found for a promising distance, and a cost below `beat`."""
        self.count += 1
        images = {name: own for name, own in guess.images.items() if name not in self._labels}
        guess = Guess(
            guess.frame, images, frozenset(f for f in guess.flips if f[0] not in self._outputs)
        )
        action = guess.action(self.opened)
        batches = [action.on_batch(chunk.batch) for chunk in self._chunks]
        batches = list(map(edit, batches)) if edit else batches
        found = [self.probe(batch, 0) for batch in batches]
        results = self._back(action, batches, found)
        if (whole := self._completed(guess, results)) != guess:
            results = self._back(whole.action(self.opened), batches, found)
        distance = sum(map(self.pool.distance, results, self._results))
        if distance >= PROMISING * self._most or Scored(whole, distance).cost >= beat:
            return Scored(whole, distance)
        if (stake := self._stake(batches)) < IGNORED * self._most:
            return Scored(whole, distance)
        excess = self._losses_of(results) - self._losses
        least = (excess.mean() - 2.5 * standard_error(excess)) * len(excess)
        return Scored(whole, distance, distance / min(stake, self._most), least / stake)

    def is_ignored(self, flip: Flip) -> bool:
        action = Guess(flips=frozenset([flip])).action(self.opened)
        return self._stake([action.on_batch(c.batch) for c in self._chunks]) < IGNORED * self._most

    def _stake(self, batches: list[Batch]) -> float:
        spoilt = (spoiled(c.batch, b, False) for c, b in zip(self._chunks, batches, strict=True))
        return sum(map(self.pool.distance, (self.probe(b, 0) for b in spoilt), self._results))

    def _back(self, action: Action, batches: list[Batch], found: list[Results]) -> list[Results]:
        back = inverse(action)
        return [
            {f.name: back.on_field(batch.blueprint, f, own[f.name]) for f in self.pool.outputs}
            for batch, own in zip(batches, found, strict=True)
        ]

    def _products(
        self, name: str, dim: int | None, size: int, results: list[Results]
    ) -> np.ndarray:
        """[size, size]: of f(x) at one label and of the moved-back results at another."""
        total = torch.zeros(size, size, dtype=torch.float64)
        for own, moved in zip(self._results, results, strict=True):
            a, b = (
                y[None] if dim is None else y.movedim(dim, 0)[:size]
                for y in (own[name], moved[name])
            )
            total += a.flatten(1) @ b.flatten(1).T
        return total.nan_to_num(0, 0, 0).numpy() * self.pool.weight(name)

    def _completed(self, guess: Guess, results: list[Results]) -> Guess:
        opened, images, flips = self.opened, dict(guess.images), set(guess.flips)
        bias = STAYING * len(self._losses)
        for labels in self._labels:
            size, gains = opened.size(labels), bias * np.eye(opened.size(labels))
            for name, (dim, axis) in ((n, own) for n in self._outputs for own in opened.axes[n]):
                if axis == labels:
                    products = self._products(name, dim, size, results)
                    gains = gains + (np.abs(products) if name in opened.signs else products)
            if (best := linear_sum_assignment(gains, maximize=True)[1].tolist()) != sorted(best):
                images[labels] = tuple(best)
        for name in (name for name in self._outputs if name in opened.signs):
            signed = opened.signs[name]
            products = self._products(name, 1 if signed else None, opened.size(signed), results)
            places = np.arange(len(products))
            moved = images.get(signed, places) if signed in self._labels else places
            products = products[places, moved]
            flips.update((name, int(place)) for place in places[products < -bias / len(places)])
        return Guess(guess.frame, images, frozenset(flips))

    def neighbours(self, guess: Guess, movable: Mapping[str, list[int]]) -> Iterator[Guess]:
        """Without one of its cycles, or one swap or one sign away."""
        for name, images in guess.images.items():
            signed = {own for own, axis in self.opened.signs.items() if axis == name}
            for cycle in cycles_of(images):
                rest = tuple(i if i in cycle else image for i, image in enumerate(images))
                flips = guess.flips - {*itertools.product(signed, cycle)}
                yield Guess(guess.frame, {**guess.images, name: rest}, flips)
        for name, places in movable.items():
            for i, j in itertools.combinations(places, 2):
                yield guess.swapped(name, self.opened.size(name), i, j)
        for flip in self.flips:
            yield replace(guess, flips=guess.flips ^ {flip})

    @property
    def flips(self) -> list[Flip]:
        """Those of the inputs."""
        signs = (each for each in self.opened.signs.items() if each[0] not in self._outputs)
        return [(name, place) for name, axis in signs for place in range(self.opened.size(axis))]
