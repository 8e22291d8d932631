"""What lies near an output in a big graph, for a model that reads along edges alone."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from gdldsl.blueprint.localities import Everywhere
from gdldsl.blueprint.model import Blueprint
from gdldsl.check.samples.batches import Batch, Orders
from gdldsl.data.arrays import Array

NEAR_OUTPUTS = 64  # that a row is credited with, on average
MOST_PAIRS = 2**24  # of an element and an output near it
ROUNDING = 1e-5


def is_local(blueprint: Blueprint) -> bool:
    """Whether one element bears on another only through edges and parents."""
    is_pooled = any(site.rows is None for stage in blueprint.stages for site in stage.built)
    mixed = (
        n for where in blueprint.localities if isinstance(where, Everywhere) for n in where.domains
    )
    return not (is_pooled or blueprint.searches or any(name in blueprint.sets for name in mixed))


class Neighbourhoods:
    """Numbers the elements of all sets in one row.

    `ends` has, for each set and edges, the elements of each row: [rows, elements].
    `steps` joins each element to itself, its parent and its neighbours: [elements, elements].
    """

    def __init__(self, sample: Batch) -> None:
        self.sample, blueprint = sample, sample.blueprint
        counts = [sample.count(name) for name in blueprint.sets]
        firsts, total = (
            dict(zip(blueprint.sets, np.cumsum([0, *counts]), strict=False)),
            sum(counts),
        )

        def marked(rows: str, places: Tensor) -> sparse.csr_array:
            entries = np.arange(len(places)), firsts[rows] + places.numpy()
            return sparse.csr_array((np.ones(len(places), bool), entries), (len(places), total))

        self.ends = {name: marked(name, torch.arange(sample.count(name))) for name in firsts}
        links = [
            self.ends[name] + marked(elements.within, sample.parents[name])
            for name, elements in blueprint.sets.items()
            if elements.within
        ]
        for name, edges in blueprint.edges.items():
            source, target = map(marked, edges.ends, sample.edges[name])
            self.ends[name] = source + target
            links += [] if name in blueprint.queries else [self.ends[name]]
        joined = sparse.vstack([*links, *(self.ends[name] for name in firsts)], "csr")
        self.steps = sparse.csr_array(joined.T @ joined)

    def credits(self, outputs: Sequence[tuple[str, Array]]) -> dict[str, sparse.csr_array]:
        """For each set and edges, which rows of the `outputs` are near each row: [rows, outputs].

        An output is its rows' domain, with bool [rows] for those that count.
        """
        own = (self.ends[rows].multiply(asked[:, None]) for rows, asked in outputs)
        near = sparse.csr_array(sparse.vstack(list(own)).T)
        near.eliminate_zeros()
        while near.nnz < NEAR_OUTPUTS * near.shape[0]:
            if (self.steps @ np.diff(near.indptr).astype(np.int64)).sum() > MOST_PAIRS:
                break
            near, before = self.steps @ near, near.nnz
            if near.nnz == before:
                break
        return {rows: (ends @ near).astype(np.float32) for rows, ends in self.ends.items()}

    def crop(
        self, rows: str, asked: Tensor, results: Callable[[Batch], Mapping[str, Tensor]]
    ) -> Orders:
        """The fewest hops around the `asked` rows that leave their `results` as they are."""
        wanted = {name: x[0, asked] for name, x in results(self.sample).items()}
        ball, count = self.ends[rows].T @ asked.numpy(), -1
        while count < (count := ball.sum()):
            orders = self._within(ball)
            found = results(self.sample.take(orders))
            if all(_agree(found[name][0, asked[orders[rows]]], x) for name, x in wanted.items()):
                return orders
            ball = self.steps @ ball
        return {}

    def _within(self, ball: Array) -> Orders:
        """The elements of the `ball` with their parents, and the edges between these."""
        sample, blueprint = self.sample, self.sample.blueprint
        kept = {name: torch.from_numpy(self.ends[name] @ ball) for name in blueprint.sets}
        for name, elements in reversed(blueprint.sets.items()):
            if elements.within:
                kept[elements.within][sample.parents[name][kept[name]]] = True
        for name, edges in blueprint.edges.items():
            source, target = sample.edges[name]
            kept[name] = kept[edges.ends[0]][source] & kept[edges.ends[1]][target]
        return {name: mask.nonzero()[:, 0] for name, mask in kept.items()}


def _agree(found: Tensor, wanted: Tensor) -> bool:
    """The logit of a class that a mask rules out says nothing of the others' size."""
    sizes = wanted.abs().where(wanted > torch.finfo(wanted.dtype).min / 2, 0)
    return bool(((found - wanted).abs() <= ROUNDING * sizes.max()).all())
