import numpy as np
import pytest
import torch
from ase import data, units

from gdldsl.blueprint.offsets import offset_kinds
from gdldsl.compiler import analyse_text
from tests.faults.support import train
from tests.geometry.test_repulsion import ATOMS, EACH, KIND, on_a_line
from tests.support import build, spec
from tests.training import test_isolated
from tests.training.test_isolated import ALONE, alone, calibrated, frame

SPEC = test_isolated.SPEC.replace("repulsion(", "binding(")
CORE = "binding(kind, within=radius(x, 4))"
O_H = data.covalent_radii[8] + data.covalent_radii[1]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def documented(*stretches):
    """For a depth of 1, and neighbours at these multiples of the sum of the radii."""
    coordination = sum((max(1 - (s / 2) ** 2, 0) / 0.64) ** 3 for s in stretches)
    return max(1 - coordination, 0) ** 3


def springs(level):
    lengths = np.linspace(0.9, 1.1, 16)
    level += sum(ALONE.values())
    return [frame("HO", [0, r], level + (r - 1) ** 2, 2 * (r - 1)) for r in lengths]


def depths_of(model):
    return model.energy_binding.bind.depths.flatten().tolist()


@pytest.mark.parametrize("stretch", [0.5, 1.19, 1.5, 1.9, 2.5])
def test_an_atom_pays_for_losing_its_last_neighbour(stretch):
    found = build(EACH + CORE)(on_a_line(0, stretch * O_H, -1.7 * O_H), torch.tensor([1, 0, 0]))
    expected = [documented(stretch, 1.7), documented(stretch), documented(1.7)]
    assert found.tolist() == pytest.approx([3 * each for each in expected], abs=1e-12)


def test_units_and_a_cutoff_within_its_reach():
    options = f'within=radius(x, {4 / units.Bohr}), energy_unit="hartree", length_unit="bohr"'
    model = build(f'{ATOMS} output e: scalar on atoms = binding("Au", {options})')
    found = model(on_a_line(0, 3.2 / units.Bohr, 20)) * units.Hartree
    assert found.tolist() == pytest.approx([3 * documented(1.6)] * 2 + [3], rel=1e-6)


@pytest.mark.parametrize("end", [1.2, 2])
def test_it_has_two_continuous_derivatives_at_both_ends(end):
    model, r = build(EACH + CORE), torch.tensor([-1e-7, 1e-7]).double() + end * O_H
    r.requires_grad_()
    found = torch.stack([model(s * on_a_line(0, 1), torch.arange(2)).sum() for s in r])
    for _ in range(3):
        assert (found[0] - found[1]).abs() < 1e-3
        (found,) = torch.autograd.grad(found.sum(), r, create_graph=True)


def test_priors_that_are_pooled_by_themselves_leave_the_offsets():
    body = f"{ATOMS}{KIND} stage core = {CORE} + {CORE.replace('binding', 'repulsion')}"
    body += " stage h = local(kind, within=radius(x, 4), depth=1, width=2, degree=0)"
    body += " output e: scalar = pool(local(h), over=atoms) + pool(core, over=atoms)"
    assert list(offset_kinds(analyse_text(spec(body)))["e"].classes) == ["kind"]


@pytest.mark.parametrize(("lone", "depth"), [([], 3), (alone(), 4.5), (alone()[:1], 3)])
def test_the_depth_is_the_binding_energy_of_an_atom_where_the_data_has_that(lone, depth):
    model = calibrated(springs(-9) + lone, SPEC)[0]
    assert depths_of(model) == pytest.approx([depth] * 2, abs=0.01)


def test_each_species_has_its_own():
    others = [frame("HH", [0, 0.7], 2 * ALONE["H"] - 4), frame("OO", [0, 1.3], 2 * ALONE["O"] - 14)]
    model = calibrated(springs(-9) + 8 * others + alone(), SPEC)[0]
    assert depths_of(model) == pytest.approx([2, 7], abs=0.03)


@pytest.mark.parametrize("depth", [0, 0.4, -1])
def test_weakly_bound_atoms_set_the_depth_by_their_forces(depth):
    def energy(r):
        return 2 * depth * documented(r / O_H)

    lengths = np.linspace(1.3, 1.8, 16)
    pulls = [(energy(r + 1e-6) - energy(r - 1e-6)) / 2e-6 for r in lengths]
    frames = [frame("HO", [0, r], energy(r), f) for r, f in zip(lengths, pulls, strict=True)]
    expected = [max(depth, 0)] * 2
    assert depths_of(calibrated(frames, SPEC)[0]) == pytest.approx(expected, abs=0.01)


def test_atoms_that_never_bond_get_no_well():
    frames = [frame("HO", [0, r], sum(ALONE.values()) - 0.01) for r in np.linspace(2.2, 2.9, 16)]
    assert depths_of(calibrated(frames + alone(), SPEC)[0]) == [0, 0]


def test_short_fine_tuning_reaches_another_binding_energy():
    first = train(SPEC, springs(-9) + alone())
    tuned = train(SPEC, springs(-4) + alone(), "tuned", init=first.folder)
    assert tuned.metrics["test"]["energy"]["mae"] < 0.05
