"""NPZ files and Python data sets: their splits, their categories and their keys."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from tests.faults.support import gdlc, refusal, train, write

LINE = "model Line { input x: scalar  output y: scalar = linear(x) }"
NODES = """model Nodes {
  domain nodes = set()  input x: scalar on nodes  output y: scalar on nodes = linear(x)
}"""
ROWS = np.arange(30)
X = np.linspace(-1, 1, 30)
IS_TEST = ROWS % 10 == 3
# Only a test of just the rows 3, 13 and 23 errs by their mean, 2,000.
Y = np.where(IS_TEST, 700 + 100 * ROWS, X)
WORDS = np.where(IS_TEST, "Test", np.where(ROWS < 3, "val", "train"))


def saved(name="data.npz", **arrays):
    np.savez(name, **arrays)
    return name


def assert_tests_the_stated_rows(run):
    assert run.metrics["test"]["y"]["mae"] == pytest.approx(2000, abs=10)


@pytest.mark.parametrize(
    "split",
    [
        {"test_mask": IS_TEST},
        {"test_idx": ROWS[IS_TEST]},
        {"idx_train": ROWS[4:13], "val_index": [0, 1], "testIndices": [[23.0], [3], [13]]},
        {"train_masks": ~IS_TEST[None], "is_test": IS_TEST.astype(int)},
        {"y_test_idx": ROWS[IS_TEST], "test_mask": ROWS < 2},
        {"split": WORDS},
        {"subset": np.where(IS_TEST, b"test", b"train")},
    ],
    ids=lambda split: ",".join(split),
)
def test_the_split_of_an_npz_file_is_obeyed(split):
    assert_tests_the_stated_rows(train(LINE, saved(x=X, y=Y, **split)))


def test_indices_count_the_nodes_of_a_single_graph():
    assert_tests_the_stated_rows(train(NODES, saved(x=X, y=Y, test_idx=ROWS[IS_TEST])))


def test_a_test_file_is_scored_on_its_own_test_rows():
    test = saved("more.npz", x=X + 0.01, y=Y, idx_test=ROWS[IS_TEST])
    assert_tests_the_stated_rows(train(LINE, saved(x=X, y=X), test=test))


def test_shards_may_each_hold_one_role():
    write("shards/README", "")
    for name, rows in (("a", ~IS_TEST), ("b", IS_TEST)):
        saved(f"shards/{name}.npz", x=X[rows], y=Y[rows], split=WORDS[rows])
    assert_tests_the_stated_rows(train(LINE, "shards"))


@pytest.mark.parametrize("bind", [{}, {"x": "X_train", "y": "y_train"}])
def test_arrays_for_each_role_are_joined(bind):
    data = saved(X_train=X[~IS_TEST], y_train=Y[~IS_TEST], X_test=X[IS_TEST], y_test=Y[IS_TEST])
    run = train(LINE, data, bind=bind)
    assert_tests_the_stated_rows(run)
    assert len(run.predict(data, bind={"x": "X_test"})["y"]) == 3


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        ({"train_masks": np.tile(~IS_TEST, (10, 1))}, r"several splits(.|\n)*split=0"),
        ({"test_idx": ROWS[-3:] + 1}, r"`test_idx\[2\]` is 30"),
        ({"train_idx": ROWS[:9], "test_idx": ROWS[8:]}, "row 8 of `y` is in the train set too"),
        ({"split": ROWS % 3}, "`split` states a split, but holds `0`"),
        ({"split": np.array({"test": [1]})}, "`split` holds pickled"),
        ({"test_ood_idx": ROWS[:3]}, "`test_ood_idx` looks like a part of a split"),
        ({"ids": ROWS[::-1], "test_ids": ROWS[:3]}, "values of `ids`"),
        ({"x_test": X, "y_test": Y}, "`x` has no role"),
    ],
    ids=lambda each: ",".join(each) if isinstance(each, dict) else "",
)
def test_a_split_that_cannot_be_followed_is_refused(split, cause):
    assert re.search(cause, refusal(train, LINE, saved(x=X, y=Y, **split)))


def test_other_arrays_state_no_split():
    others = {"train_mean": 0.5, "valid": IS_TEST, "fold": ROWS % 4, "old_indices": ROWS}
    others |= {"z": X, "z_test_mask": IS_TEST, "interval": X, "mask": IS_TEST}
    with_others = train(LINE, saved(x=X, y=Y, **others), "others")
    assert with_others.metrics["test"] == train(LINE, saved(x=X, y=Y)).metrics["test"]


@pytest.mark.parametrize(
    ("spec", "samples"),
    [
        (NODES, {"x": X, "y": Y, "test_idx": torch.tensor([3, 13, 23])}),
        (NODES, {"x": X, "y": Y, "split": list(WORDS)}),
        (LINE, [{"x": x, "y": y, "split": word} for x, y, word in zip(X, Y, WORDS, strict=True)]),
        (LINE, [{"x": x, "y": y, "is_test": int(y > 9)} for x, y in zip(X, Y, strict=True)]),
    ],
    ids=["index", "words", "word", "flag"],
)
def test_the_split_of_python_samples_is_obeyed(spec, samples):
    assert_tests_the_stated_rows(train(spec, samples))


def test_a_role_that_only_some_samples_state_is_refused():
    samples = [{"x": x, "y": x} for x in X]
    samples[7]["split"] = "test"
    assert "sample 7 (from 0)" in refusal(train, LINE, samples)


def classifier(declared):
    return f"model C {{ input x: scalar  output y: category({declared}) = linear(x) }}"


@pytest.mark.parametrize(
    ("declared", "held"),
    [([-1, 0, 1], [-1, 0, 1]), ([1, 2, 3], [1, 2]), ([1, 0], [0, 1]), ([-1, 0, 1], [0, 1])],
)
@pytest.mark.parametrize("in_python", [False, True])
def test_numbers_that_may_be_values_or_positions_are_refused(declared, held, in_python):
    y = np.resize(held, 30)
    data = list(zip(X, y, strict=True)) if in_python else saved(x=X, y=y)
    assert "`y` is ambiguous" in refusal(train, classifier(declared), data)


@pytest.mark.parametrize(
    ("declared", "held"),
    [
        ("[-1, 0, 1]", [-1, 0, 1, 2]),
        ("[-1, 1]", [0, 1]),
        ("[0, 1, 5]", [0, 1]),
        ('["1", "2", "3"]', [1, 2]),
    ],
)
def test_plain_positions_train(declared, held):
    run = train(classifier(declared), saved(x=X, y=np.resize(held, 30)))
    assert run.predict("data.npz")["y"].shape == (30, declared.count(",") + 1)


def test_the_check_of_data_refuses_them_too():
    write("c.gdl", classifier([-1, 0, 1]))
    assert "`y` is ambiguous" in gdlc(f"gdlc check c.gdl --data {saved(x=X, y=ROWS % 3 - 1)}")[1]


def test_one_hot_rows_leave_no_doubt():
    run = train(classifier([1, 0]), [(x, np.eye(2)[int(x > 0)]) for x in X])
    assert 0 <= run.metrics["test"]["y"]["accuracy"] <= 1


def test_what_any_shard_shows_holds_for_all_other_files():
    spec = "model K { input x: category([1, 2, 3])  output y: scalar = linear(x) }"
    write("shards/README", "")
    saved("shards/a.npz", x=1 + ROWS % 2, y=X)
    saved("shards/b.npz", x=0 * ROWS, y=X)
    run = train(spec, "shards", test=saved(x=[1, 2], y=[0.0, 1.0]))
    from_words = run.predict(write("words.csv", "x\n2\n3\n"))["y"]
    assert torch.equal(run.predict("data.npz")["y"], from_words)


def test_a_test_file_of_declared_values_is_refused():
    data, test = saved(x=X, y=X > 0), saved("more.npz", x=X + 0.01, y=np.sign(X))
    assert "more.npz: error[E403]" in refusal(train, classifier([-1, 1]), data, test=test)


BOARD = """model B {
  domain board = grid(3, 3)  domain suits = labels(4)
  symmetry rotate(board)  symmetry permute(suits)
  input x: scalar on board  input s: scalar on suits
  output y: %s
}"""


@pytest.mark.parametrize(
    ("declared", "shape", "advice"),
    [
        ("category(board)", (9,), "scalar on board"),
        ("category(board)", (3, 3), "scalar on board"),
        ("category(suits) on board", (4, 3, 3), "scalar on board, suits"),
        ("category(5)", (5,), "scalar[5]"),
    ],
)
def test_soft_targets_get_a_type_that_moves_as_the_category_did(declared, shape, advice):
    random = np.random.default_rng(0)
    x, s, y = (random.random((12, *each)) for each in ((3, 3), (4,), shape))
    for data in (saved(x=x, s=s, y=y), list(zip(x, s, y, strict=True))):
        assert f"declare it as `{advice}`" in refusal(train, BOARD % declared, data)
    gdldsl.compile(BOARD % advice, check=False)


def test_a_row_whose_mask_allows_nothing_has_no_class():
    spec = """model P {
      domain moves = labels(["up", "down"])  input x: scalar on moves  input legal: scalar on moves
      output y: category(moves, mask=legal) = linear(x)
    }"""
    train(spec, saved(x=np.c_[X, -X], legal=np.ones((30, 2)), y=ROWS % 2))
    saved("new.npz", x=np.ones((2, 2)), legal=[[0, 0], [0, 1]])
    for out in ("out.csv", "out.npz"):
        assert gdlc(f"gdlc predict run --data new.npz -o {out}")[0] == 0
    assert np.load("out.npz")["y"].tolist() == [-1, 1]
    assert pd.read_csv("out.csv", keep_default_na=False)["y"].tolist() == ["", "down"]


def test_samples_are_read_by_the_keys_of_training():
    spec = "model K { input charge: scalar  output y: scalar = linear(charge) }"
    guessed = train(spec, [{"x": x, "y": x} for x in X], "guessed")
    assert guessed.predict([{"x": 1, "charge": 50}]) == guessed.predict([{"x": 1}])
    assert guessed.predict([{"charge": 1}]) == guessed.predict([{"x": 1}])
    named = train(spec, [{"charge": x, "x": 7, "y": x} for x in X], "named")
    assert "no `charge`" in refusal(named.predict, [{"x": 7}])
    assert named.predict([{"x": 1}], bind={"charge": "x"}) == named.predict([{"charge": 1}])


def test_a_data_frame_is_read_as_its_table():
    spec = """model F {
      input x: scalar[2]  input town: category(["Bonn, Mitte", "Graz"])
      output y: scalar = linear(x, town)
      data { x = ["age", "insured"] }
    }"""
    towns = np.where(ROWS % 3, "Graz", "Bonn, Mitte")
    frame = pd.DataFrame({"insured": X > 0, "y": Y, "town": towns, "age": X, "split": WORDS})
    frame = frame.sample(frac=1, random_state=0)
    run = train(spec, frame)
    assert_tests_the_stated_rows(run)
    x = torch.tensor(frame[["age", "insured"]].to_numpy(np.float32))
    expected = run.model(x, torch.tensor((frame["town"] == "Graz").to_numpy(np.int64)))
    torch.testing.assert_close(run.predict(frame.set_index("age"))["y"], expected)
    assert "row 30 (from 0)" in refusal(run.predict, frame.reindex(range(31)))
    assert "<data>:2" in refusal(run.predict, frame.assign(town="Linz"))


def test_the_numbers_of_unnamed_columns_are_no_row():
    frame = pd.DataFrame(np.c_[X, X])
    assert len(train(LINE, frame, bind={"x": 0, "y": 1}).predict(frame)["y"]) == 30


def test_a_list_of_atoms_is_read_as_its_file():
    ase = pytest.importorskip("ase")
    from ase.calculators.singlepoint import SinglePointCalculator
    from ase.io import write as write_frames

    spec = """model A {
      domain atoms = set()  input positions: scalar[3] on atoms
      output energy: scalar = pool(linear(positions), over=atoms)
    }"""
    images = [ase.Atoms("H2", [[0, 0, 0], [0, 0, 1 + row / 16]]) for row in ROWS]
    for image, energy in zip(images, X, strict=True):
        image.calc = SinglePointCalculator(image, energy=energy)
    write_frames("data.xyz", images)
    run, from_file = train(spec, images), train(spec, "data.xyz", "from_file")
    assert run.metrics["test"] == from_file.metrics["test"]
    assert torch.equal(run.predict(images)["energy"], from_file.predict("data.xyz")["energy"])
    assert run.predict(images[0])["energy"].shape == (1,)
