import numpy as np
import pandas as pd
import pytest

import gdldsl
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.data.splits.role_files import files_by_role
from gdldsl.diagnostics import GdlError
from gdldsl.training.runs.prediction import Predictor
from tests.support import spec

ELEMENT = 'input element: category(["C", "N", "O", "Na"]) on atoms'


def molecules(fields=ELEMENT, data='atoms = smiles("smiles")', rest="output y: scalar"):
    domains = "domain atoms = set()  domain bonds = edges(atoms, undirected=true)"
    return spec(f"{domains}\n{fields}\nlocality near = along(bonds)\n{rest}\ndata {{ {data} }}")


def table(smiles):
    return "smiles,y\n" + "".join(f"{each},{row}\n" for row, each in enumerate(smiles))


@pytest.fixture
def read(tmp_path):
    def read(text, source=None, **options):
        (path := tmp_path / "set.csv").write_text(text)
        return read_dataset(path, analyse_text(source or molecules()), **options)

    return read


def test_atoms_and_bonds_are_those_of_the_formula(read):
    scalars = ["charge", "hydrogens", "degree", "aromatic", "in_ring", "atomic_number"]
    fields = [ELEMENT, *(f"input {name}: scalar on atoms" for name in scalars)]
    fields += ["input order: category([1, 2, 3, 4]) on bonds", "input conjugated: scalar on bonds"]
    data = read(table(["CC(=O)[O-].[Na+]", "c1ccncc1", "[H]C#N"]), molecules("\n".join(fields)))
    found = {name: array.tolist() for name, array in data.arrays.items()}
    assert data.parents["atoms"].tolist() == [0] * 5 + [1] * 6 + [2] * 2
    assert found["element"] == [0, 0, 2, 2, 3, 0, 0, 0, 1, 0, 0, 0, 1]
    assert found["atomic_number"][:5] == [6, 6, 8, 8, 11]
    assert found["charge"] == [0, 0, 0, -1, 1] + [0] * 8
    assert found["hydrogens"] == [3, 0, 0, 0, 0, 1, 1, 1, 0, 1, 1, 1, 0]
    assert found["degree"] == [1, 3, 1, 1, 0] + [2] * 6 + [1, 1]
    assert found["aromatic"] == found["in_ring"] == [0] * 5 + [1] * 6 + [0] * 2
    wanted = {(0, 1): (1, 0), (1, 2): (2, 1), (1, 3): (1, 1), (11, 12): (3, 0)}
    wanted |= {(5 + i, 5 + (i + 1) % 6): (4, 1) for i in range(6)}
    wanted |= {pair[::-1]: kind for pair, kind in wanted.items()}
    bonds = zip(*found["bonds"], found["order"], found["conjugated"], strict=True)
    assert sorted(((a, b), (o + 1, c)) for a, b, o, c in bonds) == sorted(wanted.items())


@pytest.mark.parametrize("kind", ["category(3)", 'category(["none", "R", "S"])'])
def test_chirality_is_of_the_molecule_and_not_of_its_spelling(read, kind):
    # L-alanine, which is S, with either mark; then D-alanine and glycine.
    smiles = ["N[C@@H](C)C(=O)O", "C[C@H](N)C(=O)O", "N[C@H](C)C(=O)O", "NCC(=O)O"]
    data = read(table(smiles), molecules(f"input chirality: {kind} on atoms"))
    assert np.bincount(data.parents["atoms"], data.arrays["chirality"]).tolist() == [2, 2, 1, 0]


def test_elements_are_numbers_for_a_type_of_numbers_and_need_no_bonds(read):
    fields = "input element: category([8, 6]) on atoms  input order: scalar on bonds"
    data = read(table(["C", "O"]), molecules(fields))
    assert data.arrays["element"].tolist() == [1, 0]
    assert data.arrays["bonds"].shape == (2, 0)
    with pytest.raises(GdlError, match=r"(?s)set.csv:3:1.*`7` is not a value.*other=true"):
        read(table(["C", "CN"]), molecules(fields))


def test_scaffolds_group_the_rows_unless_the_table_has_its_own(read):
    source = molecules(rest='output y: scalar  train { split_by = "scaffold" }')
    smiles = ["Cc1ccccc1", "C1=CC=CC=C1O", "CCO", "N", "c1ccncc1", "c1ccccc1Cc1ccccc1"]
    groups = read(table(smiles), source).annotations["split_by"].values.ravel()
    assert pd.factorize(groups)[0].tolist() == [0, 0, 1, 1, 2, 3]
    own = read("smiles,y,Scaffold\nC,1,7\nN,2,8\n", source)
    assert own.annotations["split_by"].values.ravel().tolist() == [7, 8]
    assert "the table's own column" in own.notes[0]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("C1CC", "does not parse"),
        ("CN(C)(C)(C)C", "valence"),
        ("c1cccc1", "kekulize"),
        ("CC O", "space"),
        ("CCÖ", "foreign"),
        ("", "no atom"),
    ],
)
def test_a_row_with_no_molecule_is_named_and_keeps_its_place(read, bad, cause):
    data = read(table(["CO", bad, *["C"] * 18]))
    assert data.parents["atoms"].tolist() == [0, 0, *range(2, 20)]
    assert np.flatnonzero(~data.labelled["y"]).tolist() == [1]
    assert data.notes[0].startswith("row 3, column `smiles`") and cause in data.notes[0]
    assert data.notes[1:] == ("for want of a molecule, 1 of the 20 rows will not be used",)
    with pytest.raises(GdlError, match=rf"set.csv:3:.*row 3.*{cause}"):
        read(table(["CO", bad, "C"]))


def test_a_table_as_a_spreadsheet_saves_it_reads_as_a_clean_one(read):
    data = read(
        '\ufeffAssay 7\r\n\r\nY;ID;SMILES;split\r\n0,5;a;"CO ";train\r\n;;;\r\n;b;N;test\r\n'
    )
    assert data.arrays["element"].tolist() == [0, 2, 1]
    assert data.arrays["y"] == pytest.approx([0.5, np.nan], nan_ok=True)
    assert data.ids[None].tolist() == ["a", "b"]
    assert data.masks["test"]["y"].tolist() == [False, True]


@pytest.mark.parametrize(
    ("text", "fields", "words"),
    [
        ("smile,y\nC,1\n", ELEMENT, "did you mean `smile`"),
        ("smiles,smiles,y\nC,N,1\n", ELEMENT, "row 1 has 2"),
        ("smiles,predicted\nC,1\n", ELEMENT, "no column `y`"),
        ("smiles,y\n", ELEMENT, "no rows of data"),
        ("smiles,y\nC,1\n", "input charges: scalar on atoms", "did you mean `charge`"),
    ],
)
def test_what_is_missing_is_named(read, text, fields, words):
    with pytest.raises(GdlError, match=words):
        read(text, molecules(fields))


def test_each_set_has_its_own_column(read):
    fields = f"{ELEMENT}  domain bath = set()  input z: scalar on bath"
    data = 'atoms = smiles("solute")  bath = smiles("solvent")  z = "atomic_number"'
    both = read("solute,solvent,y\nCC,O,1\nN,CO,2\n", molecules(fields, data))
    assert both.parents["bath"].tolist() == [0, 1, 1]
    assert both.arrays["z"].tolist() == [8, 6, 8]
    assert both.arrays["bonds"].tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("more", "data", "words"),
    [
        ("", 'y = smiles("s")', "no set of the sample"),
        ("domain rings = set()", 'atoms = smiles("s")', "`rings` is a set with no column"),
        ("", 'atoms = smiles("s")  bonds = "b"', "is the bonds"),
    ],
)
def test_a_spec_that_smiles_cannot_fill_is_refused(more, data, words):
    with pytest.raises(GdlError, match=words):
        analyse_text(molecules(f"{ELEMENT} {more}", data))


def test_tables_in_a_folder_have_the_roles_of_their_names(tmp_path):
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text(table("CN"))
    roles = files_by_role(tmp_path, analyse_text(molecules()))
    assert roles == {"train": [tmp_path / "train.csv"], "test": [tmp_path / "test.csv"]}


def test_a_run_answers_for_any_spelling_and_for_no_broken_row(tmp_path, monkeypatch):
    monkeypatch.setenv("GDLC_KERNELS", "0")
    smiles = ["C" * count + end for count in range(1, 8) for end in ("", "O", "N")]
    frame = pd.DataFrame({"smiles": [*smiles, "C("], "y": range(22)})
    source = molecules("input element: category(4, other=true) on atoms")
    run = gdldsl.train(source, frame, tmp_path / "run", epochs=1)
    first, same, other, unseen = run.predict(["OCC", "C(C)O", "COC", "CCS"])["y"].tolist()
    assert first == pytest.approx(same, rel=1e-5)
    assert len({first, other, unseen}) == 3
    (path := tmp_path / "new.csv").write_text("SMILES\nC(\nCCO\n")
    predictor = Predictor(run._stored)
    answers = predictor(predictor.read(path))["y"]
    assert answers == pytest.approx([np.nan, first], rel=1e-5, nan_ok=True)
    with pytest.raises(GdlError, match=r"new.csv:2:1.*`C\(` is no molecule"):
        run.predict(path)
    assert run.table(["CO", "N"], stages="features")["id"].tolist() == ["CO", "CO", "N"]
