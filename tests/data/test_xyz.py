import gzip

import numpy as np
import pytest

from gdldsl.analysis import rebind
from gdldsl.compiler import analyse_file
from gdldsl.data.reading import read_dataset
from gdldsl.diagnostics import GdlError

SPEC = """model M {
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  input species: category(["H", "O"]) on atoms
  input positions: point(world) on atoms
  input cell: vector(world)[3]
  output energy: scalar =
    pool(local(species, within=radius(positions, 3.0, cell=cell)), over=atoms)
  output forces: vector(world) on atoms = -gradient(energy, positions)
  output stress: tensor(world, 2, symmetric=true) = stress(energy, positions, cell)
}"""
OPEN = "\n".join(
    line for line in SPEC.replace(", cell=cell", "").splitlines() if "cell" not in line
)
ENERGY = -4209.4657843064815
FRAME = f"""2
Lattice="2 0 0 1 3 0 0 0 4" Properties=species:S:1:pos:R:3:forces:R:3 energy={ENERGY} \
note="650 eV" stress="1 6 5 6 2 4 5 4 3" pbc="T T T"
O 0 0 0 0.1 0.2 0.3
H 1 0 0 -0.1 -0.2 -0.3
"""
STRESS = np.array([[1, 6, 5], [6, 2, 4], [5, 4, 3]])


@pytest.fixture
def read(tmp_path):
    def read(text, spec=SPEC, name="data.xyz", bind=(), **options):
        (tmp_path / "spec.gdl").write_text(spec)
        (tmp_path / name).write_bytes((gzip.compress if ".gz" in name else bytes)(text.encode()))
        blueprint = rebind(analyse_file(tmp_path / "spec.gdl").blueprint, bind)
        return read_dataset(tmp_path / name, blueprint, **options)

    return read


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (FRAME * 2, "data.xyz"),
        (FRAME * 2, "data.extxyz.gz"),
        (f"\n{FRAME}\n\n{FRAME}\n", "DATA.XYZ"),
        ("\ufeff" + (FRAME * 2).replace("\n", "\r\n"), "data.xyz"),
        (FRAME.replace("1 6 5 6 2 4 5 4 3", "1 2 3 4 5 6") + FRAME, "data.xyz"),
        (FRAME.replace("energy=", "Energy=") * 2, "data.xyz"),
    ],
    ids=["plain", "gzip", "blank lines", "Windows", "Voigt", "letter case"],
)
def test_frames_are_samples(read, text, name):
    data = read(text, name=name)
    assert data.parents["atoms"].tolist() == [0, 0, 1, 1]
    assert data.arrays["species"].tolist() == [1, 0, 1, 0]
    assert data.arrays["energy"].tolist() == [ENERGY, ENERGY]
    assert data.arrays["forces"][2].tolist() == [0.1, 0.2, 0.3]
    assert data.arrays["cell"][1].tolist() == [[2, 0, 0], [1, 3, 0], [0, 0, 4]]
    assert (data.arrays["stress"] == STRESS).all()


def test_open_axes_are_zero_and_their_vacuum_is_no_volume(read):
    data = read(FRAME.replace("T T T", "T T F"))
    assert data.arrays["cell"][0].tolist() == [[2, 0, 0], [1, 3, 0], [0, 0, 0]]
    np.testing.assert_allclose(data.arrays["stress"][0], 4 * STRESS)


def test_a_molecule_in_a_box_needs_no_cell_but_a_crystal_does(read):
    assert read(FRAME.replace("T T T", "F F F"), OPEN).num_samples == 1
    with pytest.raises(GdlError, match=r"data.xyz:2.*periodic, but the spec reads no cell"):
        read(FRAME, OPEN)


def test_a_virial_gives_the_stress(read):
    data = read(FRAME.replace("stress=", "virial=") + FRAME)
    np.testing.assert_allclose(data.arrays["stress"], [-STRESS / 24, STRESS])
    assert "-virial / volume in 1 frames" in data.notes[0]


def test_a_property_that_some_frames_lack_is_a_missing_target(read):
    data = read(FRAME + "1\nenergy=-13.6\nH 0 0 0\n")
    assert data.labelled["forces"].tolist() == [True, True, False]
    assert data.labelled["stress"].tolist() == [True, False]
    assert read("1\nwater\nH 0 0 0\n", targets=False).num_samples == 1


def test_species_may_be_atomic_numbers(read):
    assert read(FRAME, SPEC.replace('["H", "O"]', "[8, 1]")).arrays["species"].tolist() == [0, 1]


def test_a_misspelt_name_lists_those_of_the_file(read):
    with pytest.raises(GdlError, match=r"(?s)`force`.*`forces`.*`note`.*did you mean `forces`"):
        read(FRAME, bind=["forces=force"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("H 1", "N 1", r"(?s)xyz:8.*`N` is not a value of `species`.*`H`, `O`"),
        ("H 1", "Qq 1", r"xyz:6.*no chemical element"),
        ("H 1", "H nan", r"xyz:8.*`positions` needs a finite number"),
        ("H 1", "H 1,5", r"xyz:6.*cannot read this frame"),
        (" -0.3", "", r"xyz:6.*cannot read this frame"),
        ("2\nL", "3\nL", r"xyz:5.*ends within this frame"),
        ("2\nL", "1\nL", r"xyz:8.*starts with its number of atoms"),
        (str(ENERGY), '"1 eV"', r"xyz:6.*`energy` must hold numbers"),
        (str(ENERGY), "1,5", r"xyz:6.*`energy` has 2 values"),
        ("0 0 4", "2 0 0", r"xyz:6.*missing or dependent"),
    ],
)
def test_a_bad_frame_is_refused_with_its_line(read, old, new, message):
    with pytest.raises(GdlError, match=message):
        read(FRAME + FRAME.replace(old, new))
