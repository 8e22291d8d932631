import json

import numpy as np
import pytest

from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.data.splits.folds import make_folds
from gdldsl.diagnostics import GdlError

ROWS = "model M { input x: scalar  output y: category(3) }"
ONE_GRAPH = """model M {
  domain nodes = set()
  domain links = edges(nodes)
  input x: scalar on nodes
  stage state = local(x, within=along(links))
  output y: category(3) on DOMAIN = state
}"""
CLASSES = np.repeat([0, 1, 2], [100, 50, 50])


@pytest.fixture
def read(tmp_path):
    def read(spec=ROWS, y=CLASSES, **arrays):
        np.savez(tmp_path / "data.npz", **{"x": np.zeros(len(y)), "y": y, **arrays})
        return read_dataset(tmp_path / "data.npz", analyse_text(spec))

    return read


def rows(fold):
    subsets = (fold.train, fold.valid, fold.test)
    return [np.flatnonzero(subset.selection["y"]).tolist() for subset in subsets]


def between(start, stop):
    return np.isin(np.arange(200), range(start, stop))


def test_held_out_sets_are_disjoint_stratified_and_announced(read):
    (fold,), notes = make_folds(read())
    train, valid, test = rows(fold)
    assert sorted(train + valid + test) == list(range(200))
    assert np.bincount(CLASSES[test]).tolist() == [20, 10, 10]
    assert np.bincount(CLASSES[valid]).tolist() == [8, 4, 4]
    assert notes == ["no test data was given, so 40 samples are held out to test"]


def test_the_seed_decides_the_split(read):
    first, again, other = (rows(make_folds(read(), seed=seed)[0][0]) for seed in (1, 1, 2))
    assert first == again != other


def test_folds_test_every_sample_once(read):
    folds = [rows(fold) for fold in make_folds(read(), folds=5)[0]]
    assert sorted(row for *_, test in folds for row in test) == list(range(200))
    for train, valid, test in folds:
        assert sorted(train + valid + test) == list(range(200))
        assert np.bincount(CLASSES[test]).tolist() == [20, 10, 10]


def test_numbers_are_stratified_by_quantile(read):
    (fold,), _ = make_folds(read(ROWS.replace("category(3)", "scalar"), np.arange(200.0) ** 2))
    assert np.bincount(np.array(rows(fold)[2]) // 40).tolist() == [8] * 5


def test_masks_are_followed_and_other_rows_stay_unused(read):
    masks = {"train_mask": between(0, 50), "test_mask": between(150, 200)}
    (fold,), notes = make_folds(read(y=np.arange(200) % 2, **masks))
    train, valid, test = rows(fold)
    assert (sorted(train + valid), len(valid)) == (list(range(50)), 5)
    assert (test, notes) == (list(range(150, 200)), [])


def test_a_test_file_does_not_free_the_test_mask_for_training(read):
    other = read(y=np.array([0, 1, -1]))
    (fold,), _ = make_folds(read(test_mask=between(150, 200)), test=other)
    train, valid, test = rows(fold)
    assert sorted(train + valid) == list(range(150))
    assert (fold.test.dataset is other, test) == (True, [0, 1])


def test_one_graph_is_split_by_rows_and_hides_the_other_targets(read):
    spec = ONE_GRAPH.replace("DOMAIN", "nodes")
    dataset = read(spec, links=np.array([[0], [1]]), test_mask=between(0, 30))
    (fold,), _ = make_folds(dataset)
    train, valid, test = rows(fold)
    assert (len(train), len(valid), test) == (153, 17, list(range(30)))
    seen = fold.train.targets(dataset.outputs[0], np.arange(200))
    assert np.flatnonzero(seen != -1).tolist() == train


def test_an_edge_and_its_reverse_share_a_role(read):
    forward = np.stack([np.arange(100), np.arange(1, 101)])
    links = np.hstack([forward, forward[::-1]])
    (fold,), _ = make_folds(read(ONE_GRAPH.replace("DOMAIN", "links"), links=links))
    for role in rows(fold):
        assert role and sorted((row + 100) % 200 for row in role) == role


def split_file(tmp_path, test):
    fold = {"test": test, "model_selection": [{"train": [7, 0, 120], "validation": [3]}]}
    (tmp_path / "splits.json").write_text(json.dumps([fold, fold]))
    return tmp_path / "splits.json"


def test_a_split_file_is_followed(read, tmp_path):
    folds, _ = make_folds(read(), splits=split_file(tmp_path, [199, 5]))
    assert [rows(fold) for fold in folds] == [[[0, 7, 120], [3], [5, 199]]] * 2


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ([200], "`test` of fold 1 has the index 200"),
        ([7], "index 7 in both `train` and `test`"),
        ([], "no target to test on in fold 1"),
        (["a"], r"at \[0\]\['test'\]\[0\]"),
    ],
)
def test_bad_split_files(read, tmp_path, test, message):
    with pytest.raises(GdlError, match=message):
        make_folds(read(), splits=split_file(tmp_path, test))


@pytest.mark.parametrize(
    ("y", "folds", "message"),
    [
        ([0, 1], None, "no target to validate on"),
        ([-1, -1, -1], None, "no target of `y` is left to train on"),
        ([0, 1, 2, -1], 4, "3 samples with targets cannot make 4 folds"),
    ],
)
def test_too_little_data(read, y, folds, message):
    with pytest.raises(GdlError, match=message):
        make_folds(read(y=np.array(y)), folds=folds)
