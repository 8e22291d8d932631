"""What frames of atoms add to a run: errors by type, a parity plot, new species, and XYZ out."""

import runpy
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms

import gdldsl
from gdldsl.diagnostics import GdlError
from gdldsl.training.runs import session
from gdldsl.training.runs.scores import score_lines
from tests.training.test_calculator import SPEC as CRYSTAL
from tests.training.test_calculator import stored

SPEC = """model M {
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  input species: category(["H", "O"]) on atoms
  input positions: point(world) on atoms
  stage h = local(species, within=radius(positions, 3.0), depth=1, width=4, degree=0)
  output energy: scalar = pool(local(h, depth=1, width=4), over=atoms)
  output forces: vector(world) on atoms = -gradient(energy, positions)
  train { ensemble = 2  epochs = 1  batch_size = 32  learning_rate = 1e-12 }
}"""
TYPES = ["$\\bad$ gas", "_dimer", None]


def frames(seed, count, symbols="HO"):
    random, made = np.random.default_rng(seed), []
    for index in range(count):
        size = 2 + index % 4
        atoms = Atoms(random.choice(list(symbols), size), random.normal(size=(size, 3)))
        atoms.info["energy"] = random.normal() - 100.0 * atoms.numbers.sum()
        if index % 5:
            atoms.arrays["forces"] = random.normal(size=(size, 3))
        if kind := TYPES[index % 3]:
            atoms.info["config_type"] = kind
        made.append(atoms)
    return made


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The run, its nine test frames that repeat nothing, and what it would plot."""
    data, test, plotted = frames(0, 12), frames(1, 9), []
    with pytest.MonkeyPatch.context() as patches:
        parity = sys.modules["gdldsl.training.runs.parity"]
        patches.setattr(parity, "draw_parity", lambda _, folds: plotted.extend(folds))
        run = gdldsl.train(SPEC, data, tmp_path_factory.mktemp("run"), test=test + data[:1])
    return run, test, plotted


def test_errors_by_type_are_those_of_the_mean_on_frames_that_repeat_nothing(first):
    run, test, _ = first
    found = run.metrics["by_config_type"]["test"]
    assert {name: own["frames"] for name, own in found.items()} == dict.fromkeys(
        [*TYPES[:2], "Default"], 3
    )
    predicted = run.predict(test)
    errors = predicted["energy"].numpy() - [atoms.info["energy"] for atoms in test]
    each = errors / list(map(len, test))
    assert run.metrics["test_without_repeats"]["energy"]["mae_per_atom"] == pytest.approx(
        np.abs(each).mean()
    )
    scores = found["_dimer"]["scores"]
    assert scores["energy"]["mae"] == pytest.approx(np.abs(errors[1::3]).mean())
    assert scores["energy"]["rmse_per_atom"] == pytest.approx(np.square(each[1::3]).mean() ** 0.5)
    forces = np.split(predicted["forces"].numpy(), np.cumsum(list(map(len, test))))
    misses = np.vstack([forces[index] - test[index].arrays["forces"] for index in (1, 4, 7)])
    assert scores["forces"]["mae"] == pytest.approx(np.abs(misses).mean(), rel=1e-5)
    lines = score_lines(run.metrics)
    assert "without those repeats" in lines[1]
    assert (
        f"  config_type '_dimer', 3 frames: energy mae {scores['energy']['mae']:.4g}"
        in "\n".join(lines[2:5])
    )


def test_the_parity_plot_shows_energies_per_atom_without_the_species_own(first, tmp_path):
    run, test, (fold,) = first
    targets, results = fold["energy"]["points"].numpy()
    assert len(targets) == len(test) and np.abs(targets).max() < 2
    wanted = run.metrics["test_without_repeats"]["energy"]["mae_per_atom"]
    assert np.abs(results - targets).mean() == pytest.approx(wanted)
    module = runpy.run_path(Path(session.__file__).with_name("parity.py"))
    module["draw_parity"](tmp_path, [{"energy": fold["energy"]}])
    assert (tmp_path / "parity.png").read_bytes().startswith(b"\x89PNG")


def test_each_member_is_tuned_from_its_own_and_keeps_the_old_species(first, tmp_path, capsys):
    old, test, _ = first
    spec = SPEC.replace('["H", "O"]', '["O", "N", "H"]')
    new = gdldsl.train(spec, frames(2, 15, "HNO"), tmp_path / "run", init=old)
    assert "from each of this run's 2 models" in capsys.readouterr().err
    before, after = (run.predict(test) for run in (old, new))
    assert before["forces.spread"].max() > 0.01
    for name in ("forces", "forces.spread"):
        np.testing.assert_allclose(after[name], before[name], atol=1e-5)
    energy = gdldsl.calculator(new).get_potential_energy(Atoms("N2", [[0, 0, 0], [0, 0, 1]]))
    assert energy == pytest.approx(-1400, abs=20)


SLAB = """2
lattice="3 0 0 0 3 0 0 0 20" properties=species:S:1:Pos:R:3:fixed:L:1:forces:R:3 energy=-1.50 \
pbc="T T F" predicted_energy=7 id=007
C 0 0 0.123456789012 true 1 2 3
O 1 1 1 F 4 5 6
"""
PLAIN = "1\nBob's atom\nO 0 0 0 spare words\n"


def test_xyz_out_keeps_the_frames_and_adds_the_predictions(gdlc, tmp_path):
    (tmp_path / "run").mkdir()
    spec = CRYSTAL.removesuffix("}") + "train { ensemble = 2 } }"
    calculator = gdldsl.calculator(stored(tmp_path / "run", spec, models=2))
    Path("in.xyz").write_text(SLAB + "\n" + PLAIN)
    for _ in range(2):  # it may replace its own output
        assert "`predicted2_energy`" in gdlc("predict run --data in.xyz -o out.xyz")
    lines = Path("out.xyz").read_text().splitlines()
    assert lines[1].endswith('energy=-1.50 pbc="T T F" predicted_energy=7 id=007')
    assert lines[2].startswith("C 0 0 0.123456789012 true 1 2 3 ")
    assert lines[5].endswith("Bob's atom") and lines[6].endswith(" spare words")
    slab, lone = ase.io.read("out.xyz", ":")
    assert slab.get_potential_energy() == -1.5 and slab.get_forces()[1].tolist() == [4, 5, 6]
    assert lone.info["predicted2_energy"] == pytest.approx(calculator.get_potential_energy(lone))
    slab.cell = [3, 3, 20]
    slab.calc = calculator
    for found, wanted in [
        (slab.arrays["predicted2_forces"], slab.get_forces()),
        (slab.arrays["predicted2_forces.spread"], calculator.results["forces_spread"]),
        (slab.info["predicted2_stress"], slab.get_stress(voigt=False).ravel()),
    ]:
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())

    Path("mine.xyz").write_text(PLAIN)
    for line, message in [
        ("--data in.xyz -o in.xyz --overwrite", "would replace this input"),
        ("--data in.xyz -o mine.xyz", "already exists"),
        ("--data in.npz -o new.xyz", "only for XYZ data"),
    ]:
        with pytest.raises(GdlError, match=message):
            gdlc(f"predict run {line}")
