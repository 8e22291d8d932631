"""Cutting the neighbourhood of some targets out of a data set, hop by hop."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gdldsl.blueprint.names import batch_argument
from gdldsl.check.orbits.hashing import mixed
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.passes.hops import Link
from gdldsl.training.sampling.neighbours import Neighbours

Chosen = Mapping[str | None, Array]
"""Some rows of each set or edges domain, and of the samples (None)."""


class Hop(NamedTuple):
    """A range of a piece's edges, and each receiver's degree over its edges there, if not all 1."""

    edges: slice
    factors: Array | None


@dataclass
class Piece:
    """A small data set. Its elements stand in the order in which they were reached.

    `rows` has the place in the whole of each of its rows, `targets` the place in the piece of each
    row that it was cut around, and `sizes[h]` how many elements were reached before hop h.
    Its edges are those that are targets, and then each hop's own. So an edge may come again.
    """

    rows: dict[str | None, Array]
    targets: dict[str | None, Array] = field(default_factory=dict)
    sizes: list[dict[str | None, int]] = field(default_factory=list)
    hops: list[dict[Link, Hop]] = field(default_factory=list)
    arguments: dict[str, Array] = field(default_factory=dict)


class Neighbourhoods:
    """Costs one pass over the edges, and then time in proportion to each piece."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.blueprint = dataset, dataset.blueprint
        self.counts = {name: len(dataset.sample_of[name]) for name in (None, *self.blueprint.sets)}
        self._places = {name: np.full(n, -1) for name, n in self.counts.items()}  # within a piece
        self._neighbours: dict[Link, Neighbours] = {}
        self._degrees: dict[tuple[str, str], Array] = {}

    def neighbours(self, link: Link) -> Neighbours:
        if link not in self._neighbours:
            senders, receivers = self.dataset.dense(link.edges)[:: self._way(link)]
            self._neighbours[link] = Neighbours(senders, receivers, self.counts[link.receiver])
        return self._neighbours[link]

    def degrees(self, link: Link, weights: str | None) -> Array:
        """For each element, the sum of the input `weights` over its edges, or else their number."""
        if weights is None:
            return self.neighbours(link).degrees
        if (key := (link.edges, weights)) not in self._degrees:
            targets, terms = self.dataset.dense(link.edges)[1], self.dataset.dense(weights).ravel()
            self._degrees[key] = np.bincount(targets, terms, self.counts[link.receiver])
        return self._degrees[key]

    def around(
        self,
        targets: Chosen,
        links: Sequence[Iterable[Link]],
        fanout: Sequence[int | None],
        key: int = 0,
    ) -> Piece:
        """Each hop draws anew for all that was reached before it: along each link, its `fanout`."""
        none = np.zeros(0, np.int64)
        piece = Piece(dict.fromkeys([*self._places, *self.blueprint.edges], none))
        ends = {name: [np.zeros((2, 0), np.int64)] for name in self.blueprint.edges}
        try:
            for name, rows in targets.items():
                if name in self._places:
                    piece.targets[name] = self._placed(piece, name, rows)
                else:
                    pairs = zip(self._ends(name), self.dataset.dense(str(name)), strict=True)
                    placed = [self._placed(piece, end, each[rows]) for end, each in pairs]
                    ends[str(name)].append(np.stack(placed))
                    piece.rows[name], piece.targets[name] = rows, np.arange(len(rows))
            for hop, (own, most) in enumerate(zip(links, fanout, strict=True)):
                self._begin_hop(piece)
                piece.hops.append({})
                for link in own:
                    hashed = mixed(key, hop, *link)
                    ends[link.edges].append(self._follow(piece, link, most, hashed))
            self._begin_hop(piece)
            self._fill(piece, {name: np.hstack(parts) for name, parts in ends.items()})
        finally:
            for name, places in self._places.items():
                places[piece.rows[name]] = -1
        return piece

    def distances(
        self, targets: Chosen, links: Sequence[Iterable[Link]]
    ) -> dict[str | None, Array]:
        """For each element, how many whole hops it takes to reach it; one more if none does."""
        found = {name: np.full(n, len(links) + 1, np.int32) for name, n in self.counts.items()}

        def reach(name: str | None, rows: Array, distance: int) -> None:
            is_new = np.zeros(len(found[name]), bool)
            is_new[rows] = True
            is_new &= found[name] > distance
            found[name][is_new] = distance
            if name:
                reach(
                    self.blueprint.sets[name].within, self.dataset.parents[name][is_new], distance
                )

        for name, rows in targets.items():
            if name in found:
                reach(name, rows, 0)
            else:
                for end, each in zip(self._ends(name), self.dataset.dense(str(name)), strict=True):
                    reach(end, each[rows], 0)
        for hop, own in enumerate(links):
            for link in own:
                senders = self.neighbours(link).of_any(found[link.receiver] <= hop)
                reach(link.sender, senders, hop + 1)
        return found

    def _ends(self, edges: str | None) -> tuple[str, str]:
        return self.blueprint.edges[str(edges)].ends

    def _way(self, link: Link) -> int:
        return 1 if (link.sender, link.receiver) == self._ends(link.edges) else -1

    def _begin_hop(self, piece: Piece) -> None:
        piece.sizes.append({name: len(piece.rows[name]) for name in self._places})

    def _placed(self, piece: Piece, name: str | None, rows: Array) -> Array:
        """The places of `rows` in the piece, which those that are new join, with their parents."""
        places, before = self._places[name], piece.rows[name]
        new = rows[places[rows] < 0]
        places[new] = order = np.arange(len(new))
        new = new[places[new] == order]  # each once, with no sort
        piece.rows[name] = np.concatenate([before, new])
        places[new] = np.arange(len(before), len(before) + len(new))
        if name:
            self._placed(piece, self.blueprint.sets[name].within, self.dataset.parents[name][new])
        return places[rows]

    def _follow(self, piece: Piece, link: Link, most: int | None, key: Array) -> Array:
        """Adds the link's edges to the last hop. Returns their ends in the piece: [2, edges]."""
        receivers = piece.rows[link.receiver][: piece.sizes[-1][link.receiver]]
        drawn, before = self.neighbours(link).drawn(receivers, most, key), piece.rows[link.edges]
        piece.rows[link.edges] = np.concatenate([before, drawn.edges])
        is_whole = np.array_equal(drawn.counts, drawn.degrees)
        factors = None if is_whole else drawn.degrees / drawn.counts.clip(1)
        piece.hops[-1][link] = Hop(slice(len(before), len(before) + len(drawn.edges)), factors)
        senders = self._placed(piece, link.sender, drawn.senders)
        return np.stack([senders, np.arange(len(receivers)).repeat(drawn.counts)])[
            :: self._way(link)
        ]

    def _fill(self, piece: Piece, ends: dict[str, Array]) -> None:
        dataset, blueprint, rows = self.dataset, self.blueprint, piece.rows
        filtered = {spectrum.edges for spectrum in blueprint.spectra}
        for name, edges in blueprint.edges.items():
            # The model demands a reverse of each of these. No hop holds it.
            if name in filtered or (edges.undirected and name not in blueprint.queries):
                ends[name], rows[name] = (
                    np.hstack([ends[name], ends[name][::-1]]),
                    np.tile(rows[name], 2),
                )
        for each in dataset.inputs:
            values = dataset.arrays[each.name][rows[each.rows]]
            piece.arguments[each.name] = values.astype(each.model_type, "C", copy=False)
        for name, elements in blueprint.sets.items():
            parents = dataset.parents[name][rows[name]]
            piece.arguments[batch_argument(name)] = self._places[elements.within][parents]
        piece.arguments |= ends
