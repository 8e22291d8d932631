import math
import re

import pytest
import torch
from ase import data, units

import gdldsl
from gdldsl.blueprint.elements import COVALENT_RADII
from gdldsl.blueprint.offsets import offset_kinds
from gdldsl.check.audit.auditor import examine
from gdldsl.compiler import analyse_text
from tests.check.audit.support import generated
from tests.released.test_released import RELEASED, assert_computes_the_stored_outputs, tensors
from tests.support import ROOT, SPECS, build, spec

ATOMS = """domain atoms = set()  domain world = space(3)
symmetry translate(world)  symmetry rotate(world)
input x: point(world) on atoms
"""
KIND = 'input kind: category(["H", "O", "Au"]) on atoms\n'
EACH = f"{ATOMS}{KIND} output e: scalar on atoms = "
CORE = "repulsion(kind, within=radius(x, 4))"


def zbl(first, second, r, cutoff=4.0):
    """In eV, from the universal potential as it is published: in Bohr radii, with 0.8854."""
    a, b = data.atomic_numbers[first], data.atomic_numbers[second]
    x = r / (0.8854 * units.Bohr / (a**0.23 + b**0.23))
    screening = 0.1818 * math.exp(-3.2 * x) + 0.5099 * math.exp(-0.9423 * x)
    screening += 0.2802 * math.exp(-0.4029 * x) + 0.02817 * math.exp(-0.2016 * x)
    reach = min(data.covalent_radii[a] + data.covalent_radii[b], cutoff)
    fade = max(1 - (r / reach) ** 4, 0) ** 4
    return a * b * units.Hartree * units.Bohr / r * screening * fade


def on_a_line(*places):
    return torch.tensor(places, dtype=torch.float64)[:, None] * torch.tensor([2, -1, 2.0]) / 3


def test_the_radii_are_ases():
    expected = zip(data.chemical_symbols[1:97], data.covalent_radii[1:97], strict=True)
    assert list(COVALENT_RADII.items()) == list(expected)


@pytest.mark.parametrize("r", [0.1, 0.3, 0.9, 1.6, 2.8])
def test_each_atom_has_half_of_the_published_energy_of_its_pairs(r):
    model = build(EACH + CORE)
    found = model(on_a_line(0, r, -0.5), torch.tensor([2, 1, 0]))
    pairs = zbl("Au", "O", r), zbl("Au", "H", 0.5), zbl("O", "H", r + 0.5)
    expected = [(pairs[i] + pairs[j]) / 2 for i, j in ((0, 1), (0, 2), (1, 2))]
    assert found.tolist() == pytest.approx(expected, rel=5e-4)
    assert not list(model.parameters())


@pytest.mark.parametrize(
    ("energy", "length", "volts", "angstroms"),
    [
        ("meV", "nm", 1e-3, units.nm),
        ("hartree", "bohr", units.Hartree, units.Bohr),
        ("rydberg", "bohr", units.Rydberg, units.Bohr),
        ("kcal/mol", "angstrom", units.kcal / units.mol, 1),
        ("kJ/mol", "nm", units.kJ / units.mol, units.nm),
    ],
)
def test_units_and_a_cutoff_within_the_radii(energy, length, volts, angstroms):
    options = f'within=radius(x, {2 / angstroms}), energy_unit="{energy}", length_unit="{length}"'
    model = build(f'{ATOMS} output e: scalar on atoms = repulsion("Au", {options})')
    found = model(on_a_line(0, 1.2 / angstroms)).sum().item()
    assert found * volts == pytest.approx(zbl("Au", "Au", 1.2, cutoff=2), rel=5e-4)


def test_atomic_numbers_and_periodic_images():
    fields = "input z: category([8, 6]) on atoms  input cell: vector(world)[3]"
    core = "repulsion(z, within=radius(x, 4, cell=cell))"
    model = build(f"{ATOMS}{fields} output e: scalar on atoms = {core}")
    cell = torch.diag(torch.tensor([0.7, 9, 0], dtype=torch.float64))[None]
    found = model(on_a_line(0), torch.tensor([1]), cell).item()
    assert found == pytest.approx(zbl("C", "C", 0.7) + zbl("C", "C", 1.4), rel=5e-4)


def test_it_is_smooth_where_it_ends_and_finite_where_atoms_coincide():
    model = build(EACH + CORE)

    def derivatives(r):
        r = torch.tensor(r, dtype=torch.float64, requires_grad=True)
        found = [model(r * on_a_line(0, 1), torch.tensor([1, 1])).sum()]
        for _ in range(2):
            found += torch.autograd.grad(found[-1], r, create_graph=True)
        return torch.stack(found).detach()

    assert 0 < derivatives(1.32 - 1e-5).abs().max() < 1e-5
    assert not derivatives(1.32 + 1e-5).any()
    assert derivatives(0.0).isfinite().all()


@pytest.mark.parametrize(
    "energy",
    [
        f"pool(local(h) + {CORE}, over=atoms)",
        f"pool(local(h), over=atoms) + pool({CORE}, over=atoms)",
        f"pool(h + core, over=atoms)  stage core = {CORE}",
        f"pool(each, over=atoms)  stage each = {CORE} + local(h)",
    ],
)
def test_a_sum_with_a_network_has_offsets_and_no_weights_on_the_repulsion(energy):
    body = f"{ATOMS}{KIND} stage h = local(kind, within=radius(x, 4), depth=1, width=2, degree=0)"
    body += f" output e: scalar = {energy}"
    assert list(offset_kinds(analyse_text(spec(body)))["e"].classes) == ["kind"]
    model = build(body)
    for weight in model.parameters():
        weight.detach().zero_()
    found = model(on_a_line(0, 0.3), torch.tensor([1, 1])).item()
    assert found == pytest.approx(zbl("O", "O", 0.3), rel=5e-4)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"Au"', '"Gold"', "`Gold` is no chemical element"),
        ("repulsion(kind", 'repulsion("c"', "`c` is no chemical element"),
        ('["H", "O", "Au"]', "3", "must list its elements"),
        ('"Au"]', '"Au"], missing=true', "never be absent"),
        ("repulsion(kind", "repulsion(x", "one chemical element to each of `atoms`"),
        ("radius", "nearest", "within one `radius`"),
        ("e: scalar", "e: scalar[2]", "no weights follow"),
    ],
)
def test_what_has_no_repulsion_is_refused(old, new, cause):
    with pytest.raises(gdldsl.GdlError, match=cause):
        analyse_text(spec((EACH + CORE).replace(old, new)))


@pytest.mark.parametrize("name", ["potential", "crystal"])
def test_released_weights_of_an_example_need_the_changelogs_line(name):
    text, folder = (SPECS / f"{name}.gdl").read_text(), RELEASED / "models" / name
    with pytest.raises(RuntimeError, match=r"Missing key.*core"):
        gdldsl.load(text)().load_state_dict(tensors(folder / "tensors.npz", "weights"))
    changelog = (ROOT / "CHANGELOG.md").read_text()
    (line,) = re.findall(r"`(output energy: .*?)`", changelog)
    text = re.sub(r"(?s)stage core.*?output energy.*?\n", f"{line}\n", text)
    if name == "potential":
        (line,) = re.findall(r"`(stage environment = .*?)`", changelog)
        text = re.sub(r"stage environment.*", line, text)
    assert_computes_the_stored_outputs(gdldsl.load(text), folder)


def test_the_audit_measures_the_networks_slopes_and_holds_it_to_its_reach():
    body = f"{EACH}local(kind, within=radius(x, 1), depth=1, width=2, degree=0) + core"
    body += " stage core = repulsion(kind, within=radius(x, 1))"
    assert examine(generated(body), "tunability", 0).verdict == "holds"
    assert examine(generated(body), "locality", 0).verdict == "holds"

    def leak(model):
        model.core.register_forward_hook(lambda _, given, y: y + given[-1].steps.square().sum())

    assert examine(generated(body, leak), "locality", 0).verdict == "fails"
