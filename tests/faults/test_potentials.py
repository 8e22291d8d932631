import re

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

import gdldsl
from gdldsl.blueprint.model import Blueprint
from gdldsl.codegen import emit
from gdldsl.loading import model_class
from gdldsl.lowering import lower
from gdldsl.passes import optimized
from tests.faults.support import refusal, train
from tests.support import ROOT

SPEC = """model M {
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  symmetry mirror(world)
  input species: category(["H", "C", "O", "N"]) on atoms
  input positions: point(world) on atoms
  input charge: scalar
  stage near =
    local(species, refine(charge), within=radius(positions, 3.0), depth=1, width=2, degree=0)
  output energy: scalar = pool(linear(near), over=atoms)
  output forces: vector(world) on atoms = -gradient(energy, positions)
  train { batch_size = 64  optimizer = "adam" }
}"""
FORGOTTEN = SPEC.replace("-gradient", "gradient")
CRYSTAL = (
    SPEC.replace('"N"', '"Cu"')
    .replace("3.0)", "3.0, cell=cell)")
    .replace(
        "train {",
        "input cell: vector(world)[3]\n"
        "output stress: tensor(world, 2) = stress(energy, positions, cell) train {",
    )
)
OWN_ENERGY = {"H": -13.6, "C": -1029.0, "O": -2042.0, "N": -1484.0, "Cu": 0.0}
STORED = ROOT / "tests" / "fixtures" / "two-categories"


def charged(atoms):
    atoms.info["charge"] = 0.0
    return atoms


def rattled(template, count, **signs):
    """Independent frames, labelled by ASE's effective medium theory."""
    random, frames = np.random.default_rng(0), []
    for _ in range(count):
        atoms = charged(template.copy())
        atoms.positions += random.normal(0, 0.05, atoms.positions.shape)
        atoms.set_cell(atoms.cell @ (np.eye(3) + random.normal(0, 0.01, (3, 3))), atoms.pbc.any())
        atoms.calc = EMT()
        own = sum(OWN_ENERGY[symbol] for symbol in atoms.symbols)
        results = {"energy": atoms.get_potential_energy() + own, "forces": atoms.get_forces()}
        if atoms.pbc.any():
            results["stress"] = atoms.get_stress()
        results = {name: signs.get(name, 1) * value for name, value in results.items()}
        atoms.calc = SinglePointCalculator(atoms, **results)
        frames.append(atoms)
    return frames


def saved(frames, path="data.xyz"):
    ase.io.write(path, frames)
    return path


def methanol(count=30, **signs):
    return rattled(molecule("CH3OH"), count, **signs)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("methanol")
    return train(SPEC, saved(methanol(), folder / "data.xyz"), folder / "run", folds=2)


def test_an_energy_of_another_composition_is_refused_and_its_forces_are_given(run):
    calculator, water = gdldsl.calculator(run.folder), charged(molecule("H2O"))
    assert "isolated atoms" in refusal(calculator.get_potential_energy, water)
    assert np.abs(calculator.get_forces(water)).max() > 0
    assert "2 `H`, 1 `O`" in refusal(calculator.get_potential_energy, water)
    one, other = (charged(molecule("CH3OH")) for _ in range(2))
    other.translate([9, 0, 0])
    single = calculator.get_potential_energy(one)
    assert calculator.get_potential_energy(one + other) == pytest.approx(2 * single, abs=1e-9)
    changed = one + other
    changed.symbols[0] = "N"
    assert "never saw `N`" in refusal(calculator.get_forces, changed)


def test_an_energy_that_is_no_sum_is_refused_for_two_molecules():
    train(SPEC.replace("refine(charge)", "charge"), saved(methanol()))
    calculator, (one,) = gdldsl.calculator("run"), methanol(1)
    other = one.copy()
    other.translate([9, 0, 0])
    assert calculator.get_potential_energy(one) == pytest.approx(one.get_potential_energy(), abs=3)
    assert "`energy` gets offsets as a `pool`" in refusal(
        calculator.get_potential_energy, one + other
    )


def test_a_species_that_training_never_saw_is_refused(run):
    calculator = gdldsl.calculator(run.folder)
    assert "never saw `N`" in refusal(calculator.get_forces, charged(molecule("NH3")))


def test_isolated_atoms_determine_the_offsets_but_teach_no_bonds():
    isolated = [rattled(Atoms(symbol), 1)[0] for symbol in "HCON"]
    test = saved(methanol(34)[30:], "test.xyz")
    train(SPEC, saved(methanol() + isolated * 2), test=test)
    calculator, (water,) = gdldsl.calculator("run"), rattled(molecule("H2O"), 1)
    expected = water.get_potential_energy()
    assert calculator.get_potential_energy(water) == pytest.approx(expected, abs=10)
    assert "`N` in `species` beside other" in refusal(
        calculator.get_forces, charged(molecule("NH3"))
    )


def test_the_calculator_caches_only_while_the_inputs_stay(run):
    atoms = methanol(1)[0]
    atoms.calc, atoms.info["charge"] = gdldsl.calculator(run.folder), np.zeros(1)
    neutral = atoms.get_potential_energy()
    assert not atoms.calc.calculation_required(atoms, ["energy", "forces"])
    atoms.info["Charge"] = atoms.info.pop("charge")
    assert atoms.get_potential_energy() == neutral
    del atoms.info["Charge"]
    assert "`charge`" in refusal(atoms.get_potential_energy)
    atoms.info["charge"] = np.zeros(1)
    assert atoms.get_potential_energy() == neutral
    atoms.info["charge"] += 1
    assert atoms.get_potential_energy() != neutral


def test_the_calculator_gives_the_mean_of_the_folds(run):
    atoms = methanol(1)[0]
    inputs = {
        "species": torch.tensor(["HCO".index(symbol) for symbol in atoms.symbols]),
        "positions": torch.tensor(atoms.positions).float(),
        "charge": torch.zeros(1),
        "atoms_batch": torch.zeros(len(atoms), dtype=torch.int64),
    }
    found = gdldsl.calculator(run.folder).get_forces(atoms)
    one, other = (model(**inputs).forces.detach().numpy() for model in run.models)
    assert np.abs(one - other).max() > 0.01
    np.testing.assert_allclose(found, (one + other) / 2, atol=1e-4)


def test_the_order_of_the_categories_does_not_matter():
    random = np.random.default_rng(0)
    frames = [a for name in ("CH3OH", "H2O", "CH4") for a in rattled(molecule(name), 12)]
    for atoms in frames:
        atoms.set_tags(random.permutation(np.arange(len(atoms)) < random.integers(1, 3)))
    spec, tags = (
        SPEC.replace("local(species", "local(species, tags"),
        "input tags: category(2) on atoms ",
    )
    first, last = (
        train(spec.replace(place, tags + place), saved(frames), overwrite=True).metrics["test"]
        for place in ("input species", "input charge")
    )
    assert first["energy"]["mae"] < 2
    assert first == last


def test_released_weights_for_two_categories_need_their_offsets_named():
    arrays, spec = dict(np.load(STORED / "released.npz")), (STORED / "spec.gdl").read_text()
    weights, inputs = (
        {k.removeprefix(group): torch.from_numpy(v) for k, v in arrays.items() if group in k}
        for group in ("weights/", "inputs/")
    )
    with pytest.raises(RuntimeError, match="size mismatch for _offsets_energy"):
        gdldsl.load(spec)().load_state_dict(weights)
    blueprint = Blueprint.from_json(arrays["blueprint"].item())
    migrated = model_class(emit(optimized(lower(blueprint))), blueprint.name)
    for build in (gdldsl.load(spec.replace("over=atoms", "over=atoms, offsets=tags")), migrated):
        model = build().eval()
        model.load_state_dict(weights)
        np.testing.assert_allclose(model(**inputs).detach(), arrays["energy"], rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("offsets=positions", "`positions` is no input that"),
        ('by="max", offsets=species', "only a"),
    ],
)
def test_offsets_that_could_have_no_effect_are_refused(options, cause):
    assert cause in refusal(gdldsl.load, SPEC.replace("over=atoms", f"over=atoms, {options}"))


@pytest.mark.parametrize(("spec", "sign"), [(FORGOTTEN, 1), (SPEC, -1)], ids=["spec", "data"])
def test_training_stops_where_forces_and_energies_disagree_in_sign(spec, sign):
    message = refusal(train, spec, saved(methanol(forces=sign)))
    assert "`forces` and `energy` disagree in sign" in message
    assert f"write `{'-' if sign > 0 else ''}gradient(energy, positions)`" in message
    assert "forces" in train(spec, saved(methanol(forces=-sign))).metrics["test"]


def test_training_stops_where_a_stress_has_the_sign_of_a_pressure():
    copper = bulk("Cu", cubic=True)
    message = refusal(train, CRYSTAL, saved(rattled(copper, 30, stress=-1)))
    assert re.search("`stress` and `forces` disagree in sign", message)
    assert "stress" in train(CRYSTAL, saved(rattled(copper, 30))).metrics["test"]


def test_frames_of_weight_zero_change_nothing():
    def metrics(factor):
        frames = methanol(20) + methanol(24, energy=factor, forces=factor)[20:]
        for atoms in frames[20:]:
            atoms.info["config_weight"] = 0
        return train(SPEC, saved(frames), overwrite=True).metrics["test"]

    assert metrics(1) == metrics(1000)


def test_perfect_crystals_whose_forces_cancel_train():
    frames = []
    for side in np.linspace(3.4, 3.8, 20):
        atoms = charged(bulk("Cu", a=side))
        atoms.calc = EMT()
        atoms.get_stress()
        frames.append(atoms)
    assert train(CRYSTAL, saved(frames)).metrics["test"]["energy"]["mae"] < 1
