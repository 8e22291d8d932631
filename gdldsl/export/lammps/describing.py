"""What the driver must know of a run, since it has no blueprint."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from ase import Atoms
from ase.data import atomic_masses, chemical_symbols

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.priors import Prior
from gdldsl.data.arrays import values_of
from gdldsl.data.compositions import compositions
from gdldsl.data.coverage import unseen
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, input_fields, sources
from gdldsl.data.formats.atoms.frames import frame_of
from gdldsl.data.formats.atoms.xyz import dataset_of
from gdldsl.data.formats.atoms.xyz_fields import folded
from gdldsl.data.vocabularies import decoded, with_lexicons
from gdldsl.diagnostics import Code, GdlError, Refusal
from gdldsl.export.lammps.driver.description import Description, Member
from gdldsl.training.runs.atom_energies import AtomEnergies
from gdldsl.training.runs.potential import Potential, find_potential
from gdldsl.training.runs.run import StoredRun
from gdldsl.training.scaling.offsets import offsets_name

SYMBOLS = chemical_symbols[1:]


def describe(run: StoredRun) -> Description:
    """Raises Refusal for a model that LAMMPS cannot feed, or that gives it no forces."""
    potential = _potential(run.blueprint)
    blueprint = run.blueprint.model_copy(update={"data": potential.sources})
    fields = [replace(f, is_precise=True) for f in run.record.worded(input_fields(blueprint))]
    cells, of_element = _roles(blueprint, fields, potential.positions)
    dimers = _known_dimers(run, blueprint, fields)
    (energy, _), pools = potential.properties["energy"], None
    with suppress(Refusal):
        pools = AtomEnergies(blueprint, energy).pools
    properties = dict(potential.properties)
    if len(cells) != 1:  # a `stress` strains one of them
        properties.pop("stress", None)
    members = []
    for index in range(len(run.models)):
        covered = run.coverages[index].outputs.get(energy) if run.coverages else None
        inputs = {n: [_value(run, index, d, n) for d in dimers.values()] for n in of_element}
        spanning = None if covered is None else list(map(list, covered.spanning))
        members.append(Member(inputs=inputs, spanning=spanning))
    return Description(
        model=blueprint.name,
        positions=potential.positions,
        cells=cells,
        outputs=[output.name for output in blueprint.outputs],
        properties=properties,
        pools=pools,
        offsets=offsets_name(energy),
        elements=list(dimers),
        tells_elements_apart=bool(of_element),
        kinds=[(compositions(dimer)[energy][0] // 2).tolist() for dimer in dimers.values()],
        masses=dict(zip(SYMBOLS, atomic_masses[1:].tolist(), strict=True)),
        members=members,
    )


def _potential(blueprint: Blueprint) -> Potential:
    remedy = "train a spec with an energy of atoms, and `-gradient(energy, positions)`"
    try:
        potential = find_potential(blueprint)
    except Refusal as refusal:
        message = f"LAMMPS needs a potential, and this run is none: {refusal.message}"
        raise Refusal(Code.EXPORT, message, remedy) from None
    if "forces" not in potential.properties:
        energy, _ = potential.properties["energy"]
        message = f"LAMMPS needs forces, and no output is the gradient of `{energy}`"
        raise Refusal(Code.EXPORT, message, remedy, energy)
    for stage in blueprint.stages:
        if isinstance(stage.operation, Prior):
            units = stage.operation.energy_unit, stage.operation.length_unit
            if units != ("eV", "angstrom"):
                message = f"the run is in {' and '.join(units)}, and LAMMPS gets eV and angstroms"
                raise Refusal(Code.EXPORT, message, "train on data in those units", stage.name)
    return potential


def _roles(
    blueprint: Blueprint, fields: list[Field], positions: str
) -> tuple[list[str], list[str]]:
    """The inputs that take the cell, and those that follow from an atom's element."""
    cells, of_element = [], []
    for field in (field for field in fields if field.name != positions):
        read = {folded(str(source)) for source in sources(blueprint, field.name)}
        if field.rows and read <= {"species", "numbers"}:
            of_element.append(field.name)
        elif not field.rows and read == {"cell"} and field.shape == (3, 3):
            cells.append(field.name)
        else:
            raise Refusal(
                Code.EXPORT,
                f"LAMMPS gives elements, positions and a cell, and so not the input `{field.name}`",
                "train a spec without it, or run this one in ASE, with `gdldsl.calculator`",
                field.name,
            )
    return cells, of_element


def _known_dimers(run: StoredRun, blueprint: Blueprint, fields: list[Field]) -> dict[str, Dataset]:
    """Two atoms of each element that the calculator takes, as it reads them."""
    priors = [each for each in blueprint.operations.values() if isinstance(each, Prior)]
    symbols = SYMBOLS
    if priors:  # a spec without species may name its one element there
        numbers = priors[0].atomic_numbers(blueprint.context())
        symbols = [chemical_symbols[number] for number in sorted(set(numbers))]
    dimers = {}
    for symbol in symbols:
        own, frames = with_lexicons(fields), [frame_of(Atoms([symbol] * 2), symbol)]
        with suppress(GdlError):  # it is no class of a category
            dimer = decoded(dataset_of(frames, symbol, blueprint, own), own, run.record.classes)
            if not unseen(blueprint, run.coverages, compositions(dimer)):
                dimers[symbol] = dimer
    if not dimers:
        message = "LAMMPS gives chemical elements, and the run was trained on none"
        remedy = 'train a spec with symbols, as in `input species: category(["H", "O"])`'
        raise Refusal(Code.EXPORT, message, remedy)
    return dimers


def _value(run: StoredRun, member: int, dimer: Dataset, name: str) -> Any:
    """That of the input `name` at one atom. Each fold has its own vocabularies."""
    if name in dimer.coded:
        rows = dimer.coded[name].positions(run.coverages[member].vocabularies[name])
        return values_of(rows)[0].tolist()
    return dimer.dense(name)[0].tolist()
