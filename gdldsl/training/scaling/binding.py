"""Fitting the depths of a `binding`, one for each species."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.priors import IN_ANGSTROMS, Binding
from gdldsl.training.feed import Feed
from gdldsl.training.scaling.isolated import IsolatedAtoms
from gdldsl.training.scaling.offsets import errors_beyond_offsets, offsets_of
from gdldsl.training.scaling.sample import Sample

RIDGE = 1e-3  # data on which a unit of depth has a smaller mean square effect says little of it
TOGETHER = 30  # how much more freely all depths move together than one does alone
UNBOUND = 0.01  # the share of its depth that an atom pays when it has no bond of the usual length


def _layers(model: nn.Module, feed: Feed) -> Iterator[tuple[Any, Binding]]:
    for stage in feed.dataset.blueprint.stages:
        if isinstance(stage.operation, Binding) and stage.built:
            yield model.get_submodule(attribute(stage.name)).bind, stage.operation


def _sample(feed: Feed) -> Sample:
    return Sample(feed, feed.samples, np.random.default_rng(0))


@torch.no_grad()
def release_unbound(model: nn.Module, feed: Feed) -> None:
    """A species that mostly has no bond, as a noble gas, starts at the depth 0."""
    for layer, _ in _layers(model, feed):
        depths, found = layer.depths.clone(), list[Tensor]()
        layer.depths.fill_(1)
        with layer.register_forward_hook(partial(_note_shares, found)):
            for batch in _sample(feed).batches():
                batch.results(model)
        species, shares = torch.cat(found, 1)
        for kind in species.unique().long().tolist():
            depths[kind] *= shares[species == kind].median().item() < UNBOUND
        layer.depths.copy_(depths)


def _note_shares(found: list[Tensor], _: nn.Module, given: tuple[Any, ...], paid: Tensor) -> None:
    species = given[1].to(paid) if len(given) > 1 else torch.zeros_like(paid[:, 0])
    found.append(torch.stack([species, paid[:, 0]]).cpu())


@torch.no_grad()
def fit_depths(model: nn.Module, feed: Feed, isolated: Mapping[str, IsolatedAtoms]) -> None:
    """By least squares on energies and forces. Offsets are to be fitted afterwards.

    Most data has no atom without a neighbour, and then the ridge keeps the depths as they are.
    """
    model.eval()
    for layer, operation in _layers(model, feed):
        angstrom = 1 / IN_ANGSTROMS[operation.length_unit]
        _fit(layer.depths, partial(_errors, model, _sample(feed), isolated, angstrom))


def _fit(depths: Tensor, errors: Callable[[], Tensor]) -> None:
    """The `errors` are linear in the `depths`."""
    first, before, slopes = depths.clone(), errors(), []
    step = first.max().item() or 1.0
    for kind in range(len(depths)):
        depths[kind] += step
        slopes.append((before - errors()) / step)
        depths.copy_(first)
    design, units = torch.stack(slopes), torch.eye(len(depths), dtype=torch.float64)
    ridge = RIDGE * (units + TOGETHER).inverse()
    change = torch.linalg.solve(design @ design.T + ridge, design @ before)
    depths.add_(change[:, None].to(depths)).clamp_(min=0)


def _errors(
    model: nn.Module, sample: Sample, isolated: Mapping[str, IsolatedAtoms], step: float
) -> Tensor:
    """Those that offsets leave for each atom, and those of gradients over a `step`.

    The sum of their squares is that of each kind's mean square.
    """
    dataset, batches = sample.feed.dataset, [*sample.batches()]
    found = [
        errors_beyond_offsets(model, batches, output, isolated.get(output.name))
        for output in dataset.outputs
        if offsets_of(model, output) is not None
    ]
    for each in derived_outputs(dataset.blueprint):
        if each.operation.call == "gradient":
            errors = [b.targets[each.name] - b.results(model)[each.name] for b in batches]
            found.append(torch.cat(errors).cpu().double().flatten() * step / each.factor)
    known = [errors[~errors.isnan()] for errors in found]
    return torch.cat([torch.zeros(0).double(), *(x / max(len(x), 1) ** 0.5 for x in known)])
