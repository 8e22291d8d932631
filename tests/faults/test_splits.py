"""Test data never reaches training, and a score says what it is of."""

import json
import os
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from safetensors.torch import load_file

from tests.check.orbits.support import final_boards, graphs
from tests.faults.support import gdlc, refusal, train, write

LINE = "model M { input x: scalar  output y: scalar = linear(x) }"
RANDOM = np.random.default_rng


def line(count, low=0.0, y=None):
    x = np.linspace(low, low + 1, count, endpoint=False)
    return {"x": x, "y": x if y is None else np.full(count, y)}


def save(path, **arrays):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if str(path).endswith(".csv"):
        rows = zip(*arrays.values(), strict=True)
        write(path, "\n".join([",".join(arrays), *(",".join(map(str, row)) for row in rows)]))
    else:
        np.savez(path, **arrays)


def command(spec, options):
    write("m.gdl", spec)
    return gdlc(f"gdlc train m.gdl --out run --device cpu {options}")


@pytest.mark.parametrize(
    ("training", "tested"),
    [
        (["train.npz"], "test.npz"),
        (["burgers_Train_1.npz", "more.npz"], "burgers_TEST16.npz"),
        (["train/0.npz", "train/1.npz"], "test/0.npz"),
        (["train/a.csv", "train/b.csv"], "test/a.csv"),
        (["train_a.csv", "train_b.csv"], "testset.csv"),
    ],
)
def test_a_folder_gives_roles_by_name(training, tested):
    for index, name in enumerate(training):
        save(f"data/{name}", **line(40, index))
    save(f"data/{tested}", **line(10, 0.001, y=1000.0))
    run = train(LINE, "data")
    assert run.metrics["test"]["y"]["mae"] == pytest.approx(1000, abs=5)
    assert run.metrics["valid"]["y"]["mae"] < 5


def test_shards_without_roles_are_all_divided():
    for index, name in enumerate(["latest", "contest", "interval"]):
        save(f"data/{name}.npz", **line(20, index))
    status, printed = command(LINE, "--data data --epochs 1")
    assert status == 0 and "12 samples are held out" in printed


def test_a_folder_of_held_out_files_alone_is_refused():
    save("data/test.npz", **line(20))
    save("data/val.npz", **line(20, 1))
    assert "nothing is left to train on" in refusal(train, LINE, "data")


@pytest.mark.parametrize("other", ["data.npz", "sub/../data.npz", "soft.npz", "hard.npz"])
def test_the_training_file_is_no_test_file(other):
    save("data.npz", **line(20))
    os.mkdir("sub")
    os.symlink("data.npz", "soft.npz")
    os.link("data.npz", "hard.npz")
    assert "trains on" in refusal(train, LINE, "data.npz", test=other)


def test_a_file_with_a_test_mask_may_be_named_twice():
    arrays = line(30)
    arrays["y"] = np.where(arrays["x"] < 0.8, arrays["x"], 1000)
    save("data.npz", **arrays, test_mask=arrays["x"] >= 0.8)
    assert train(LINE, "data.npz", test="data.npz").metrics["test"]["y"]["mae"] > 990


def test_repeats_in_a_test_file_are_counted_and_scored_apart():
    known, fresh = line(40), line(10, 0.001, y=1000.0)
    save("data.npz", **known)
    save("test.csv", **{name: np.concatenate([known[name][:30], fresh[name]]) for name in known})
    status, printed = command(LINE, "--data data.npz --test test.csv --epochs 1")
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert status == 0 and "30 of 40 on inputs that training saw" in printed
    assert metrics["test"]["y"]["mae"] == pytest.approx(250, abs=3)
    assert metrics["test_without_repeats"]["y"]["mae"] == pytest.approx(1000, abs=3)

    shutil.copy("data.npz", "copy.npz")
    assert "test, on inputs that" in command(LINE, "--data data.npz --test copy.npz --overwrite")[1]
    save("test.npz", **fresh)
    assert "saw" not in command(LINE, "--data data.npz --test test.npz --epochs 1 --overwrite")[1]


def test_folds_never_train_on_the_rows_that_the_file_holds_out():
    arrays = line(50)
    arrays["y"] = np.where(arrays["x"] < 0.8, arrays["x"], 1000)
    save("data.npz", **arrays, test_mask=arrays["x"] >= 0.8)
    assert train(LINE, "data.npz", folds=2).metrics["test"]["y"]["mae"] < 5


def test_no_test_board_is_a_turn_of_a_training_board():
    spec = """model M {
      domain board = grid(3, 3)
      symmetry rotate(board)
      symmetry mirror(board)
      input mark: category(3) on board
      output won: category(2) = pool(local(mark, width=8, depth=1), over=board)
    }"""
    boards, won = final_boards()
    save("data.npz", mark=boards, won=won)
    train(spec, "data.npz")

    def least(board):
        return min(np.rot90(each, k).tobytes() for each in (board, board.T) for k in range(4))

    stored = np.load("run/splits.npz")
    rows = [stored[f"1/{role}"] for role in ("train", "valid", "test")]
    assert sorted(np.concatenate(rows)) == list(range(958)) and 170 < len(rows[2]) < 215
    assert sum(len({least(boards[row]) for row in each}) for each in rows) == 138


def test_images_under_a_group_too_large_to_list_stay_together():
    spec = """model M {
      domain l = labels(8)
      symmetry permute(l)
      symmetry negate(x, at=[0])
      input x: scalar on l
      output y: scalar = pool(local(x, width=4, depth=1), over=l)
    }"""
    random = RANDOM(0)
    x = np.tile(random.normal(size=(100, 8)), (2, 1))
    x = random.permuted(x * random.choice([-1, 1], x.shape), axis=1)
    save("data.npz", x=x, y=np.abs(x).sum(1))
    train(spec, "data.npz")
    tested = np.load("run/splits.npz")["1/test"]
    assert len(tested) == 40 and sorted((tested + 100) % 200) == list(tested)


def test_a_table_of_two_categories_is_split_by_rows_and_says_so():
    a, b = RANDOM(0).integers([[3], [4]], size=(2, 300))
    save("data.csv", a=a, b=b, y=(a + b) % 2)
    spec = "model M { input a: category(3)  input b: category(4)  output y: category(2) }"
    status, printed = command(spec, "--data data.csv --epochs 15 --set learning_rate=0.02")
    assert status == 0 and "test, on inputs that training saw: y accuracy 1," in printed


def test_classes_that_are_one_graph_each_are_split_by_rows_and_say_so():
    random, skips = RANDOM(0), np.repeat([2, 3, 4, 5], 10)
    shuffled = (dict(enumerate(random.permutation(23).tolist())) for _ in skips)
    rings = [nx.relabel_nodes(nx.circulant_graph(23, [1, s]), next(shuffled)) for s in skips]
    save("data.npz", **graphs(rings), y=skips - 2)
    spec = """model M {
      domain nodes = set()
      domain links = edges(nodes)
      output y: category(4) = pool(local(within=along(links), order=2, width=4), over=nodes)
    }"""
    status, printed = command(spec, "--data data.npz --epochs 1")
    assert status == 0 and "only 4 of" in printed and "test, on inputs that training saw" in printed


def test_one_input_that_most_rows_share_stays_in_training():
    arrays = {name: np.concatenate([np.zeros(900), x]) for name, x in line(100, 1).items()}
    save("data.npz", **arrays)
    for seed in range(4):
        assert train(LINE, "data.npz", seed=seed, overwrite=True).metrics["tested"] == 20


PAIRS = """model M {
  domain users = set()
  domain items = set()
  domain rates = edges(users, items)
  domain rated = edges(items, users)
  input u: scalar[8] on users
  input v: scalar[8] on items
  stage h = local(u, v, within=along(rates, rated), width=32, depth=1, message="linear")
  output y: category(2) on rates = local(h, width=64)
  OTHER
  train { learning_rate = 0.02 }
}"""


@pytest.mark.parametrize("is_reversed", [False, True])
def test_twin_edges_stay_together(is_reversed):
    random = RANDOM(0)
    pairs = np.stack(np.divmod(random.permutation(3600)[:400], 60))
    y, nodes = random.integers(2, size=400), {name: random.normal(size=(60, 8)) for name in "uv"}
    if is_reversed:
        save("data.npz", **nodes, rates=pairs, rated=pairs[::-1], y=y, z=y)
    else:
        save("data.npz", **nodes, rates=np.tile(pairs, 2), rated=pairs[::-1], y=np.tile(y, 2))
    other = "output z: category(2) on rated = local(h, width=64)" if is_reversed else ""
    run = train(PAIRS.replace("OTHER", other), "data.npz", epochs=1 if is_reversed else 80)
    assert run.metrics["test"]["y"]["accuracy"] < 0.65
    stored = np.load("run/splits.npz")
    tested = stored["1/test/y"]
    twins = stored["1/test/z"] if is_reversed else (tested + 400) % 800
    assert len(tested) and sorted(twins) == list(tested)


CITATIONS = """model M {
  domain papers = set()
  domain citations = edges(papers)
  domain pairs = edges(papers)
  input x: scalar on papers
  stage h = local(x, within=along(citations), width=4, depth=1)
  output cited: category(2) on pairs = local(h, width=4, depth=1)
}"""


def test_pairs_whose_labels_are_the_edges_are_refused_until_those_are_hidden(capsys):
    random = RANDOM(0)
    pairs = np.stack(np.triu_indices(60, 1))[:, random.permutation(1770)[:400]]
    cited, is_tested = np.arange(400) % 2, np.arange(400) >= 300
    common = {"x": random.normal(size=60), "pairs": pairs, "cited": cited}
    for masks in ({}, {"test_mask": is_tested}):
        save("data.npz", **common, **masks, citations=pairs[::-1, cited == 1])
        assert "say whether a pair is in `citations`" in refusal(train, CITATIONS, "data.npz")
    save("data.npz", **common, **masks, citations=pairs[:, (cited == 1) & ~is_tested])
    assert train(CITATIONS, "data.npz").metrics["test"]["cited"]
    save("data.npz", **common, citations=pairs[:, :250])  # they say nothing of the labels
    assert train(CITATIONS, "data.npz", overwrite=True).metrics["test"]["cited"]
    assert "are also in" not in capsys.readouterr().err
    save("data.npz", **common, citations=pairs[:, 1:120:2])  # these may be links that recur
    train(CITATIONS, "data.npz", overwrite=True)
    assert "60 of the 200 links among the targets of `cited`" in capsys.readouterr().err


def test_a_run_stores_the_rows_of_each_fold():
    save("data.npz", **line(30))
    train(LINE, "data.npz", folds=3)
    stored = np.load("run/splits.npz")
    assert sorted(np.concatenate([stored[f"{fold}/test"] for fold in "123"])) == list(range(30))
    x = line(30)["x"]
    for fold, name in enumerate(["weights", "folds/2", "folds/3"], 1):
        weights = load_file(f"run/{name}.safetensors")
        shift = next(value for key, value in weights.items() if key.endswith("shift"))
        assert shift.item() == pytest.approx(x[stored[f"{fold}/train"]].mean(), abs=1e-6)


def test_the_missing_targets_of_all_shards_are_counted():
    for index in range(3):
        arrays = line(20, index)
        save(f"data/{index}.npz", x=arrays["x"], y=np.where(np.arange(20) < index, np.nan, 1))
    assert "lacks 3 of its 60 targets" in command(LINE, "--data data --epochs 1")[1]


@pytest.mark.parametrize("valid", ["data.npz", "copy.npz"])
def test_a_drawn_test_set_does_not_choose_the_epoch(valid):
    save("data.npz", **line(40))
    shutil.copy("data.npz", "copy.npz")
    assert train(LINE, "data.npz", valid=valid).metrics["repeats"] == 0
    rows = np.load("run/splits.npz")
    assert sorted([*rows["1/valid"], *rows["1/test"]]) == list(range(40))


def test_a_shard_in_the_training_subfolder_is_no_test_file():
    for index, name in enumerate(["train/0", "train/1", "test/0"]):
        save(f"data/{name}.npz", **line(20, index))
    assert "trains on" in refusal(train, LINE, "data", test="data/train/1.npz")


def test_folds_do_not_read_a_test_file_that_has_no_targets():
    save("data/train.csv", **line(20))
    save("data/test.csv", x=[0.25, 0.75])
    status, printed = command(LINE, "--data data --epochs 1 --folds 2")
    assert status == 0 and "`test.csv` will not be used" in printed


def test_files_that_are_named_as_held_out_are_not_trained_on():
    for name, count in (("all", 20), ("eval", 7), ("held_out", 5)):
        save(f"data/{name}.npz", **line(count, count))
    train(LINE, "data")
    assert [len(rows) for rows in np.load("run/splits.npz").values()] == [20, 7, 5]


def test_a_word_that_all_shards_have_is_no_role():
    for index, name in enumerate(["dev_A", "dev_B"]):
        save(f"data/{name}.npz", **line(20, index))
    assert train(LINE, "data").metrics["tested"] == 8


def test_a_subfolder_that_holds_no_data_has_no_role():
    save("data/all.npz", **line(20))
    write("data/val/notes.md", "to do")
    train(LINE, "data", "data/test")
    assert train(LINE, "data").metrics["tested"] == 4


def test_a_graph_is_read_whatever_its_subfolders_are_called():
    spec = "model M { domain n = set()  input x: scalar on n  output y: scalar on n = linear(x) }"
    save("data/nodes.csv", id=range(20), **line(20))
    write("data/train/log.csv", "epoch,loss\n1,0.5")
    assert train(spec, "data").metrics["tested"] == 4
