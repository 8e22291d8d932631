import numpy as np
import pytest
import torch

import gdldsl
from gdldsl import GdlError
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.training.loop import Trainer
from gdldsl.training.sampling import layerwise
from tests.links.graphs import watched

SPEC = """
model M {
  domain nodes = set()
  domain links = edges(nodes, undirected=true)
  input x: scalar on nodes
  output y: scalar on nodes = local(x, within=along(links), depth=1, width=4, dropout=0.1)
  train { epochs = 2  split = 1  batch_size = 12 }
}
"""
ROLES = np.stack([np.arange(60) % 3, np.arange(60) // 20])  # of two splits


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("GDLC_KERNELS", "0")
    random = np.random.default_rng(0)
    masks = {f"{role}_masks": k == ROLES for k, role in enumerate(["train", "val", "test"])}
    x, y = random.random((2, 60), np.float32)
    np.savez(tmp_path / "graph.npz", x=x, y=y, links=random.integers(60, size=(150, 2)), **masks)
    return tmp_path / "graph.npz"


def test_a_file_may_list_pairs_and_several_splits(data):
    read = read_dataset(data, analyse_text(SPEC))
    assert (np.load(data)["links"] == read.dense("links")[:, :150].T).all()
    assert (read.masks["test"]["y"] == (ROLES[1] == 2)).all()
    with pytest.raises(GdlError, match=r"no split 2(.|\n)*from 0 to 1"):
        read_dataset(data, analyse_text(SPEC.replace("split = 1", "split = 2")))


def test_a_table_has_only_one_split(tmp_path):
    (table := tmp_path / "rows.csv").write_text("x,y,split\n1,2,train\n2,3,valid\n3,4,test\n")
    spec = "model M {{ input x: scalar  output y: scalar  train {{ split = {} }} }}"
    assert read_dataset(table, analyse_text(spec.format(0))).masks
    with pytest.raises(GdlError, match="one split, and so no split 1"):
        read_dataset(table, analyse_text(spec.format(1)))


def test_a_resumed_run_is_the_same_and_its_scores_are_exact(data, tmp_path, monkeypatch):
    monkeypatch.setattr(layerwise, "PIECE_ELEMENTS", 150)
    options = {"settings": {"fanout": 2}, "checkpoint_every": 1e-9}
    run = gdldsl.train(SPEC, data, tmp_path / "whole", **options)
    descend, chances = Trainer.descend, []

    def failing_once(trainer, *arguments):
        descend(trainer, *arguments)
        chances.append(trainer.train.chance)
        assert len(chances) != 4, "power cut"

    monkeypatch.setattr(Trainer, "descend", failing_once)
    with pytest.raises(AssertionError, match="power cut"):
        gdldsl.train(SPEC, data, tmp_path / "cut", **options)
    resumed = gdldsl.train(SPEC, data, tmp_path / "cut", resume=True, **options)
    assert len(set(chances)) == 4 < len(chances) < 8
    torch.testing.assert_close(resumed.model.state_dict(), run.model.state_dict(), rtol=0, atol=0)

    read = read_dataset(data, analyse_text(SPEC))
    x, links, y = (torch.from_numpy(read.dense(name)) for name in ("x", "links", "y"))
    expected = run.model.eval()(x, links).detach()
    torch.testing.assert_close(run.predict(data)["y"], expected)
    error = (expected - y)[40:].abs().mean()
    assert run.metrics["test"]["y"]["mae"] == pytest.approx(error.item(), rel=1e-4)


def test_batch_size_alone_counts_targets_where_the_model_allows(data, tmp_path, capsys):
    def steps(text, name):
        gdldsl.train(text, data, tmp_path / name, epochs=1)
        return int((tmp_path / name / "log.csv").read_text().splitlines()[-1].split(",")[2])

    assert steps(SPEC, "local") == 2
    assert steps(SPEC.replace("along(links)", "[along(links), everywhere(nodes)]"), "global") == 1
    assert "`batch_size` is not used" in capsys.readouterr().err


def test_the_scale_of_an_output_is_that_of_all_its_targets(data, tmp_path):
    rescale = gdldsl.train(SPEC, data, tmp_path / "run", settings={"fanout": 2}).model.y.rescale
    targets = np.load(data)["y"][:20]
    assert rescale.shift.item() == pytest.approx(targets.mean())
    assert rescale.scale.item() == pytest.approx(targets.std())


def test_the_features_of_stages_are_computed_in_pieces(data, tmp_path, monkeypatch):
    stages = """stage h = linear(x, within=along(links), width=3)
      stage step = target(h, links) - source(h, links)
      output y: scalar on nodes = local(h, step, within"""
    spec = SPEC.replace("output y: scalar on nodes = local(x, within", stages)
    run = gdldsl.train(spec, data, tmp_path / "run", settings={"fanout": [2, 2]})
    expected = run.predict(data, stages=["h", "step"])
    monkeypatch.setattr(layerwise, "PIECE_ELEMENTS", 100)
    with watched() as batches:
        torch.testing.assert_close(run.predict(data, stages=["h", "step"]), expected)
    sizes = [batch.arguments["links"].shape[1] for batch in batches if batch.arguments]
    assert max(sizes) < read_dataset(data, analyse_text(SPEC)).dense("links").shape[1]
