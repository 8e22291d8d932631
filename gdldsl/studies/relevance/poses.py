"""One pose for all samples of an orbit, so that random draws move with the sample.

A mean of independent draws would need some hundred times the work to agree as well. The pose
settles the order of rows and the finite moves. It leaves flows and translations alone, since
`replacements.py` draws what these move from the sample's own values.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.model import Input
from gdldsl.check.orbits.colouring import Facts, Vertices
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.hashing import clusters, mixed, uniform
from gdldsl.check.orbits.samples import FieldScale, Samples, in_space
from gdldsl.check.orbits.tables import shifted
from gdldsl.check.samples.actions import Action, CellMotion, Motion, Rows, Step
from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.studies.relevance.units import ASKED, shape_of

TOLERANCE = 1e-4  # invariants are equal within this share of the largest
MOST_ROUNDS = 64  # of a refinement, and of breaking ties
MOST_SINGLED = 256  # tied elements that are each singled out in turn


def samples_of(dataset: Dataset) -> Samples:
    """With scales that no move changes. Only coordinates in a space are rounded by a move."""
    spec, one = dataset.blueprint, np.ones((1, 1, 1))
    fields = zip(spec.inputs, dataset.inputs, strict=True)
    exact = {field.name: not in_space(spec, field) for field, read in fields if not read.classes}
    exact[ASKED] = True
    return Samples(
        dataset, scales={name: FieldScale(one, 0 * one, is_) for name, is_ in exact.items()}
    )


class Colouring:
    """Colours of one sample's elements, labels and cells, as colour refinement finds them."""

    def __init__(self, batch: Batch, samples: Samples, factors: Factors) -> None:
        self.batch, self.vertices = batch, Vertices(batch, samples, factors)
        vertices, blueprint = self.vertices, batch.blueprint
        is_edge = np.array([name in blueprint.edges for name in vertices.spans], bool)
        self._is_element = ~is_edge[vertices.domain_of]
        self._links = [facts for facts in vertices.facts if len(facts.vertices) > 1]
        self._numbers = [
            f for f in vertices.facts if f.table.scale and not f.table.scale.is_discrete
        ]
        self.colours = vertices.first_colours()
        vertices.refine(self.colours, vertices.facts)
        self._refine(self.colours)
        # Such a model tells apart more than refinement does.
        if blueprint.paired_sets or self._numbers:
            tied = self._tied(self.colours)
            if 0 < len(tied) <= MOST_SINGLED:
                self.colours = np.sum([mixed(self._singled(self.colours, at)) for at in tied], 0)

    def _refine(self, colours: Array) -> None:
        """In place, until no colour splits."""
        for _ in range(MOST_ROUNDS):
            count = len(np.unique(colours))
            if count == len(colours):
                return
            self.vertices.refine(colours, [*self._links, *self._ranked(colours)])
            if len(np.unique(colours)) == count:
                return

    def _invariants(self, colours: Array) -> Iterator[tuple[Facts, Array]]:
        references = self.vertices.references(colours)
        return ((facts, facts.invariants(references)) for facts in self._numbers)

    def _ranked(self, colours: Array) -> Iterator[Facts]:
        """The facts about coordinates, with the ranks of their invariants as hashes."""
        for facts, numbers in self._invariants(colours):
            step = TOLERANCE * np.abs(numbers).max(initial=0) or 1
            ranks = np.moveaxis(clusters(np.zeros((), int), numbers / step), -1, 0)
            yield replace(
                facts, fixed=mixed(facts.fixed, *(ranks - ranks.min(initial=1))[..., None])
            )

    def _tied(self, colours: Array) -> Array:
        """The vertices that share their colour, the lowest first. An edge is known by its ends."""
        places = np.flatnonzero(self._is_element)
        places = places[np.argsort(colours[places], kind="stable")]
        _, classes, counts = np.unique(colours[places], return_inverse=True, return_counts=True)
        return places[counts[classes] > 1]

    def _singled(self, colours: Array, vertex: int) -> Array:
        colours = colours.copy()
        colours[[vertex]] = mixed(colours[[vertex]], "singled")
        self._refine(colours)
        return colours

    def key(self) -> tuple[int, ...]:
        """Equal for samples that differ only by moves that are not listed."""
        shapes = [side for values in self.batch.fields.values() for side in values.shape]
        return *shapes, int(self.vertices.hashes(self.colours, self.vertices.facts)[0])

    def score(self) -> tuple[float, float]:
        """A sum over the coordinates, which the key leaves out, and how far rounding moves it."""
        total = size = 0.0
        for facts, numbers in self._invariants(self.colours):
            slopes = uniform(mixed(facts.hashes(self.colours), np.arange(numbers.shape[-1])))
            total, size = total + (slopes * numbers).sum(), size + np.abs(numbers).sum()
        return total, TOLERANCE * size

    def origins(self) -> dict[str, tuple[int, ...]]:
        """Where the content of each grid with open shifts begins."""
        return {
            name: tuple(self.vertices.origins[name][0]) for name in self.vertices.factors.slides
        }

    def classes(self, units: Input) -> Array:
        """Equal for the `units` that colours do not tell apart, in their flat order."""
        if units.name in self.batch.edges:
            return self.colours[self.vertices.spans[units.name]]
        (facts,) = (each for each in self.vertices.facts if each.table.name == units.name)
        hashes = facts.hashes(self.colours)
        return (hashes if units.typed.channels else hashes.sum(-3)).ravel()

    def ordering(self) -> Action:
        """Sorts by colour, as far as the group allows. Ties are broken one vertex at a time."""
        vertices, factors, colours = self.vertices, self.vertices.factors, self.colours
        for _ in range(MOST_ROUNDS):
            if not len(tied := self._tied(colours)):
                break
            colours = self._singled(colours, tied[0])
        own = {name: colours[span] for name, span in vertices.spans.items()}
        orders = {name: np.argsort(own[name], kind="stable") for name in self.batch.parents}
        for name, edges in self.batch.blueprint.edges.items():
            ends = zip(edges.ends, self.batch.edges[name].numpy(), strict=True)
            orders[name] = np.lexsort([own[name], *(orders[s].argsort()[end] for s, end in ends)])
        steps: list[Step] = [Rows({name: torch.from_numpy(x) for name, x in orders.items()})]
        sources = {name: np.argsort(own[name], kind="stable") for name in factors.free}
        for group in factors.label_groups:
            image = group.least(vertices.on_labels(group, colours)[0])
            sources |= {n: image[at:][: len(own[n])] - at for n, at in group.starts.items()}
        for name, by in factors.rings.items():
            shape = vertices.shape(name)
            periods = list(map(math.gcd, by, shape))
            anchors = own[name].reshape(shape)[tuple(slice(None, None, n) for n in periods)]
            first = np.multiply(np.unravel_index(anchors.argmin(), anchors.shape), periods)
            if isinstance(vertices.domains.axis(name), Grid):
                steps.append(CellMotion(name, tuple(range(len(by))), by=tuple((-first).tolist())))
            else:
                sources[name] = np.roll(np.arange(shape[0]), -first[0])
        steps += [Motion(name, torch.from_numpy(source)) for name, source in sources.items()]
        return Action("", tuple(steps))


@dataclass(frozen=True)
class Pose:
    """`batch` is the `sample` after any of the `actions`; a symmetric sample has several."""

    sample: Batch
    batch: Batch
    actions: Sequence[Action]
    colouring: Colouring
    ordering: Action  # from the sample of the `colouring` to `batch`

    @classmethod
    def of(cls, sample: Batch, samples: Samples, factors: Factors) -> "Pose":
        tried = [(e, Colouring(e.on_batch(sample), samples, factors)) for e in factors.listed]
        if len(tried) > 1:
            keys = [colouring.key() for _, colouring in tried]
            tried = [each for each, key in zip(tried, keys, strict=True) if key == min(keys)]
            least = min(sum(colouring.score()) for _, colouring in tried)
            tried = [each for each in tried if each[1].score()[0] <= least]
            first = min(tuple(colouring.origins().values()) for _, colouring in tried)
            tried = [each for each in tried if tuple(each[1].origins().values()) == first]
        orderings = [colouring.ordering() for _, colouring in tried]
        pairs = zip(tried, orderings, strict=True)
        actions = [Action("", element.steps + then.steps) for (element, _), then in pairs]
        return cls(sample, actions[0].on_batch(sample), actions, tried[0][1], orderings[0])

    def cells(self) -> dict[str, Tensor]:
        """For each grid with open shifts, its cells in the order that starts at its content."""
        lookup, origins = self.batch.blueprint.lookup, self.colouring.origins()
        found = {n: shifted(lookup.grid(n).shape, np.array([by]))[0] for n, by in origins.items()}
        return {name: torch.from_numpy(cells) for name, cells in found.items()}

    def restored(self, values: Mapping[str, Array], units: Sequence[Input]) -> dict[str, Array]:
        """Flat `values` of `batch` as arrays of the sample, equal where that is symmetric."""
        found = {}
        for own in units:
            places = _sources(self.ordering, self.colouring.batch, own)
            _, classes = np.unique(self.colouring.classes(own)[places], return_inverse=True)
            means = (np.bincount(classes, values[own.name]) / np.bincount(classes))[classes]
            total = np.zeros(len(means))
            for action in self.actions:
                total[_sources(action, self.sample, own)] += means / len(self.actions)
            found[own.name] = total.reshape(shape_of(self.sample, own))
        return found


def _sources(action: Action, batch: Batch, units: Input) -> Array:
    """For each of the `units` after the `action`, its flat place in `batch`."""
    shape = shape_of(batch, units)
    places = torch.arange(math.prod(shape)).view(shape)
    unsigned = units.model_copy(update={"name": ""})
    return action.on_field(batch.blueprint, unsigned, places).flatten().numpy()
