import itertools

import numpy as np

from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.partition import orbits_of
from gdldsl.check.orbits.samples import Samples
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from tests.support import spec

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def dataset(folder, body, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return read_dataset(folder / "data.npz", analyse_text(spec(body)))


def final_boards():
    """Each way that tic-tac-toe can end, with x as 0, o as 1 and blanks as 2; and whether x won."""
    ends = {}
    for board in itertools.product(range(3), repeat=9):
        x, o = (any(all(board[i] == p for i in line) for line in LINES) for p in (0, 1))
        lead = board.count(0) - board.count(1)
        if (x and not o and lead == 1) or (o and not x and lead == 0):
            ends[board] = x
        elif not x and not o and lead == 1 and 2 not in board:
            ends[board] = False
    return np.array(list(ends)).reshape(-1, 3, 3), np.array(list(ends.values()), dtype=int)


def graphs(each):
    """The arrays of networkx graphs, for the set `nodes` and the edges `links`."""
    starts = np.cumsum([0, *map(len, each)])
    links = [np.array(g.to_directed().edges).reshape(-1, 2) + s for g, s in zip(each, starts)]  # noqa: B905
    return {
        "links": np.concatenate(links).T.astype(int),
        "nodes_batch": np.arange(len(each)).repeat(np.diff(starts)),
    }


def as_partition(keys):
    """Each item's first equal."""
    firsts = {}
    return [firsts.setdefault(key, place) for place, key in enumerate(keys)]


def find_orbits(dataset):
    return orbits_of(Samples(dataset), Factors(dataset.blueprint))
