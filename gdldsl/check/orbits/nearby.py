"""Evidence from samples that a move takes near to others, where it takes none onto another.

No final board of tic-tac-toe becomes another when x and o are swapped, since x moves first. But it
comes within one cell of boards that the other player has won.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.moves import Symmetry
from gdldsl.check.orbits.samples import Samples
from gdldsl.check.orbits.tables import Table, tables_of
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import exact_actions
from gdldsl.data.arrays import Array, alike

MOST_MOVED = 1_000
MOST_SEARCHED = 10_000
MOST_NUMBERS = 2**22  # of all searched samples
FEWEST_PAIRS = 30
MOST_ENTRIES = 64  # of a target, to be judged one by one
SIGNIFICANT = 5.0  # standard errors


@dataclass(frozen=True)
class Nearness:
    """How far the targets of `output` differ: the share of classes, or the mean of a number."""

    output: str
    pairs: Array  # [2, pairs]: a moved sample and the nearest other, the worst first
    move: str
    moved: float
    unmoved: float  # between the same samples and their own nearest
    chance: float  # between the moved samples and the same neighbours, shuffled
    contradicts: bool  # worse than chance, where nearness otherwise predicts the target


class NearPairs:
    """For samples without sets. It costs the same for any data set past `MOST_SEARCHED`."""

    def __init__(self, samples: Samples, chosen: Array, random: np.random.Generator) -> None:
        dataset, self.samples, self.random = samples.dataset, samples, random
        chosen = chosen[max(alike(dataset.size_of[chosen]), key=len)]
        numbers = sum(x.numel() for x in samples.batch(chosen[:1], targets=True).fields.values())
        self.chosen = random.permutation(chosen)[: min(MOST_SEARCHED, MOST_NUMBERS // numbers + 1)]
        self.searched = samples.batch(self.chosen, targets=True)
        self.asking = samples.batch(self.chosen[:MOST_MOVED], targets=True)
        self.tables = tables_of(self.searched, samples)
        self.own = self._nearest(self.asking)

    def doubts(self, line: Symmetry) -> Nearness | None:
        """The worst output that the line's moves take far from what the neighbours say."""
        found = (n for a in exact_actions(self.asking.blueprint, line) for n in self._doubts(a))
        return max(found, key=lambda n: (n.contradicts, n.moved / n.chance), default=None)

    def _doubts(self, action: Action) -> Iterator[Nearness]:
        moved = action.on_batch(self.asking)
        if moved.blueprint.domains != self.asking.blueprint.domains:
            return
        (own_distances, own), (distances, nearest) = self.own, self._nearest(moved)
        # Only where the move lands as near to the data as the sample lay.
        kept = np.flatnonzero(distances <= own_distances * (1 + 1e-9))
        if len(kept) < FEWEST_PAIRS:
            return
        shuffled = self.random.permutation(kept)
        for table, after in zip(self.tables, tables_of(moved, self.samples), strict=True):
            if not table.is_target:
                continue
            errors = _errors(after, kept, table, nearest[kept])
            chance = _errors(after, kept, table, nearest[shuffled])
            unmoved = _errors(table, kept, table, own[kept])
            is_telling = _exceeds(_errors(table, kept, table, own[shuffled]), unmoved)
            contradicts = is_telling & _exceeds(errors, chance)
            doubtful = is_telling & _exceeds(errors, unmoved)
            doubtful &= 2 * errors.mean(0) > chance.mean(0) + unmoved.mean(0)
            for entry in np.flatnonzero((contradicts | doubtful) & chance.any(0)):
                worst = kept[np.lexsort((distances[kept], -errors[:, entry].filled(0)))]
                means = (float(each[:, entry].mean()) for each in (errors, unmoved, chance))
                figures = dict(zip(("moved", "unmoved", "chance"), means, strict=True))
                pairs = self.chosen[np.stack([worst, nearest[worst]])]
                verdict = bool(contradicts[entry])
                yield Nearness(table.name, pairs, action.name, **figures, contradicts=verdict)

    def _nearest(self, batch: Batch) -> tuple[Array, Array]:
        """The distance to the nearest other sample, and its place. A class counts as a spread."""
        distances = torch.zeros(batch.count(None), len(self.chosen), dtype=torch.float64)
        for asking, table in zip(tables_of(batch, self.samples), self.tables, strict=True):
            if not table.is_target:
                apart = torch.cdist(_rows(asking), _rows(table), 2 if table.scale else 0)
                distances += apart.square_() / 2 if table.scale else apart
        least = distances.fill_diagonal_(torch.inf).min(1)
        return least.values.numpy(), least.indices.numpy()


def _rows(table: Table) -> Tensor:
    values = table.values / table.scale.spread if table.scale else table.values.astype(float)
    return torch.from_numpy(values.reshape(len(values), -1))


def _errors(one: Table, rows: Array, other: Table, other_rows: Array) -> "np.ma.MaskedArray":
    """[pairs, entries], masked where a target is missing."""
    a, b = one.values[rows].reshape(len(rows), -1), other.values[other_rows].reshape(len(rows), -1)
    gaps = np.abs(a - b) if one.scale else np.where((a < 0) | (b < 0), np.nan, a != b)
    errors = np.ma.masked_invalid(gaps)
    return errors if errors.shape[1] <= MOST_ENTRIES else errors.mean(1, keepdims=True)


def _exceeds(more: "np.ma.MaskedArray", less: "np.ma.MaskedArray") -> Array:
    excess = more - less
    counts = excess.count(0)
    is_clear = excess.mean(0) * np.sqrt(counts) > SIGNIFICANT * excess.std(0)
    return is_clear.filled(False) & (counts >= FEWEST_PAIRS)
