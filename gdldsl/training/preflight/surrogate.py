"""A simple energy that is linear in its weights, so that least squares fits it to derivatives.

Points get terms for distances and angles. An input that no translation moves gets random waves.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.offsets import categories_on
from gdldsl.data.arrays import Array
from gdldsl.kernels import with_kernel
from gdldsl.runtime.geometry.search import within_periodic_radius, within_radius
from gdldsl.runtime.segments import Segments
from gdldsl.training.batch import samples_of

RADIAL = 14  # functions of a distance
ANGULAR = 4  # powers of a cosine
PAIR_KINDS = 8  # rarer kinds of element share the last
ANGLE_KINDS = 4
NEIGHBOURS = 24  # within the cutoff, where the spec has no `radius`
BONDS = 14  # of an element at most, on average
BOND_LENGTHS = 2  # a bond is at most this many times the usual distance to the nearest point
WAVES = 96

Arguments = Mapping[str, Array]


class EnergyFeatures(NamedTuple):
    """The energy is `values @ w`, its gradient `slopes @ w`, and by a strain, `strains @ w`."""

    values: Tensor  # [samples, features]
    slopes: Tensor  # [rows, numbers, features]
    strains: Tensor  # [samples, numbers, numbers, features]


class _Edges(NamedTuple):
    sources: Tensor
    targets: Tensor  # ascending
    steps: Tensor


class _Terms(NamedTuple):
    """Each has one of a `number` of kinds, and its derivative by the step along an edge."""

    edges: _Edges
    kinds: Tensor
    number: int
    values: Tensor  # [terms, functions]
    pulls: Tensor  # [terms, dimensions, functions]


def owners_of(blueprint: Blueprint, arguments: Arguments, rows: str | None, count: int) -> Tensor:
    """The sample of each of the `count` rows of a set, or of the samples (None)."""
    owners = samples_of(blueprint, arguments, rows) if rows else np.arange(count)
    return torch.as_tensor(owners, dtype=torch.int64)


class Surrogate:
    """A function of the input `name`, with ranges that suit the `batches` of so many samples."""

    def __init__(
        self, blueprint: Blueprint, name: str, batches: Sequence[tuple[Arguments, int]]
    ) -> None:
        field = blueprint.input(name)
        self._blueprint, self._name, self._rows = blueprint, name, field.site.rows
        values = torch.cat([self._values(batch) for batch, _ in batches])
        self._mean, self._spread = values.mean(0), values.std(0, correction=0)
        is_single = bool(self._rows) and batches[0][0][name].ndim == 2
        self._has_edges = is_single and isinstance(field.typed.type, Point)
        self._has_waves = not blueprint.context().is_affine(field.typed)
        self.is_empty = not (self._has_edges or self._has_waves)
        radii = [s for s in blueprint.searches if isinstance(s, Radius) and s.points == name]
        widest = max(radii, key=lambda search: search.r, default=None)
        self.cell = widest.cell if widest else None
        if self._has_edges:
            self._cutoff = widest.r if widest else max(self._reach(*each) for each in batches)
            self._bond = min(self._cutoff, *(self._bond_length(*each) for each in batches))
            codes = np.hstack([self._codes(batch) for batch, _ in batches])
            codes, counts = np.unique(codes, return_counts=True)
            self._common = codes[np.argsort(-counts, kind="stable")[:PAIR_KINDS]]

    def __call__(self, batch: Arguments, samples: int) -> EnergyFeatures:
        owners = self._owners(batch, samples)
        parts = [self._waves(self._values(batch), owners)] if self._has_waves else []
        if self._has_edges:
            edges, count = self._edges(batch, samples), len(self._common)
            kinds = torch.full((len(owners.index),), count - 1)
            for kind, is_own in enumerate(self._codes(batch) == self._common[:, None]):
                kinds[torch.from_numpy(is_own)] = kind
            few = min(count, ANGLE_KINDS)
            pairs = _pairs(edges, kinds, count, self._cutoff)
            angles = _angles(edges, kinds.clamp(max=few - 1), few, self._bond)
            parts += [_summed(pairs, owners), _summed(angles, owners)]
        return EnergyFeatures(*(torch.cat(each, -1) for each in zip(*parts, strict=True)))

    def _values(self, batch: Arguments) -> Tensor:
        values = torch.tensor(batch[self._name], dtype=torch.float64)
        return values.flatten(1) if values.dim() > 1 else values[:, None]

    def _owners(self, batch: Arguments, samples: int) -> Segments:
        count = len(batch[self._name])
        return Segments(owners_of(self._blueprint, batch, self._rows, count), samples)

    def _codes(self, batch: Arguments) -> Array:
        """One number for each element's values of all categories."""
        codes = np.zeros(len(batch[self._name]))
        for name, classes in sorted(categories_on(self._blueprint, self._rows or "").items()):
            codes = codes * len(classes) + batch[name]
        return codes

    def _edges(self, batch: Arguments, samples: int) -> _Edges:
        cell = [torch.tensor(batch[self.cell]).double().flatten(1)] if self.cell else []
        search = with_kernel(within_periodic_radius if cell else within_radius)
        points, owners = self._values(batch), self._owners(batch, samples)
        graph, steps, *_ = search(self._name, points, owners, self._cutoff, *cell)
        kept = steps.any(1).nonzero()[:, 0]
        kept = kept[graph.target.index[kept].argsort(stable=True)]
        return _Edges(graph.source.index[kept], graph.target.index[kept], steps[kept])

    def _reach(self, batch: Arguments, samples: int) -> float:
        """A cutoff that holds the nearer neighbours in the batch's largest sample."""
        owners = self._owners(batch, samples).index
        points = self._values(batch)[owners == owners.bincount(minlength=1).argmax()].numpy()
        if len(points) < 2:
            return 1e-30
        distances = KDTree(points).query(points, [min(NEIGHBOURS, len(points))])[0]
        return 1.5 * float(np.median(distances)) + 1e-30

    def _bond_length(self, batch: Arguments, samples: int) -> float:
        edges = self._edges(batch, samples)
        if not len(lengths := edges.steps.norm(dim=1)):
            return np.inf
        centres = edges.targets.unique(return_inverse=True)[1]
        nearest = lengths.new_full((int(centres.max()) + 1,), np.inf)
        nearest = nearest.scatter_reduce(0, centres, lengths, "amin")
        crowded = lengths.sort().values[BONDS * len(nearest) :][:1]
        return min([BOND_LENGTHS * nearest.median().item(), *crowded.tolist()])

    def _waves(self, x: Tensor, owners: Segments) -> EnergyFeatures:
        """Sums of `cos(a . z + b)` for drawn `a` and `b`, where `z` is the standardized input."""
        random, numbers = np.random.default_rng(0), x.shape[1]
        waves = torch.tensor(random.normal(0, numbers**-0.5, (numbers, WAVES)))
        waves = waves / torch.where(self._spread > 0, self._spread, 1)[:, None]
        angles = (x - self._mean) @ waves + torch.tensor(random.uniform(0, 2 * np.pi, WAVES))
        values = x.new_zeros(owners.total, WAVES).index_add_(0, owners.index, angles.cos())
        strained = numbers if self._has_edges else 0
        strains = x.new_zeros(owners.total, strained, strained, WAVES)
        return EnergyFeatures(values, -angles.sin()[:, None] * waves, strains)


def _pairs(edges: _Edges, kinds: Tensor, count: int, cutoff: float) -> _Terms:
    """`cos(k pi sqrt(s)) (1 - s^2)^2`, where `s` is an edge's length over the `cutoff`."""
    s = edges.steps.norm(dim=1, keepdim=True) / cutoff
    angles, fade = torch.pi * torch.arange(RADIAL) * s.sqrt(), 1 - s.square()
    by_s = -angles.sin() * angles / (2 * s) * fade.square() - 4 * s * fade * angles.cos()
    pulls = edges.steps[:, :, None] * (by_s / (s * cutoff**2))[:, None]
    both = _unordered(kinds[edges.sources], kinds[edges.targets])
    return _Terms(edges, both, count * (count + 1) // 2, angles.cos() * fade.square(), pulls)


def _angles(edges: _Edges, kinds: Tensor, count: int, cutoff: float) -> _Terms:
    """`c^k f(s) f(t)` for the cosine `c` of two bonds of one element, with `f(s) = (1 - s^2)^2`.

    Each angle is listed in both orders, so its derivative by the first bond counts twice.
    """
    bonds = _Edges(*(x[edges.steps.norm(dim=1) < cutoff] for x in edges))
    degrees = bonds.targets.bincount()
    repeats = degrees[bonds.targets]
    first = torch.repeat_interleave(repeats)
    second = torch.arange(len(first)) - (repeats.cumsum(0) - repeats)[first]
    second += (degrees.cumsum(0) - degrees)[bonds.targets[first]]
    first, second = first[first != second], second[first != second]

    lengths = bonds.steps.norm(dim=1, keepdim=True)
    units, fades = bonds.steps / lengths, 1 - (lengths / cutoff).square()
    cosines, orders = (units[first] * units[second]).sum(1, keepdim=True), torch.arange(ANGULAR)
    both = (fades[first] * fades[second]).square()
    values = both * cosines**orders
    along = (-4 * bonds.steps / (cutoff**2 * fades))[first]
    across = (units[second] - cosines * units[first]) / lengths[first]
    by_cosine = both * orders * cosines ** (orders - 1).clamp(min=0)
    pulls = 2 * (along[:, :, None] * values[:, None] + across[:, :, None] * by_cosine[:, None])
    ends = _unordered(kinds[bonds.sources[first]], kinds[bonds.sources[second]])
    own = ends * count + kinds[bonds.targets[first]]
    listed = _Edges(*(x[first] for x in bonds))
    return _Terms(listed, own, count * count * (count + 1) // 2, values, pulls)


def _unordered(one: Tensor, other: Tensor) -> Tensor:
    high, low = torch.maximum(one, other), torch.minimum(one, other)
    return high * (high + 1) // 2 + low


def _summed(terms: _Terms, owners: Segments) -> EnergyFeatures:
    def by_kind(values: Tensor, into: Tensor, total: int) -> Tensor:
        sums = values.new_zeros(total * terms.number, *values.shape[1:])
        sums.index_add_(0, into * terms.number + terms.kinds, values)
        return sums.unflatten(0, (total, terms.number)).movedim(1, -2).flatten(-2)

    sources, targets, steps = terms.edges
    samples, rows = owners.index[targets], len(owners.index)
    return EnergyFeatures(
        by_kind(terms.values, samples, owners.total),
        by_kind(terms.pulls, sources, rows) - by_kind(terms.pulls, targets, rows),
        by_kind(steps[:, :, None, None] * terms.pulls[:, None], samples, owners.total),
    )
