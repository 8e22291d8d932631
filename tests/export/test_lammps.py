"""The folder for LAMMPS, under a stand-in for it. `benchmarks/lammps.py` runs the real one."""

import io
import json
import os
import re
from types import SimpleNamespace

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from typer.testing import CliRunner

import gdldsl
from gdldsl.cli.app import app
from gdldsl.compiler import compile_text
from gdldsl.data.record import Record
from gdldsl.diagnostics import GdlError, Refusal
from gdldsl.export import export_run
from gdldsl.export.lammps.driver.description import SetUpError
from gdldsl.export.lammps.driver.elements import elements_of
from gdldsl.export.lammps.driver.fix import Fix, Owned, attach
from gdldsl.export.lammps.driver.potential import Potential
from gdldsl.export.lammps.folder import write_folder
from gdldsl.export.lammps.structure import data_file
from gdldsl.export.lammps.trials import deviation_from
from gdldsl.files import Writer
from gdldsl.training.runs.run import StoredRun
from tests.support import spec

# Two layers, and no field with ASE's name. Training never sees nitrogen.
BODY = """
  domain atoms = set()  domain world = space(3)
  symmetry translate(world)  symmetry rotate(world)  symmetry mirror(world)
  input kind: category(["O", "N", "C"]) on atoms
  input x: point(world) on atoms
  input box: vector(world)[3]
  stage near = local(kind, within=radius(x, 2.5, cell=box), depth=2, width=4, degree=0)
  output total: scalar = pool(local(near, depth=1, width=4), over=atoms)
  output pull: vector(world) on atoms = -gradient(total, x)
  output load: tensor(world, 2, symmetric=true) = stress(total, x, box)
  data { kind = "species"  x = "pos"  box = "cell"  total = "energy"  pull = "forces"
         load = "stress" }
"""
CELL = np.array([[2.3, 0, 0], [0.7, 2.6, 0], [-0.4, 0.9, 3.1]])  # smaller than the cutoff
C, N, O = 12.011, 14.007, 15.999  # noqa: E741


def crystal(seed=0, pbc=True):
    fractions = [[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]
    atoms = Atoms("OCCO", scaled_positions=fractions, cell=CELL, pbc=pbc)
    atoms.rattle(0.1, seed)
    return atoms


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home, random, frames = tmp_path_factory.mktemp("lammps"), np.random.default_rng(0), []
    for atoms in map(crystal, range(8)):
        energy, forces, stress = (random.normal(size=shape) for shape in [(), (4, 3), 6])
        atoms.calc = SinglePointCalculator(atoms, energy=energy - 6e3, forces=forces, stress=stress)
        frames.append(atoms)
    gdldsl.train(spec(BODY), frames, home / "run", epochs=1, device="cpu", settings={"ensemble": 2})
    ase.io.write(home / "slab.xyz", crystal(pbc=[1, 0, 1]))
    line = ["export", str(home / "run"), "--format", "lammps", "--data", str(home / "slab.xyz")]
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    return SimpleNamespace(
        run=home / "run",
        folder=home / "run.lammps",
        printed=result.output,
        calculator=gdldsl.calculator(home / "run"),
        description=json.loads((home / "run.lammps/potential.json").read_text()),
    )


class Lammps:
    """The part of LAMMPS's Python class that the driver calls. Type 1 is carbon, and 2 oxygen."""

    def __init__(self, atoms, fixes=(), **settings):
        self.atoms, self.fixes, self.numpy, self.given = atoms, fixes, self, {}
        usual = {"units": "metal", "dimension": 3, "triclinic": 1, "ntypes": 2, "world_size": 1}
        self.settings = usual | {"world_rank": 0} | settings
        self.extract_setting = self.extract_global = self.extract_variable = self.settings.get
        self.types = np.where(atoms.numbers == 6, 1, 2)

    def __getattr__(self, name):
        return lambda *arguments: self.given.setdefault(name, []).append(arguments[-1:])

    def last(self, name):
        return self.given[name][-1][0]

    def has_id(self, _, name):
        return name in self.settings

    def available_ids(self, _):
        return self.fixes

    def extract_atom(self, name):
        return self.types if name == "type" else [0, C, O]

    def extract_box(self):
        (a, _, _), (xy, b, _), (xz, yz, c) = self.atoms.cell
        return [-1, -2, -3], [a - 1, b - 2, c - 3], xy, yz, xz, self.atoms.pbc.tolist(), 0

    def forces(self, ids):
        forces = np.zeros((len(ids), 3))
        self.last("set_fix_external_callback")(None, 0, len(ids), ids, self.atoms.positions, forces)
        return forces


@pytest.fixture(autouse=True)
def exits(monkeypatch):
    def leave(status):
        raise SystemExit(status)

    monkeypatch.setattr(os, "_exit", leave)


def close(found, expected):
    assert np.abs(expected).max() > 1e-5
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("pbc", [True, [1, 1, 0], [0, 1, 0], False])
def test_lammps_gets_the_calculators_results(home, pbc):
    atoms = crystal(9, pbc)
    atoms.calc, lammps = home.calculator, Lammps(atoms)
    attach(lammps, home.folder)
    close(lammps.forces(np.array([7, 2, 40, 3])), atoms.get_forces())
    close(lammps.last("fix_external_set_energy_global"), atoms.get_potential_energy())
    close(lammps.last("fix_external_set_energy_peratom"), atoms.get_potential_energies())
    xx, yy, zz, yz, xz, xy = -atoms.get_volume() * atoms.get_stress()
    close(lammps.last("fix_external_set_virial_global"), [xx, yy, zz, xy, xz, yz])
    energy, forces = (atoms.calc.get_property(f"{n}_spread", atoms) for n in ("energy", "forces"))
    spreads = np.ravel(lammps.given["fix_external_set_vector"])
    close(spreads, [energy, np.linalg.norm(forces, axis=1).max()])
    assert np.isnan(lammps.last("fix_external_set_virial_peratom")).all()


def test_each_rank_gets_the_forces_of_its_own_atoms(home):
    atoms, ids = crystal(9), np.array([3, 9, 1, 4])
    lammps, shares = Lammps(atoms), [[3, 0, 1], [], [2]]
    ranks = [Owned(ids[own], lammps.types[own], atoms.positions[own]) for own in shares]
    answers = Fix(lammps, home.folder)._answers(ranks)
    assert [len(answer.forces) for answer in answers] == [3, 0, 1]
    close(np.vstack([a.forces for a in answers]), home.calculator.get_forces(atoms)[[3, 0, 1, 2]])


@pytest.mark.parametrize("pbc", [True, False])
def test_a_spec_without_a_stress_gives_the_virial_too(home, pbc):
    atoms, potential = crystal(9, pbc), Potential(home.folder)
    del potential.description["properties"]["stress"]
    found = potential(np.array([1, 0, 0, 1]), atoms.positions, CELL * pbc)
    atoms.calc = home.calculator
    close(found.virial, -atoms.get_volume() * atoms.get_stress(voigt=False))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"units": "real"}, "the units are `real`"),
        ({"dimension": 2}, "three dimensions"),
        ({"respa_levels": 2}, "r-RESPA"),
        ({"fixes": ["package_omp", "hold"]}, "the fix `hold` comes before"),
        ({"world_size": 2}, "need `mpi4py`"),
        ({"gdlc_dtype": "half"}, "float32 or float64"),
        ({"gdlc_elements": "O C"}, "makes atom type 1 O, but it has the mass of C"),
    ],
)
def test_a_wrong_set_up_ends_lammps(home, settings, cause, capsys):
    lammps = Lammps(crystal(), **settings)
    with pytest.raises(SystemExit, match="1"):
        attach(lammps, home.folder)
        lammps.forces(np.arange(4))
    assert cause in capsys.readouterr().err


def test_atoms_that_change_during_a_run_are_checked_again(home, capsys):
    lammps = Lammps(crystal())
    attach(lammps, home.folder)
    lammps.forces(np.arange(4))
    lammps.types[0] = 1
    with pytest.raises(SystemExit):
        lammps.forces(np.arange(4))
    assert "do not determine the offset of the energy for 3 C, 1 O" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("masses", "stated", "expected"),
    [
        ([C, O], "", "CO"),
        ([16, 12, N], "", "OC"),  # no atom has the third type
        ([14.003, 18], "c O", "CO"),
        ([C, N], "", "type 2 is N, but the potential knows only C, O"),
        ([1, 1], "", "the mass 1, that of no element"),
        ([C, O], "C", "there are 2 atom types, but `gdlc_elements` has 1"),
        ([C, O], "C Ox", "`Ox` in `gdlc_elements` is no chemical symbol"),
    ],
)
def test_types_are_known_by_their_masses_or_by_name(home, masses, stated, expected):
    arguments = np.array([1, 2]), masses, stated.split(), home.description
    if len(expected) == 2:
        assert [home.description["elements"][e] for e in elements_of(*arguments)] == [*expected]
    else:
        with pytest.raises(SetUpError, match=expected):
            elements_of(*arguments)


def test_a_potential_takes_no_species_and_no_cell_that_it_cannot_see(home):
    potential = Potential(home.folder)
    potential.description |= {"cells": [], "tells_elements_apart": False}
    with pytest.raises(SetUpError, match="would take them for one element"):
        elements_of(np.array([1, 2]), [C, O], [], potential.description)
    with pytest.raises(SetUpError, match="the box is periodic"):
        potential(np.array([0]), np.zeros((1, 3)), CELL)


@pytest.mark.parametrize("pbc", [True, [1, 0, 1], False])
def test_the_data_file_has_the_same_atoms_within_a_box(pbc):
    atoms = crystal(3, pbc)
    atoms.cell = CELL[::-1] * atoms.pbc[:, None]  # left-handed
    atoms.rotate(40, [1, 2, 3], rotate_cell=True)
    atoms.positions += 30
    read = ase.io.read(io.StringIO(data_file(atoms).decode()), format="lammps-data")
    fractions, read.pbc = read.get_scaled_positions(wrap=False), pbc
    assert (abs(fractions - 0.5) <= 0.5).all() and (read.numbers == atoms.numbers).all()
    close(read.get_all_distances(mic=True), atoms.get_all_distances(mic=True))
    first, last = (np.linalg.det(a.positions[1:] - a.positions[0]) for a in (atoms, read))
    assert atoms.pbc.any() or first == pytest.approx(last)  # no mirror image


def test_the_folder_stands_alone_and_says_what_it_is(home):
    assert "for C, O" in home.printed and "the mean of all 2 models" in home.printed
    assert "boundary p m p\n" in (home.folder / "in.lammps").read_text()
    sources = [path.read_text() for path in home.folder.rglob("*.py")]
    assert len(sources) > 5
    assert not any(re.search(r"^\s*(from|import) (gdldsl|ase)", text, re.M) for text in sources)


def test_the_export_notices_a_potential_that_is_off(home):
    potential = Potential(home.folder)
    potential.description["properties"]["stress"][1] *= -1
    with pytest.raises(Refusal, match="off by 2"):
        deviation_from(home.calculator, potential, crystal())


def test_nothing_is_lost_or_half_written(home, tmp_path):
    (tmp_path / "in.lammps").write_text("mine")
    with pytest.raises(GdlError, match="already exists"):
        export_run(home.run, tmp_path, format="lammps")
    with pytest.raises(GdlError, match="would replace this input"):
        export_run(home.run, home.run, format="lammps", overwrite=True)
    ase.io.write(tmp_path / "n.xyz", Atoms("CN", [[0, 0, 0], [0, 0, 1]]))
    with pytest.raises(GdlError, match=r"n.xyz:2: .* these atoms have N"):
        export_run(home.run, tmp_path, format="lammps", data=tmp_path / "n.xyz", overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["in.lammps", "n.xyz"]
    assert (tmp_path / "in.lammps").read_text() == "mine"


ZBL = 'repulsion(kind, within=radius(x, 2.5, cell=box), energy_unit="kcal/mol")'


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (BODY, "input x: scalar  output y: scalar", "LAMMPS needs a potential"),
        ("-gradient(total, x)", "local(within=radius(x, 2.5), width=4)", "LAMMPS needs forces"),
        ("stage near = local(", "input q: scalar  stage near = local(refine(q), ", "input `q`"),
        ('["O", "N", "C"]', '["wet", "dry"]', "was trained on none"),
        ("width=4), over", f"width=4) + {ZBL}, over", "is in kcal/mol and angstrom"),
        ("radius(x, 2.5, cell=box)", "[radius(x, 2.5, cell=box), radius(x, 2)]", "is wrapped"),
        ("symmetry rotate(world)", "", "is turned"),
    ],
    ids=range(7),
)
def test_a_model_that_lammps_would_get_wrong_is_refused(old, new, cause, tmp_path):
    compiled = compile_text(spec(BODY.replace(old, new).replace("depth=2", "depth=1")))
    torch.manual_seed(0)
    run = StoredRun(tmp_path, compiled.blueprint, [compiled.model_class()()], Record(), (), {})
    for weight in run.model.parameters():
        torch.nn.init.normal_(weight)
    with pytest.raises(Refusal, match=cause):
        write_folder(run, tmp_path, None, Writer())
    assert not os.listdir(tmp_path)
