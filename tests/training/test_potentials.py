import json

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.calculators.morse import MorsePotential
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.verlet import VelocityVerlet
from typer.testing import CliRunner

import gdldsl
from gdldsl.cli.app import app
from gdldsl.compiler import compile_file
from gdldsl.data.compositions import must_train
from gdldsl.data.dataset import Subset
from gdldsl.data.reading import read_dataset
from gdldsl.data.splits.folds import make_folds
from gdldsl.diagnostics import GdlError
from gdldsl.training.adam import Adam
from gdldsl.training.evaluation import evaluate
from gdldsl.training.feed import Feed
from gdldsl.training.objectives import Distance
from gdldsl.training.preflight.surrogate import Surrogate
from gdldsl.training.scaling.calibration import calibrate
from gdldsl.training.scaling.offsets import fit_offsets
from gdldsl.training.soap import Soap
from gdldsl.training.step import backpropagate

# No field has ASE's name, and the slope has the sign opposite to a force's.
SPEC = """model M {
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  symmetry mirror(world)
  input kind: category(["C", "O"]) on atoms
  input x: point(world) on atoms
  input box: vector(world)[3]
  stage near = local(kind, within=radius(x, 3.0, cell=box), depth=1, width=8, degree=1)
  output total: scalar = pool(local(near, depth=1, width=8), over=atoms)
  output pull: vector(world) on atoms = -gradient(total, x)
  output load: tensor(world, 2, symmetric=true) = stress(total, x, box)
  data { kind = "species"  x = "pos"  box = "cell"  total = "energy"  pull = "forces"
         load = "stress" }
}"""
OWN_ENERGY = {"C": -1027.123456, "O": -2041.654321}
CORNERS = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1], [0, 1, 1]])


def cluster(random, size, periodic=False):
    positions = CORNERS[:size] + random.normal(0, 0.06, (size, 3))
    atoms = Atoms(random.choice(list(OWN_ENERGY), size), positions, pbc=periodic)
    atoms.cell = 2 * np.eye(3) + random.normal(0, 0.03, (3, 3)) if periodic else np.zeros(3)
    return atoms


def labelled(atoms):
    morse = MorsePotential(epsilon=0.3, r0=1.4, rho0=3, rcut1=1.6, rcut2=2.1)
    own = sum(OWN_ENERGY[symbol] for symbol in atoms.symbols)
    results = {"energy": morse.get_potential_energy(atoms) + own, "forces": morse.get_forces(atoms)}
    if atoms.pbc.any():
        results["stress"] = morse.get_stress(atoms)
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("potential"), np.random.default_rng(0)
    frames = [cluster(random, 2 + i % 3, periodic=i % 6 == 5) for i in range(60)]
    ase.io.write(folder / "data.xyz", list(map(labelled, frames)))
    (folder / "spec.gdl").write_text(SPEC)
    command(folder, "train @spec.gdl --data @data.xyz --out @run --epochs 12 --device cpu")
    return folder


def command(folder, line):
    words = [str(folder / word[1:]) if word[0] == "@" else word for word in line.split()]
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def test_forces_are_learned_beside_large_offsets(folder):
    metrics = json.loads((folder / "run/metrics.json").read_text())["test"]
    forces = np.vstack([frame.get_forces() for frame in ase.io.read(folder / "data.xyz", ":")])
    assert metrics["pull"]["mae"] < 0.5 * np.abs(forces).mean()
    assert metrics["total"]["mae"] < 0.5


def test_trained_scalings_keep_the_symmetry(folder):
    gdldsl.assert_symmetric(gdldsl.open_run(folder / "run").model, folder / "spec.gdl")


def test_float32_predictions_lose_nothing_to_the_offsets(folder):
    command(folder, "predict @run --data @data.xyz -o @out.npz --device cpu")
    calculator = gdldsl.calculator(folder / "run")
    frames = ase.io.read(folder / "data.xyz", ":6")
    exact = [calculator.get_potential_energy(frame) for frame in frames]
    np.testing.assert_allclose(np.load(folder / "out.npz")["total"][:6], exact, rtol=0, atol=2e-5)
    calculator.model.float()
    assert calculator.get_potential_energy(frames[0]) == pytest.approx(exact[0], rel=0, abs=2e-5)


@pytest.mark.parametrize("pbc", [True, (True, True, False), False])
def test_the_calculator_agrees_with_finite_differences(folder, pbc):
    atoms = cluster(np.random.default_rng(1), 4, periodic=True)
    atoms.pbc, atoms.calc = pbc, gdldsl.calculator(folder / "run")
    forces, stress = atoms.get_forces(), atoms.get_stress()
    np.testing.assert_allclose(forces, calculate_numerical_forces(atoms, 1e-4), atol=1e-5)
    np.testing.assert_allclose(stress, calculate_numerical_stress(atoms, 1e-5), atol=1e-5)


def test_dynamics_conserve_the_energy(folder):
    atoms = cluster(np.random.default_rng(2), 4)
    atoms.calc = gdldsl.calculator(folder / "run")
    dynamics = VelocityVerlet(atoms, timestep=0.5 * units.fs)
    energies = np.array(
        [(atoms.get_kinetic_energy(), atoms.get_total_energy()) for _ in dynamics.irun(150)]
    )
    kinetic, total = np.ptp(energies, axis=0)
    assert kinetic > 1e-3
    assert total < 0.01 * kinetic


def test_the_calculator_refuses_what_it_cannot_give(folder):
    calculator = gdldsl.calculator(folder / "run")
    with pytest.raises(GdlError, match=r"(?s)`N` is not a value of `kind`.*`C`, `O`"):
        calculator.get_potential_energy(Atoms("N"))
    with pytest.raises(PropertyNotImplementedError, match="needs a cell"):
        calculator.get_stress(Atoms("C"))
    with pytest.raises(GdlError, match="lattice vectors are missing"):
        calculator.get_forces(Atoms("C", pbc=True))


def test_a_run_that_is_no_potential_gives_no_calculator(fit):
    spec = "model M { input x: scalar  output y: scalar }"
    fit(spec, {"x": np.arange(20.0), "y": np.arange(20.0)}, "--epochs 1")
    with pytest.raises(GdlError, match="one set"):
        gdldsl.calculator("run")


def test_offsets_scale_and_weights_come_from_the_data_and_the_spec(folder):
    compiled = compile_file(folder / "spec.gdl", ["total_weight=3", "load_weight=0"])
    weights = compiled.blueprint.train.weights
    assert weights == {"total": 3, "load": 0}
    (fold,), _ = make_folds(read_dataset(folder / "data.xyz", compiled.blueprint))
    torch.manual_seed(0)
    model, feed = compiled.model_class()(), Feed(fold.train, torch.device("cpu"))
    total, pull, load = calibrate(model, feed, np.random.default_rng(0))
    offsets = model._offsets_total.bits.view(torch.float64)[:, 0]
    np.testing.assert_allclose(offsets, list(OWN_ENERGY.values()), rtol=0, atol=3)
    batch = feed.batch(feed.samples)
    assert pull.unit.item() == pytest.approx(batch.targets["pull"].square().mean().sqrt().item())
    assert batch.terms["total"].tolist() == [2 + i % 3 for i in feed.samples]
    parts = [backpropagate(model, [batch], [each]).item() for each in (total, pull)]
    weighed = backpropagate(model, [batch], [total, pull, load], weights).item()
    assert weighed == pytest.approx(3 * parts[0] + parts[1])

    # The loss of an error does not depend on its direction.
    assert isinstance(pull, Distance)
    errors = pull.errors(torch.tensor([[3.0, 4, 0], [0, 0, 5]]), torch.zeros(2, 3))
    torch.testing.assert_close(errors[0], errors[1])


@pytest.mark.parametrize(
    ("setting", "message"),
    [("pul_weight=1", "did you mean `pull_weight`"), ("pull_weight=-1", "must be at least 0")],
)
def test_a_bad_weight_is_refused(folder, setting, message):
    with pytest.raises(GdlError, match=message):
        compile_file(folder / "spec.gdl", [setting])


def test_soap_beats_adam_where_the_steep_directions_are_oblique():
    def final_loss(build):
        torch.manual_seed(0)
        turn = torch.linalg.qr(torch.randn(16, 16))[0]
        mixing, wanted = torch.logspace(0, -2, 16)[:, None] * turn, torch.randn(16, 8)
        weight = torch.zeros(16, 8, requires_grad=True)
        optimizer = build([weight], weight_decay=0)
        for step in range(400):
            weight.grad = None
            (torch.randn(8, 16) @ mixing @ (weight - wanted)).square().sum().backward()
            optimizer.step(0.1 * (1 - step / 400))
        return (mixing @ (weight - wanted)).square().sum().item()

    assert final_loss(Soap) < 0.1 * final_loss(Adam)


def test_a_frame_of_weight_two_counts_as_two_frames(folder, tmp_path):
    compiled, frames = compile_file(folder / "spec.gdl"), ase.io.read(folder / "data.xyz", ":12")

    def feed(frames):
        ase.io.write(tmp_path / "data.xyz", frames)
        data = read_dataset(tmp_path / "data.xyz", compiled.blueprint)
        return Feed(Subset(data, data.labelled), torch.device("cpu"))

    repeated = feed(frames + frames[4:6])
    frames[4].info["config_weight"] = frames[5].info["config_weight"] = 2
    weighed, model = feed(frames), compiled.model_class()()
    objectives = calibrate(model, weighed, np.random.default_rng(0))

    def totals(feed):
        fit_offsets(model, feed, feed.dataset.outputs)
        counts = dict.fromkeys(["total", "pull", "load"], 1)
        loss = backpropagate(model, [feed.batch(feed.samples)], objectives, counts=counts)
        errors = evaluate(model, feed, objectives).errors
        offsets = model._offsets_total.bits.view(torch.float64).clone()
        return loss, {name: each.sum() for name, each in errors.items()}, offsets + 2000

    torch.testing.assert_close(totals(weighed), totals(repeated), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("atoms", [1, 2], ids=["atoms", "dimers"])
def test_the_samples_that_alone_determine_an_offset_are_found(folder, atoms, copies):
    data = read_dataset(folder / "data.xyz", compile_file(folder / "spec.gdl").blueprint)
    references = [[atoms, 0], [0, atoms]] * copies
    counts = {"total": np.array([[6, 1]] * (60 - len(references)) + references)}
    assert must_train(data, counts, data.labelled).tolist() == [
        c != [6, 1] for c in counts["total"].tolist()
    ]
    varied = {"total": np.random.default_rng(0).integers(1, 5, (60, 2))}
    assert not must_train(data, varied, data.labelled).any()


def test_the_surrogates_derivatives_are_those_of_its_values(folder):
    blueprint = compile_file(folder / "spec.gdl").blueprint
    atoms, random = cluster(np.random.default_rng(3), 4, periodic=True), np.random.default_rng(4)
    batch = {"kind": np.array([0, 1, 1, 0]), "atoms_batch": np.zeros(4, np.int64)}
    batch |= {"x": atoms.positions, "box": atoms.cell.array[None]}
    surrogate = Surrogate(blueprint, "x", [(batch, 1)])
    step, strain, found = (
        random.normal(size=(4, 3)),
        random.normal(size=(3, 3)),
        surrogate(batch, 1),
    )

    def values(size):
        moved = {name: batch[name] @ (np.eye(3) + size * strain) for name in ("x", "box")}
        return surrogate(batch | moved | {"x": moved["x"] + size * step}, 1).values[0]

    expected = np.tensordot(step, found.slopes, 2) + np.tensordot(strain, found.strains[0], 2)
    np.testing.assert_allclose((values(1e-6) - values(-1e-6)) / 2e-6, expected, atol=1e-4)
