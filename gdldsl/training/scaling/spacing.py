"""Fitting the distance over which a potential's neighbours lose their weight."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from torch import Tensor, nn

from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.training.batch import DeviceBatch

Collect = Callable[[Callable[[DeviceBatch], Tensor]], Tensor]

# It is a constant of a kernel, so like data should share one value, and every dtype hold it.
SIGNIFICANT_BITS = 4


def fit_spacings(
    model: nn.Module, blueprint: Blueprint, collect: Collect, kept: Collection[nn.Module]
) -> None:
    """Gives each `radius` of points with forces the median distance to the nearest neighbour."""
    moved = {derived.by for derived in derived_outputs(blueprint)}
    radii = {s.r for s in blueprint.searches if isinstance(s, Radius) and s.points in moved}
    embedders: list[Any] = [m for m in model.modules() if type(m).__name__.endswith("EdgeEmbedder")]
    for embedder in (each for each in embedders if each.scale in radii and each not in kept):
        distances = collect(partial(_nearest_distances, model, embedder))
        if len(distances := distances[(distances > 0) & distances.isfinite()]):
            fraction, exponent = math.frexp(float(distances.median()))
            spacing = math.ldexp(round(fraction * 2**SIGNIFICANT_BITS), exponent - SIGNIFICANT_BITS)
            embedder.load_state_dict({"fitted": next(model.parameters()).new_tensor(spacing)})


def _nearest_distances(model: nn.Module, embedder: nn.Module, batch: DeviceBatch) -> Tensor:
    """[points], infinite where there is no neighbour."""
    found: list[Any] = []
    with embedder.register_forward_pre_hook(lambda _, arguments: found.extend(arguments)):
        batch.results(model)
    near = found[0]
    lengths = near.steps.norm(dim=1).masked_fill(near.fade[:, 0] == 0, math.inf).detach().cpu()
    nearest = lengths.new_full((near.graph.target.total,), math.inf)
    return nearest.scatter_reduce(0, near.graph.target.index.cpu(), lengths, "amin")
