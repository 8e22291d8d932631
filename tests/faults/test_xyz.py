import re
from pathlib import Path

import numpy as np
import pytest

from gdldsl.analysis import rebind
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from tests.data.test_xyz import SPEC
from tests.faults.support import refusal, write

FRAME = """2
Lattice="2 0 0 1 3 0 0 0 20" Properties=species:S:1:pos:R:3:forces:R:3 energy=-2.5 \
virial="1 6 5 6 2 4 5 4 3" pbc="T T F"
O 0 0 1 0.1 0.2 0.3
H 1 0 0 -0.1 -0.2 -0.3
"""
TENSOR = np.array([[1, 6, 5], [6, 2, 4], [5, 4, 3]])
AREA, HEIGHT = 6, 20


def read(text, *bind, spec=SPEC, **options):
    return read_dataset(write("data.xyz", text), rebind(analyse_text(spec), bind), **options)


def assert_two_slabs(data):
    arrays = data.arrays
    assert arrays["species"].tolist() == [1, 0] * 2
    assert arrays["positions"].tolist() == [[0, 0, 1], [1, 0, 0]] * 2
    assert arrays["cell"].tolist() == [[[2, 0, 0], [1, 3, 0], [0, 0, 0]]] * 2
    assert arrays["energy"].tolist() == [-2.5] * 2
    assert arrays["forces"][::2].tolist() == [[0.1, 0.2, 0.3]] * 2
    np.testing.assert_allclose(arrays["stress"], [-TENSOR / AREA] * 2)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Lattice=", "lattice="),
        ("Lattice=", "cell="),
        ("pbc=", "PBC="),
        ("virial=", "Virial="),
        ("Properties=", "properties="),
        ("pos:R", "Pos:r"),
        ("species:S", "Species:S"),
        ("forces:R", "Forces:R"),
        ("energy=", "Energy="),
        ('"T T F"', '"[True, True, False]"'),
        ('"T T F"', '"t t f"'),
        ('"2 0 0 1 3 0 0 0 20"', "[[2, 0, 0], [1, 3, 0], [0, 0, 20]]"),
        ("Lattice=", 'note="" Lattice='),
        ("Lattice=", "note= Lattice="),
        ("Lattice=", "Bob's slab Lattice="),
        ("energy=-2.5", "energy=-2.5 of the minimum energy structure"),
    ],
)
def test_a_frame_means_the_same_however_its_keys_are_spelt(old, new):
    assert_two_slabs(read(FRAME + FRAME.replace(old, new)))


def test_open_boundaries_as_python_prints_them_make_a_molecule():
    text = FRAME.replace("T T F", "[False, False, False]") + FRAME.replace("T T F", "T T T")
    assert read(text).arrays["cell"].any((1, 2)).tolist() == [False, True]


def test_keys_that_share_a_frame_in_two_cases_stay_two_properties():
    text = FRAME.replace("energy=-2.5", "e=1 E=2") + FRAME.replace("energy=-2.5", "E=3")
    np.testing.assert_equal(read(text, "energy=e").arrays["energy"], [1, np.nan])


@pytest.mark.parametrize("comment", ["energy -2.5", "minimum energy structure"])
def test_a_bare_word_is_no_energy(comment):
    text = FRAME + FRAME.replace("energy=-2.5", comment)
    assert re.search(r"xyz:6.*`energy` stands here without `=`", refusal(read, text))
    assert read(text, targets=False).num_samples == 2


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("pos:R", "xyz:R", "has no `positions`"),
        ("Lattice=", "Lattice ", "`Lattice` stands here without `=`"),
        ('"T T F"', '"yes yes no"', "`pbc` is `yes yes no`"),
        ("energy=-2.5", "energy=-2.5 energy=1", "`energy` is given twice"),
        ("energy=", "config_weight=-1 energy=", "`config_weight` must be one number, 0 or more"),
    ],
)
def test_a_frame_that_could_mean_two_things_is_refused(old, new, cause):
    assert re.search(f"xyz:6.*{cause}", refusal(read, FRAME + FRAME.replace(old, new)))


def test_a_column_of_truth_values_may_be_in_lower_case():
    spec = SPEC.replace("input cell", "input fixed: scalar on atoms input cell")
    text = FRAME.replace("forces:R:3", "forces:R:3:fixed:L:1")
    text = text.replace(" 0.3\n", " 0.3 true\n").replace("-0.3\n", "-0.3 F\n")
    assert read(text, spec=spec).arrays["fixed"].tolist() == [1, 0]


@pytest.mark.parametrize("key", ["REF_stress", "virial_stress", "sigma"])
def test_a_slabs_stress_loses_its_vacuum_under_any_key(key):
    data = read(FRAME.replace("virial", key), f"stress={key}")
    np.testing.assert_allclose(data.arrays["stress"][0], TENSOR * HEIGHT)


def test_a_virial_is_converted_where_it_is_named_and_refused_as_a_stress():
    text = FRAME.replace("virial", "REF_virial") * 2
    assert 'virial("REF_virial")' in refusal(read, text, "stress=REF_virial")
    assert_two_slabs(read(text, 'stress=virial("REF_virial")'))
    assert_two_slabs(read(text, "stress=virial(REF_virial)"))
    assert_two_slabs(read(text, spec=SPEC[:-1] + 'data { stress = virial("REF_virial") } }'))
    assert "`energy` is no `tensor`" in refusal(read, text, "energy=virial(REF_virial)")
    assert "is no `tensor`" in refusal(analyse_text, SPEC[:-1] + 'data { forces = virial("x") } }')


@pytest.mark.parametrize("source", ["virials", "virial(virials)"])
def test_a_virial_in_arrays_is_not_trained_as_a_stress(source, tmp_path):
    arrays = dict(read(FRAME).arrays, atoms_batch=[0, 0])
    np.savez("data.npz", virials=arrays.pop("stress"), **arrays)
    blueprint = rebind(analyse_text(SPEC), [f"stress={source}"])
    assert "volume" in refusal(read_dataset, tmp_path / "data.npz", blueprint)


def test_weights_multiply_and_zero_leaves_a_target_out():
    keys = ["config_weight=2 config_forces_weight=3", "config_weight=0", "config_virials_weight=0"]
    frames = [FRAME.replace("energy=", f"{each} energy=") for each in keys]
    text = "".join(frames).replace("=0 energy=-2.5", "=0 energy=failed", 1)
    spec = SPEC.replace("output forces", "output pull")
    data = read(text.replace("forces:", "f:"), "pull=f", spec=spec)
    weights = {name: each.tolist() for name, each in data.weights.items()}
    assert weights == {"energy": [2, 0, 1], "pull": [6, 0, 1], "stress": [2, 0, 0]}
    assert data.labelled["pull"].tolist() == [True, True, False, False, True, True]
    assert data.labelled["stress"].tolist() == [True, False, False]
    assert "2 of 3 frames have the weight 0 for `stress`" in data.notes


def test_a_folder_of_xyz_files_is_one_data_set():
    write("folder/b.extxyz", FRAME.replace("energy", "Energy"))
    write("folder/README.md", "Two slabs.")
    assert_two_slabs(read_dataset(write("folder/a.xyz", FRAME).parent, analyse_text(SPEC)))


def test_a_folders_isolated_atoms_may_have_elements_that_the_spec_lacks():
    lone = "1\nenergy={}\n{} 0 0 0\n"
    write("data/atoms.xyz", lone.format(-7, "Xe") + lone.format(-1, "H"))
    write("data/slab.xyz", FRAME)
    blueprint, folder = analyse_text(SPEC), Path("data")
    data = read_dataset(folder, blueprint)
    assert data.arrays["energy"].tolist() == [-1, -2.5] and "without `Xe`" in data.notes[0]
    assert "`Xe` is not a value" in refusal(read_dataset, folder, blueprint, targets=False)
    write("data/slab.xyz", FRAME.replace("O 0", "Xe 0"))
    assert "`Xe` is not a value" in refusal(read_dataset, folder, blueprint)
