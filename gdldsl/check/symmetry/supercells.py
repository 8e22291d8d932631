"""A crystal described by a cell twice as long has twice the energy, and the same forces."""

from collections.abc import Iterator

import torch

from gdldsl.blueprint.arithmetic import Arithmetic
from gdldsl.blueprint.derivatives import Gradient, Stress
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import Network
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Combination, Pool
from gdldsl.check import measures
from gdldsl.check.samples import periodic
from gdldsl.check.symmetry.report import Finding
from gdldsl.check.symmetry.trial import SymmetryTrial

NAME = "the cell doubled"


def doubled_cell(trial: SymmetryTrial) -> Iterator[Finding]:
    """For one set whose only neighbours are periodic ones, and the outputs whose law is known."""
    batch, blueprint = trial.batch, trial.blueprint
    searches = {(s.points, s.cell) if isinstance(s, Radius) else None for s in blueprint.localities}
    if len(searches) != 1 or len(periodic.redescriptions(blueprint)) != 2:
        return
    if len(blueprint.sets) != 1 or blueprint.edges or not (search := searches.pop()):
        return
    (points, cell), (atoms,) = search, blueprint.sets
    assert cell
    # Each atom is followed by its image, in the samples whose first axis is periodic.
    is_periodic = batch.fields[cell][:, 0].any(1)
    owners = batch.parents[atoms]
    rows = torch.arange(len(owners)).repeat_interleave(1 + is_periodic[owners])
    doubled = batch.take({atoms: rows})
    is_image = rows.diff(prepend=torch.tensor([-1])) == 0
    steps = batch.fields[cell][owners[rows], 0] * is_image[:, None]
    vectors = batch.fields[cell].clone()
    vectors[:, 0] *= 2
    moved = doubled.fields[points] + steps.reshape(doubled.fields[points].shape)
    found = trial.model(doubled.with_fields({points: moved, cell: vectors}))

    powers = _powers(blueprint, atoms)
    for output in blueprint.outputs:
        name, power = output.name, powers.get(output.source)
        if power is None:
            continue
        expected = trial.reference[name]
        factors = (1.0 + is_periodic) ** power
        if output.site.rows:
            expected, factors = expected[rows], factors[owners[rows]]
        expected = expected * factors.reshape(-1, *[1] * (expected.ndim - 1))
        error = measures.relative_error(found[name], expected, trial.scales[name])[0]
        yield Finding("supercell", error <= trial.model.tolerance, NAME, error, name, trial.mode)


def _powers(blueprint: Blueprint, atoms: str) -> dict[str, int | None]:
    """The power of the cell's size that each field grows with, where its stages tell."""
    powers: dict[str, int | None] = dict.fromkeys((field.name for field in blueprint.inputs), 0)
    on_atoms = {field.name for field in blueprint.inputs if field.site.rows}
    for stage in blueprint.stages:
        operation, power = stage.operation, None
        operands = [powers.get(name) for name in operation.operands]
        if isinstance(operation, Network | Arithmetic | Prior) and set(operands) <= {0}:
            power = 0
        elif isinstance(operation, Pool) and operands == [0]:
            is_sum = operation.by == "sum" and atoms in operation.over
            sites = (
                part.site for s in blueprint.stages if s.name == operation.x for part in s.parts
            )
            power = int(is_sum) if not is_sum or all(site.rows for site in sites) else None
        elif isinstance(operation, Combination) and len(set(operands)) == 1:
            power = None if operation.constant and operands[0] else operands[0]
        elif isinstance(operation, Stress | Gradient) and operands[0] == 1:
            power = 0 if isinstance(operation, Stress) or operation.input in on_atoms else 1
        powers[stage.name] = power
    return powers
