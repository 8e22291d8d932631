"""The inputs on which a written file must agree with the model: of other sizes, and awkward."""

import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gdldsl.blueprint.localities import AllPairs, Nearest
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.check.samples import draws, reach
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.sizes import MOST_REMAINDERS, spelling
from gdldsl.data.dataset import Dataset
from gdldsl.export.guards import owners
from gdldsl.export.signature import (
    SAMPLES,
    Arguments,
    NeighbourList,
    arguments,
    grid_sides,
    neighbour_lists,
)
from gdldsl.kernels import with_kernel
from gdldsl.runtime.geometry.all_pairs import all_pairs
from gdldsl.runtime.geometry.search import nearest_points, within_periodic_radius, within_radius
from gdldsl.runtime.segments import Segments
from gdldsl.training.feed import Feed

DATA_BATCHES = 4


class Trial(NamedTuple):
    name: str
    arguments: dict[str, Any]


def _listed(blueprint: Blueprint, listed: NeighbourList, given: Arguments) -> dict[str, Tensor]:
    """What the searches find when they reach a little further, shuffled."""
    name, points = listed.points.name, given[listed.points.name].double().flatten(1)
    samples = Segments(owners(blueprint, given, listed.rows), given[SAMPLES])
    found = []
    cell = given[listed.cell].double() if listed.cell else None
    for search in listed.searches:
        if isinstance(search, AllPairs):
            near = all_pairs(name, points, samples)
        elif isinstance(search, Nearest):
            near = with_kernel(nearest_points)(name, points, samples, search.k + 1)
        elif cell is None:
            near = with_kernel(within_radius)(name, points, samples, 1.05 * search.r)
        else:
            periodic = with_kernel(within_periodic_radius)
            near = periodic(name, points, samples, 1.05 * search.r, cell.flatten(1))
        source, target = near.graph.source.index, near.graph.target.index
        columns = [source[:, None], target[:, None]]
        if cell is not None:
            offsets = near.steps - (points[source] - points[target])
            shifts = offsets[:, None] @ cell.pinverse()[samples.index[target]]
            columns.append(shifts[:, 0].round().long())
        found.append(torch.cat(columns, 1)[near.fade[:, 0] > 0])
    pairs = torch.cat(found).unique(dim=0)
    pairs = pairs[torch.randperm(len(pairs))]
    images = {listed.shifts: pairs[:, 2:].contiguous()} if listed.shifts else {}
    return {listed.pairs: pairs[:, :2].T.contiguous(), **images}


def _trial(blueprint: Blueprint, name: str, given: dict[str, Any], wide: Collection[str]) -> Trial:
    """`given` are the arguments of `forward`."""
    wanted = arguments(blueprint, wide)
    for field in blueprint.inputs:
        given[field.name] = given[field.name].to(getattr(torch, wanted[field.name].dtype))
    for listed in neighbour_lists(blueprint):
        given |= _listed(blueprint, listed, given)
    return Trial(name, {name: given[name] for name in wanted})


def _drawn(blueprint: Blueprint, name: str, batch: Batch, wide: Collection[str] = ()) -> Trial:
    owners = {batch_argument(rows): each for rows, each in batch.parents.items()}
    given = batch.fields | batch.edges | owners
    return _trial(blueprint, name, {**given, SAMPLES: batch.count(None)}, wide)


def _with_sides(blueprint: Blueprint, side: int, growth: int) -> Blueprint:
    """Each grid of any size gets `side` units along its first axis, and `growth` more on each."""
    sides = {name: grid_sides(blueprint, name) for name in blueprint.any_size_grids}
    return blueprint.sized(
        {
            name: [(side + growth * axis) * size.unit for axis, size in enumerate(sizes)]
            for name, sizes in sides.items()
        }
    )


def drawn_trials(blueprint: Blueprint, wide: Collection[str] = ()) -> Iterator[Trial]:
    """Draws from torch's global generator. The first trial is an ordinary one."""
    usual, tiny = _with_sides(blueprint, 5, 1), _with_sides(blueprint, 1, 0)
    batches = {
        "3 random samples": draws.draw_few(usual, 3),
        "a batch of awkward samples": draws.draw_mixture(usual, 4, empties=True),
        "the smallest sample": draws.draw_batch(tiny, draws.SINGLE, 1),
    }
    if blueprint.sets:
        batches["an empty sample"] = draws.draw_batch(usual, draws.EMPTY, 1)
    if grids := blueprint.any_size_grids:
        # The blocks of a coarsening fit in another way for each remainder.
        remainders = math.lcm(2, *(reach.coarsening(blueprint, name) for name in grids))
        for side in range(2, 2 + min(remainders, MOST_REMAINDERS)):
            sized = _with_sides(blueprint, side, 3)
            batches[f"grids of {spelling(sized, grids)}"] = draws.draw_few(sized, 2)
    for name, batch in batches.items():
        yield _drawn(blueprint, name, batch, wide)


def growing_trials(blueprint: Blueprint) -> Iterator[Trial]:
    """Ordinary batches, in which all the open sizes change."""
    for samples, side in ((3, 5), (2, 6), (9, 8), (40, 7)):
        batch = draws.draw_few(_with_sides(blueprint, side, 1), samples)
        yield _drawn(blueprint, f"{samples} random samples", batch)


def data_trials(dataset: Dataset, wide: Collection[str]) -> Iterator[Trial]:
    """The first batches of a user's data set."""
    feed = Feed(dataset, torch.device("cpu"))
    for batch in itertools.islice(feed.in_order(), DATA_BATCHES):
        yield _trial(dataset.blueprint, f"the data in {dataset.path}", dict(batch.arguments), wide)
