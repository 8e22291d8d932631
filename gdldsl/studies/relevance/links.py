"""As in training and prediction, the model never gets a link that it is asked about."""

import math
from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from gdldsl.check.samples.batches import Batch
from gdldsl.data.dataset import Dataset
from gdldsl.data.links.twins import STEP_SHARE, Twins, is_read
from gdldsl.data.record import Record


def posed_links(
    sample: Batch, record: Record, restarts: int
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The edges that each restart shows, and the queries that it asks: bool [restarts, rows].

    Where the queries are more of the edges than a step may hide, the restarts take them in turns.
    """
    blueprint = sample.blueprint
    if not blueprint.queries:
        return {}, {}
    edges, parents = (
        {n: x.numpy() for n, x in own.items()} for own in (sample.edges, sample.parents)
    )
    twins = Twins(Dataset("", blueprint, 1, edges, parents, record=record))
    read = [name for name in twins.hidden if is_read(blueprint, name)]
    is_edge = twins.among(dict.fromkeys(read, slice(None)))
    is_known = is_edge & twins.among(dict.fromkeys(blueprint.queries, slice(None)))
    turns = max(math.ceil(is_known.sum() / math.ceil(STEP_SHARE * max(is_edge.sum(), 1))), 1)
    is_hidden = is_known & (is_known.cumsum() % turns == np.arange(restarts)[:, None] % turns)
    shown, asked = torch.from_numpy(~is_hidden), torch.from_numpy(is_hidden | ~is_known)
    return (
        {name: shown[:, twins.link_of[name]] for name in read},
        {name: asked[:, twins.link_of[name]] for name in blueprint.queries},
    )


def without_queries(sample: Batch, but: Collection[str | None] = ()) -> Batch:
    none = torch.zeros(0, dtype=torch.int64)
    return sample.take({name: none for name in sample.blueprint.queries if name not in but})


def in_both_orders(sample: Batch) -> Batch:
    """Undirected queries with their reverses, so that the order of their ends leaves no trace."""
    for name in (n for n in sample.blueprint.queries if sample.blueprint.edges[n].undirected):
        pairs = sample.edges[name]
        sample = sample.with_edges(name, torch.cat([pairs, pairs.flip(0)], 1))
    return sample
