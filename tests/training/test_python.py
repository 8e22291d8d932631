"""The Python API."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset
from typer.testing import CliRunner

import gdldsl
from gdldsl.cli.app import app
from gdldsl.compiler import analyse_text
from gdldsl.data import torch_data
from gdldsl.data.record import Record
from gdldsl.data.shards import Shards, fingerprint
from gdldsl.training.schedule import Schedule
from tests.support import ROOT
from tests.training import cases

MOLECULES = """model M {
  domain atoms = set()
  domain bonds = edges(atoms)
  input element: category(3) on atoms
  input length: scalar on bonds
  output toxic: category(2) = pool(local(element, length, within=along(bonds)), over=atoms)
}"""


def read(data, spec, **options):
    options = {"bound": (), "keep_order": False} | options
    with torch_data.opened(data, analyse_text(spec), "data", **options) as (dataset, _):
        return dataset


def molecule(elements, bonds, toxic):
    from torch_geometric.data import Data

    bonds, x = torch.tensor(bonds).T, torch.eye(3)[elements]
    return Data(x, bonds, torch.ones(bonds.shape[1], 1), torch.tensor([toxic]))


def test_the_manuals_examples_run_in_turn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall("```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    assert sum("assert" in example for example in examples) >= 4
    exec("\n".join(examples), {})


def test_compiling_needs_no_torch_and_training_not_its_compiler(tmp_path):
    script = """import sys, gdldsl
spec = "model M { input x: scalar  output y: scalar }"
assert "class M(" in gdldsl.compile(spec, check=False) and "torch" not in sys.modules
gdldsl.train(spec, [(x, x) for x in range(9)], sys.argv[1], epochs=1, device="cpu")
assert not {"torch._dynamo", "lightning_fabric"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=ROOT, check=True)


def test_pytorch_geometrics_names_and_one_hot_categories_are_understood():
    first, second = molecule([2, 0], [[0, 1]], 1), molecule([1, 1, 2], [[2, 0], [1, 2]], 0)
    dataset = read([first, second], MOLECULES)
    assert {name: array.tolist() for name, array in dataset.arrays.items()} == {
        "element": [2, 0, 1, 1, 2],
        "length": [1, 1, 1],
        "toxic": [1, 0],
        "bonds": [[0, 4, 3], [1, 2, 4]],
    }
    assert dataset.parents["atoms"].tolist() == [0, 0, 1, 1, 1]


def test_one_graph_of_several_types_brings_its_masks():
    from torch_geometric.data import HeteroData

    graph = HeteroData()
    graph["users"].x, graph["films"].x = torch.ones(2, 1), torch.zeros(3, 2)
    graph["films"].y, graph["films"].val_mask = torch.arange(3.0), torch.tensor([0, 1, 0]).bool()
    graph["users", "likes", "films"].edge_index = torch.tensor([[0, 1], [2, 2]])
    spec = """model M { domain users = set()  domain films = set()
      domain likes = edges(users, films)
      input age: scalar on users  input look: scalar[2] on films
      locality liked = along(likes)  output score: scalar on films }"""
    dataset = read(graph, spec)
    assert dataset.arrays["age"].tolist() == [1, 1]
    assert dataset.arrays["likes"].tolist() == [[0, 1], [2, 2]]
    assert dataset.masks["valid"]["score"].tolist() == [False, True, False]


def test_large_data_sets_and_grids_of_several_sizes_become_shards(tmp_path, monkeypatch):
    spec = "model M { domain g = grid(dims=1)  input x: scalar on g  output y: scalar on g }"
    signals = [(torch.randn(4 + index % 2),) * 2 for index in range(20)]
    assert read(signals, spec).shapes["g"].ravel().tolist() == [4] * 10 + [5] * 10
    monkeypatch.setattr(torch_data, "SHARD_BYTES", 2000)
    dataset = read(iter(signals), spec)
    assert isinstance(dataset, Shards)
    assert len(dataset.shards) > 4
    run = gdldsl.train(spec, signals, tmp_path, epochs=1, device="cpu")
    assert run.predict(signals[::2])["y"].shape == (10, 4)
    alone = [run.model(x[None])[0] for x, _ in signals]
    torch.testing.assert_close(run.predict(signals)["y"], alone)
    in_order = read(signals, spec, keep_order=True)  # as `splits` needs it
    assert in_order.shapes["g"].ravel().tolist() == [4, 5] * 10


def test_a_table_of_sequences_is_predicted_in_its_order(tmp_path):
    spec = """model M { domain g = grid(dims=1)  input x: category(["a", "b"]) on g
      output y: category(2) on g  output z: scalar }"""
    (data := tmp_path / "data.csv").write_text("x,y,z\n" + "ab,01,1\nbaa,100,2\nbb,11,0\n" * 4)
    run = gdldsl.train(spec, data, tmp_path / "run", epochs=1, device="cpu")
    found, second = run.predict(data), run.model(torch.tensor([[1, 0, 0]]))
    assert [y.shape for y in found["y"]] == [(2, 2), (2, 3), (2, 2)] * 4
    torch.testing.assert_close(found["y"][1], second.y[0].softmax(0))
    torch.testing.assert_close(found["z"][1], second.z[0])


@pytest.mark.parametrize("name", ["data.npz", "data.csv"])
def test_float64_training_sees_what_float32_would_round_away(tmp_path, name):
    spec, data = "model M { input x: scalar  output y: scalar = linear(x) }", tmp_path / name
    y = np.linspace(0, 1, 40)
    np.savez(tmp_path / "data.npz", x=1e9 + y, y=y)
    np.savetxt(tmp_path / "data.csv", np.c_[1e9 + y, y], "%.7f", ",", header="x,y", comments="")
    options = {"epochs": 60, "settings": {"learning_rate": 0.1}, "device": "cpu"}
    run = gdldsl.train(spec, data, tmp_path / "run", precision=64, **options)
    np.testing.assert_allclose(run.predict(data)["y"], y, atol=0.05)
    as_format_1 = Record(is_kept=False)
    narrow, wide = (read(data, spec, wide=wide, record=as_format_1) for wide in (False, True))
    assert fingerprint(narrow) == fingerprint(wide)  # so its checkpoints can be resumed


class Fitted(torch.nn.Linear):
    def fit(self, *_):
        raise AssertionError


def test_calibration_leaves_a_blocks_own_fit_alone(tmp_path):
    numbers = [(x, x * x) for x in np.linspace(-2, 2, 12)]
    assert gdldsl.train(cases.BLOCK, numbers, tmp_path, blocks={"mine": Fitted(1, 4)}).metrics


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"links": np.array([[0], [9]])}, "sample 2 .*`links` holds 9"),
        ({"side": np.zeros(9)}, "sample 2 .*`side` has 9 rows"),
        ({"total": "high"}, "sample 2 .*not an array of numbers"),
        ({"total": np.inf}, r"<data>: error.*`total\[2\]` is inf"),
    ],
)
def test_a_bad_sample_is_named(change, message):
    samples = cases.graphs(4)
    samples[2] |= change
    with pytest.raises(gdldsl.GdlError, match=message):
        read(samples, cases.GRAPHS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no samples"),
        (DataLoader(TensorDataset(torch.ones(2))), r"`\.dataset`"),
        ([{"x": 1.0, "target": 2.0}], r"(?s)no `y`, but `x` and `target`.*bind="),
    ],
)
def test_what_is_no_data_set_is_refused(data, message):
    with pytest.raises(gdldsl.GdlError, match=message):
        read(data, cases.BLOCK)


def test_blocks_are_copied_trained_and_needed_to_open_the_run(tmp_path):
    block = torch.nn.Sequential(torch.nn.LazyLinear(4), torch.nn.Linear(4, 4).requires_grad_(False))
    state, numbers = torch.get_rng_state(), [(x, x * x) for x in range(12)]
    run = gdldsl.train(cases.BLOCK, numbers, tmp_path, blocks={"mine": block}, device="cpu")
    assert torch.equal(torch.get_rng_state(), state)
    (trained,) = (m for m in run.model.modules() if isinstance(m, torch.nn.Sequential))
    assert block[0].has_uninitialized_params()
    assert trained[0].weight.shape == (4, 1)
    assert torch.equal(trained[1].weight, block[1].weight)
    with pytest.raises(gdldsl.GdlError, match=r"(?s)external block `mine`.*blocks="):
        gdldsl.open_run(tmp_path)


def test_mixed_precision_stays_near_float32(tmp_path):
    found = [
        gdldsl.train(cases.GRAPHS, cases.graphs(12), tmp_path / str(p), precision=p, device="cpu")
        for p in (32, "bf16")
    ]
    exact, mixed = (run.metrics["test"]["total"]["mae"] for run in found)
    assert mixed != exact
    assert mixed == pytest.approx(exact, rel=0.1)


def test_steps_go_through_torch_compile_and_its_failure_is_reported(tmp_path, monkeypatch):
    def without_compiler(graph, inputs):
        raise OSError("no C++ compiler")

    original, options = torch.compile, {"backend": without_compiler}
    monkeypatch.setattr(torch, "compile", lambda f, **kw: original(f, **kw | options))
    spec, numbers = "model M { input x: scalar  output y: scalar }", [(x, x) for x in range(9)]
    with pytest.raises(gdldsl.GdlError, match=r"(?s)no C\+\+ compiler.*leave `--compile` out"):
        gdldsl.train(spec, numbers, tmp_path, epochs=1, device="cpu", compile=True)
    # It may be left out when resuming.
    assert gdldsl.train(spec, numbers, tmp_path, epochs=1, device="cpu", resume=True).metrics


def test_the_penalty_is_torch_adams_weight_decay(tmp_path):
    numbers, settings = [(x, x) for x in range(12)], {"penalty": 0.3, "weight_decay": 0}
    block = cases.Branches()
    options = {"settings": settings, "blocks": {"mine": block}, "epochs": 1, "device": "cpu"}
    run = gdldsl.train(cases.BLOCK, numbers, tmp_path, **options)
    # The loss does not reach this weight, so only the penalty moves it.
    weight, schedule = block.unused.weight, Schedule(epochs=1, batch_size=2, steps_per_epoch=5)
    start, optimizer = weight.clone(), torch.optim.Adam([weight], weight_decay=0.3)
    for step in range(schedule.steps):
        weight.grad = torch.zeros_like(weight)
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * schedule.rate(step)
        optimizer.step()
    (found,) = (w for name, w in run.model.named_parameters() if name.endswith("unused.weight"))
    assert (weight - start).abs().min() > 1e-3
    torch.testing.assert_close(found, weight, rtol=0, atol=1e-6)


SHOP = """model M {
  domain users = set()  domain items = set()  domain to = edges(users, items)
  input age: scalar on users  input price: scalar on items
  output sold: scalar on items = local(age, price, within=along(to))
}"""
LINE = "model M { input x: scalar output y: scalar = linear(x) }"


def test_of_two_relations_with_one_name_that_with_the_declared_ends_is_read():
    from torch_geometric.data import HeteroData

    shop = HeteroData()
    shop["users"].age, shop["items"].price, shop["items"].sold = torch.randn(3, 2)
    shop["users", "to", "items"].edge_index = torch.tensor([[0], [1]])
    shop["items", "to", "users"].edge_index = torch.tensor([[1], [0]])
    assert read([shop], SHOP).dense("to").tolist() == [[0], [1]]


def test_training_takes_a_sized_stream_and_numpys_integers_under_no_grad(tmp_path):
    class Stream(torch.utils.data.IterableDataset):
        def __len__(self):
            return 20

        def __iter__(self):
            return ({"x": x, "y": 2 * x} for x in torch.arange(20, dtype=torch.bfloat16))

    with torch.no_grad():
        run = gdldsl.train(LINE, Stream(), tmp_path / "run", seed=np.int64(3), epochs=1)
    assert run.metrics["folds"][0]["epochs"] == 1
    with pytest.raises(gdldsl.GdlError, match="whole number"):
        gdldsl.train(LINE, Stream(), tmp_path / "other", folds=2.5)


def test_held_out_data_is_neither_trained_on_nor_replaced_by_predictions(tmp_path):
    (folder := tmp_path / "data").mkdir()
    train, test = folder / "train.npz", folder / "test.npz"
    for file in (train, test):
        np.savez(file, x=np.arange(20.0), y=np.arange(20.0))
    with pytest.raises(gdldsl.GdlError, match="that `--data` trains on"):
        gdldsl.train(LINE, folder, tmp_path / "run", test=train)
    gdldsl.train(LINE, train, tmp_path / "run", test=test, epochs=1)
    arguments = ["predict", tmp_path / "run", "--data", test, "-o", train]
    assert "already exists" in str(CliRunner().invoke(app, list(map(str, arguments))).exception)
    assert set(np.load(train)) == {"x", "y"}
