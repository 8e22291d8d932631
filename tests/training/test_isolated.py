from pathlib import Path

import numpy as np
import pytest
import torch
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import gdldsl
from gdldsl.compiler import compile_text
from gdldsl.data.dataset import Subset
from gdldsl.data.reading import read_dataset
from gdldsl.training.feed import Feed
from gdldsl.training.objectives import Distance
from gdldsl.training.scaling.calibration import calibrate
from gdldsl.training.scaling.isolated import isolated_atoms
from gdldsl.training.schedule import Schedule
from tests.faults.support import train
from tests.faults.test_potentials import saved

SPEC = """model M {
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  input species: category(["H", "O"]) on atoms
  input positions: point(world) on atoms
  input cell: vector(world)[3]
  locality near = radius(positions, 3.0, cell=cell)
  stage h = local(species, within=near, depth=1, width=4, degree=0)
  output energy: scalar = pool(linear(h) + repulsion(species, within=near), over=atoms)
  output forces: vector(world) on atoms = -gradient(energy, positions)
  train { batch_size = 8  optimizer = "adam" }
}"""
ALONE = {"H": -13.6, "O": -2042.3}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame(symbols, places, energy, pull=0.0, side=0.0):
    atoms = Atoms(symbols, np.outer(places, [1, 0, 0]), cell=[side] * 3, pbc=bool(side))
    forces = np.outer([pull, -pull][: len(atoms)], [1, 0, 0])
    atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=forces)
    return atoms


def dimers(depth=4.0):
    """Of hydroxyl, on a spring."""
    level, lengths = sum(ALONE.values()) - depth, np.linspace(1.0, 1.4, 16)
    return [frame("HO", [0, r], level + (r - 1.2) ** 2, 2 * (r - 1.2)) for r in lengths]


def alone(shift=0.0):
    return [frame(symbol, [0], energy + shift) for symbol, energy in ALONE.items()]


def calibrated(frames, text=SPEC):
    compiled = compile_text(text)
    data = read_dataset(Path(saved(frames)), compiled.blueprint)
    feed = Feed(Subset(data, data.labelled), torch.device("cpu"), torch.float64)
    torch.manual_seed(0)
    model, isolated = compiled.model_class()().double(), isolated_atoms(feed)
    calibrate(model, feed, np.random.default_rng(0), isolated)
    return model, feed, isolated


def errors(model, feed):
    batch = feed.batch(feed.samples)
    return (batch.results(model)["energy"] - batch.targets["energy"]).detach().abs()


def test_they_are_exact_in_each_model_at_the_end_of_the_dimers_curve_and_after_fine_tuning():
    first = train(SPEC.replace("train {", "train { ensemble = 2"), dimers() + alone(), epochs=2)
    tuned = train(SPEC, dimers() + alone(0.5), "tuned", init=first.folder)
    apart = frame("HO", [0, 3.0], 0)
    for run, shift in (first, 0.0), (tuned, 0.5):
        expected = [energy + shift for energy in ALONE.values()]
        for model in run.models:
            points, cells = torch.zeros(2, 3).double(), torch.zeros(2, 3, 3).double()
            found = model.double()(torch.arange(2), points, cells, atoms_batch=torch.arange(2))
            assert found.energy.tolist() == pytest.approx(expected, abs=1e-5)
        found = gdldsl.calculator(run.folder).get_potential_energy(apart)
        assert found == pytest.approx(sum(expected), abs=1e-5)


def test_a_step_has_the_results_and_the_gradient_of_the_model_that_keeps_them_exact():
    model, feed, isolated = calibrated(dimers() + alone())
    atoms, batch, weights = isolated["energy"], feed.batch(np.arange(3)), [*model.parameters()]
    steps = [torch.randn_like(weight) for weight in weights]

    def pinned(size):
        for weight, step in zip(weights, steps, strict=True):
            weight.detach().add_(size * step)
        beside = atoms.beside(batch).results(model)
        atoms.pin(model)
        torch.testing.assert_close(beside, batch.results(model), rtol=0, atol=1e-9)
        return beside["energy"].sum()

    before, after = pinned(-1e-5).item(), pinned(2e-5).item()
    slopes = torch.autograd.grad(pinned(-1e-5), weights, materialize_grads=True)
    slope = sum((a * b).sum().item() for a, b in zip(slopes, steps, strict=True))
    assert slope == pytest.approx((after - before) / 2e-5, rel=1e-4)


@pytest.mark.parametrize(("side", "is_isolated"), [(20.0, True), (2.5, False)])
def test_an_atom_beside_its_own_images_is_not_isolated(side, is_isolated):
    model, feed, isolated = calibrated([*dimers(), frame("H", [0], -15.0, side=side)])
    assert bool(isolated) == is_isolated
    found = errors(model, feed)
    assert found[-1] < 1e-5 or not is_isolated
    assert found[:-1].mean() < 0.5  # oxygen's offset is still free


def test_many_different_targets_are_no_reference():
    assert calibrated(dimers() + alone() * 9)[2]
    assert not calibrated(dimers() + [atom for n in range(9) for atom in alone(n / 9)])[2]


def test_the_scale_fits_what_the_repulsion_leaves_and_reaches_the_bonds():
    def scale(frames):
        return calibrated(frames)[0].energy_linear.rescale.scale.item()

    head = SPEC[: SPEC.index("  stage h")] + "output energy: scalar = "
    pool = "pool(repulsion(species, within=near), over=atoms)"
    slope = "output forces: vector(world) on atoms = -gradient(energy, positions) }"
    core = gdldsl.load(f"{head}{pool} {slope}")().double()
    close = frame("HO", [0, 0.2], 0)
    energy, forces = core(
        torch.arange(2), torch.tensor(close.positions), torch.zeros(1, 3, 3).double()
    )
    assert forces.abs().max() > 1000
    close = frame("HO", [0, 0.2], sum(ALONE.values()) + energy.item(), forces[0, 0].item())
    assert scale([*dimers(), close]) == pytest.approx(scale(dimers()), rel=0.05)
    assert scale(dimers(depth=400) + alone()) > 20 > 100 * scale(dimers(depth=400))


@pytest.mark.parametrize(("jitter", "early"), [(0, 0.05), (3, 1)])
def test_the_energy_counts_less_at_first_only_where_it_varies_little(jitter, early):
    frames = dimers()
    for number, atoms in enumerate(frames):
        atoms.calc.results["energy"] += jitter * (-1) ** number
    _, feed, isolated = calibrated(frames + alone())
    objective = Distance(feed.dataset.outputs[0], torch.ones(1, 1))
    factors = [isolated["energy"].loss_factor(objective, x) for x in (0, 0.7, 0.85, 1)]
    assert factors == pytest.approx([early, early, early**0.5, 1])


@pytest.mark.parametrize(("copies", "batch_size"), [(1, 4), (25, 8), (150, 32)])
def test_a_step_takes_more_dimers_as_far_as_an_epoch_stays_long(copies, batch_size):
    blueprint = compile_text(SPEC.replace("batch_size = 8", "")).blueprint
    data = read_dataset(Path(saved(copies * dimers())), blueprint)
    feed = Feed(Subset(data, data.labelled), torch.device("cpu"), torch.float64)
    assert Schedule.of(feed).batch_size == batch_size
