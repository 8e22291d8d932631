"""The calculator's properties and options, on weights that are drawn and not trained."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from ase import Atoms
from ase.calculators.calculator import PropertyNotImplementedError
from ase.vibrations import Vibrations

import gdldsl
from gdldsl.compiler import compile_text
from gdldsl.diagnostics import GdlError
from gdldsl.kernels.geometry import batched
from gdldsl.training.runs import run

SPEC = """model M {
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  symmetry mirror(world)
  input species: category(["C", "O"]) on atoms
  input positions: point(world) on atoms
  input cell: vector(world)[3]
  stage h = local(species, within=radius(positions, 2.5, cell=cell), depth=1, width=4, degree=1)
  output energy: scalar = pool(local(h, depth=1, width=4), over=atoms)
  output forces: vector(world) on atoms = -gradient(energy, positions)
  output stress: tensor(world, 2, symmetric=true) = stress(energy, positions, cell)
}"""
SUM = "pool(local(h, depth=1, width=4), over=atoms)"
OFFSETS = [-1027.123456, -2041.654321]


def stored(folder, spec=SPEC, models=1):
    """Writes a run of so many `models`."""
    compiled, names = compile_text(spec), run.fold_files(models)
    files = {run.BLUEPRINT: compiled.blueprint.to_json().encode(), run.METRICS: b"{}"}
    files[run.READING] = run.FORMAT_1_READING.model_dump_json().encode()
    for seed, name in enumerate(names):
        torch.manual_seed(seed)
        model = compiled.model_class()()
        for weight in model.parameters():
            torch.nn.init.normal_(weight, std=0.5)
        if hasattr(model, "_offsets_energy"):
            model._offsets_energy.bits.view(torch.float64).numpy()[:, 0] = OFFSETS
        files[name] = safetensors.torch.save(model.state_dict())
    checksums = {name: run.digest(name, content) for name, content in files.items()}
    manifest = {"format": run.FORMAT, "version": 2, "weights": names, "checksums": checksums}
    (folder / run.FOLDS).mkdir()
    for name, content in (files | {run.MANIFEST: json.dumps(manifest).encode()}).items():
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("one"))


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("three"), models=3)


def crystal(pbc=True):
    positions = [[0, 0.1, 0], [1.3, 1.2, 0.2], [1.4, 0, 1.5]]
    return Atoms("CO2", positions, cell=[[2.4, 0, 0], [0.5, 2.9, 0], [0, 0.3, 3.1]], pbc=pbc)


@pytest.mark.parametrize(
    "energy", [SUM, f"2 * {SUM} - 0.5 * pool(exp(local(h, depth=1, width=4)), over=atoms)"]
)
def test_the_atoms_energies_add_up_and_belong_to_their_atoms(tmp_path, energy):
    calculator = gdldsl.calculator(stored(tmp_path, SPEC.replace(SUM, energy), models=2))
    atoms, lone = crystal(False), Atoms("C", [[9, 9, 9]])
    energies = calculator.get_potential_energies(atoms + lone)
    assert energies.sum() == pytest.approx(calculator.get_potential_energy(atoms + lone), abs=1e-9)
    assert energies[3] == pytest.approx(calculator.get_potential_energy(lone), abs=1e-9)
    turned = calculator.get_potential_energies(atoms[[2, 0, 1]])
    np.testing.assert_allclose(turned, energies[[2, 0, 1]], rtol=0, atol=1e-9)
    assert abs(energies[1] - energies[2]) > 1e-3


@pytest.mark.parametrize(
    ("energy", "reason"),
    [
        (f"{SUM} + 3", "the constant 3 belongs to no atom"),
        (SUM.replace("atoms", 'atoms, by="max"'), 'pools by "max"'),
        ("local(pool(h, over=atoms), depth=1, width=4)", "weights of the whole sample"),
        (f"exp({SUM})", "`exp` of the whole sample"),
    ],
)
def test_an_energy_that_is_no_sum_gives_the_atoms_none(tmp_path, energy, reason):
    calculator = gdldsl.calculator(stored(tmp_path, SPEC.replace(SUM, energy)))
    assert "energies" not in calculator.implemented_properties
    with pytest.raises(PropertyNotImplementedError, match=reason):
        calculator.get_potential_energies(crystal())


@pytest.mark.parametrize("pbc", [True, False])
def test_the_hessian_is_that_of_finite_differences(one, tmp_path, pbc):
    atoms = crystal(pbc)
    atoms.calc = gdldsl.calculator(one, skin=0.3)
    vibrations = Vibrations(atoms, name=tmp_path / "moves", delta=1e-4)
    vibrations.run()
    expected = vibrations.get_vibrations().get_hessian_2d()
    assert np.abs(expected).max() > 0.01
    with torch.no_grad():
        np.testing.assert_allclose(atoms.calc.get_hessian(atoms), expected, atol=1e-5)
    atoms.get_potential_energies()
    assert not atoms.calc.calculation_required(atoms, ["hessian"])
    atoms.positions[0, 0] += 0.1
    atoms.get_forces()
    assert "hessian" not in atoms.calc.results


def test_a_spread_is_the_standard_deviation_of_the_models(one, three):
    atoms = crystal()
    atoms.calc = gdldsl.calculator(three)
    given = torch.tensor([0, 1, 1]), torch.tensor(atoms.positions), torch.tensor(atoms.cell[None])
    results = [model.double()(*given) for model in gdldsl.open_run(three).models]
    energies, forces, _ = (
        torch.stack(each).detach().numpy() for each in zip(*results, strict=True)
    )
    np.testing.assert_allclose(atoms.get_properties(["forces"])["forces"], forces.mean(0))
    np.testing.assert_allclose(atoms.calc.get_property("forces_spread", atoms), forces.std(0))
    assert atoms.calc.results["energy_spread"] == pytest.approx(energies.std())
    with pytest.raises(PropertyNotImplementedError, match="ensemble"):
        gdldsl.calculator(one).get_property("energy_spread", atoms)


@pytest.mark.parametrize("dtype", ["float32", torch.float32, np.float32])
def test_float32_keeps_the_offsets_whole(one, dtype):
    narrow = gdldsl.calculator(one, dtype=dtype, device=torch.device("cpu"))
    error = narrow.get_potential_energies(crystal()) - gdldsl.calculator(
        one
    ).get_potential_energies(crystal())
    assert 0 < np.abs(error).max() < 1e-5


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"dtype": "float16"}, "cannot compute in `float16`"),
        ({"device": "gpu"}, "no device `gpu`"),
        ({"skin": -1}, "`skin` is -1"),
        ({"skin": float("nan")}, "`skin` is nan"),
    ],
)
def test_a_bad_option_is_refused(one, option, message):
    with pytest.raises(GdlError, match=message):
        gdldsl.calculator(one, **option)


def test_a_list_is_reused_only_while_it_holds_every_neighbour(one, monkeypatch):
    radii, search = [], batched.periodic_pairs
    monkeypatch.setattr(batched, "periodic_pairs", lambda *a: radii.append(a[4]) or search(*a))
    fresh, listed = gdldsl.calculator(one), gdldsl.calculator(one, skin=0.5)

    def searches(atoms):
        radii.clear()
        for name in ("energy", "forces", "stress"):
            found, expected = (each.get_property(name, atoms) for each in (listed, fresh))
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)
        return radii.count(3.0)

    atoms = crystal()
    assert searches(atoms) == 1
    atoms.positions[0, 0] -= 0.24
    assert searches(atoms) == 0
    atoms.wrap()
    atoms.symbols[1] = "C"
    assert atoms.positions[0, 0] > 2 and searches(atoms) == 0
    atoms.positions[0, 0] -= 0.02
    assert searches(atoms) == 1
    for factor, count in ((0.9, 0), (0.9, 1)):
        atoms.set_cell(atoms.cell @ np.diag([1, 1, factor]), scale_atoms=True)
        assert searches(atoms) == count
    atoms.pbc = True, False, True
    assert searches(atoms) == 1
    assert searches(atoms[:2]) == 1
