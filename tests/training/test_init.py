"""`--init` and `--freeze`."""

import tarfile

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import gdldsl
from gdldsl.compiler import compile_text
from gdldsl.data.counterparts import category_values
from gdldsl.data.record import Record
from gdldsl.training.loop import Trainer
from gdldsl.training.reuse.matching import Side, match
from gdldsl.training.reuse.warm_start import WarmStart
from gdldsl.training.runs.scores import score_lines
from tests.support import ROOT
from tests.training.cases import FORCES, molecules


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def started(old_spec, new_spec):
    """A drawn model of the old spec, one of the new that starts from it, and what was found."""
    compiled = [compile_text(spec) for spec in (old_spec, new_spec)]
    old, new = models = [each.model_class()().double().eval() for each in compiled]
    sides = [
        Side(c.blueprint, category_values(c.blueprint, Record()), model.state_dict())
        for c, model in zip(compiled, models, strict=True)
    ]
    found = match(*sides[::-1], new)
    WarmStart(found.weights).load(new)
    return old, new, found


GRAPH = """model M {{
  domain nodes = set()
  domain links = edges(nodes)
  input kind: category({0}) on nodes
  input pair: category({0})[2] on nodes
  input bond: category({0}) on links
  input length: scalar on links
  output y: category({0}){1} }}"""
GRID = """model M {{
  domain line = grid(5)
  symmetry shift(line)
  symmetry mirror(line)
  input kind: category({0}) on line
  output y: category({0}) on line = local(kind, within=window(line, 3), width=4, depth=2) }}"""
BODIES = {
    "messages": " on nodes = local(kind, pair, length, bond, within=along(links), width=4)",
    "counts": ' = local(pool(kind, over=nodes), pool(pair, over=nodes, by="mean"), width=4)',
    "linear": " on nodes = linear(kind, pair, bond, within=along(links))",
    "logits": " on nodes = local(pair, width=4)\n  output z: scalar on nodes = linear(y)",
}


@pytest.mark.filterwarnings("ignore:.*W00", "ignore:(?s).*warning")
@pytest.mark.parametrize("counts", [(4, 4), (60, 70)], ids=["reordered", "grown into a lookup"])
@pytest.mark.parametrize("body", [*BODIES, "grid"])
def test_a_value_keeps_its_meaning_wherever_it_stands(body, counts):
    random = np.random.default_rng(0)
    before, after = np.arange(counts[0]), np.roll(np.arange(counts[1])[::-1], 1)
    form = GRID if body == "grid" else GRAPH
    old, new, found = started(*(form.format(v.tolist(), BODIES.get(body)) for v in (before, after)))
    assert not found.fresh
    place = torch.from_numpy(after.argsort())
    shapes = {"kind": (3, 5)} if body == "grid" else {"kind": 6, "pair": (6, 2), "bond": 9}
    given = {
        name: torch.from_numpy(random.integers(counts[0], size=n)) for name, n in shapes.items()
    }
    others = {"links": torch.randint(6, (2, 9)), "length": torch.randn(9).double()}
    others = {} if body == "grid" else others
    expected = old(**given, **others)
    result = new(**{name: place[x] for name, x in given.items()}, **others)
    if body == "logits":
        assert counts[0] < counts[1] or torch.allclose(result.z, expected.z)
        result, expected = result.y, expected.y
    torch.testing.assert_close(result[:, place[: counts[0]]], expected)
    assert len(found.new_values["y"]["y"]) == counts[1] - counts[0]


def test_a_table_of_words_serves_under_another_name_and_on_another_domain():
    words = 'model A { domain w = set()  input word: category(["a", "b", "c"]) on w\n'
    words += "stage vectors = linear(word, width=4)  output y: scalar on w = linear(vectors) }"
    text = 'model B { input token: category(["C", "new", "a"])\n'
    text += "stage vectors = linear(token, width=4)  output y: scalar[2] = linear(vectors) }"
    old, new, found = started(words, text)
    before, after = old.vectors.from_word.weight, new.vectors.from_token.weight
    assert torch.equal(after[:, [2, 0]], before[:, [0, 2]])
    assert after[:, 1].all() and not torch.isin(after[:, 1], before).any()
    assert "is [2, 4], and [1, 4] in the run" in found.fresh["y"]


def test_weights_of_the_same_shape_under_other_labels_do_not_fit():
    spec = "model M {{ domain d = labels({})  input x: scalar on d\n"
    spec += "output y: scalar on d = linear(x) }}"
    assert not started(spec.format('["a", "b"]'), spec.format('["a", "b"]'))[2].fresh
    assert "other labels" in started(*map(spec.format, ('["a", "b"]', '["b", "a"]')))[2].fresh["y"]


TABLE = """model T {
  input x: scalar[2]
  stage h = local(x, width=8, depth=1, dropout=0.1)
  output y: scalar = local(h, width=8, depth=1)
  train { epochs = 2 }
}"""


def rows(seed, count=20, shift=0):
    x = np.random.default_rng(seed).normal(size=(count, 2)) + shift
    return [{"x": each, "y": each.sum()} for each in x]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return gdldsl.train(TABLE, rows(0), tmp_path_factory.mktemp("first"), test=rows(1))


def stage(run, name):
    return {
        k: v for k, v in load_file(run.folder / "weights.safetensors").items() if k.startswith(name)
    }


def is_same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[k], other[k]) for k in one)


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_a_frozen_stage_stays_through_decay_and_a_stop(first, optimizer, monkeypatch):
    settings = {"optimizer": optimizer, "weight_decay": 0.1, "penalty": 0.1}
    job = {"spec": TABLE, "data": rows(2, shift=1), "settings": settings, "checkpoint_every": 0}
    whole = gdldsl.train(**job, out="whole", init=first, freeze="h")
    assert is_same(stage(whole, "h."), stage(first, "h."))
    assert is_same(stage(whole, "y.rescale"), stage(first, "y.rescale"))
    assert not is_same(stage(whole, "y.head"), stage(first, "y.head"))

    descend = Trainer.descend
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            Trainer, "descend", lambda self, *a: 1 / (1 - self.step) and descend(self, *a)
        )
        gdldsl.train(**job, out="stopped", init=first, freeze="h")
    with pytest.raises(gdldsl.GdlError, match="this run has another `--freeze`"):
        gdldsl.train(**job, out="stopped", init=first, resume=True)
    resumed = gdldsl.train(**job, out="stopped", init=first, freeze="h", resume=True)
    assert is_same(stage(resumed, ""), stage(whole, ""))


def test_it_says_what_it_takes_and_fits_the_rest(first, capsys):
    spec = TABLE.replace("local(h, width=8", "local(h, width=4")
    run = gdldsl.train(spec, rows(2, shift=50), "run", init=first)
    said = capsys.readouterr().err
    assert "from this run: `h`\n" in said and "`y` starts fresh, since `embed_h.weight`" in said
    assert is_same(stage(run, "h.standardize"), stage(first, "h.standardize"))
    assert 95 < run.model.y.rescale.shift < 105
    run = gdldsl.train(TABLE, rows(2, shift=50), "far", init=first)
    assert "`y` gets a new scale" in capsys.readouterr().err
    assert 95 < run.model.y.rescale.shift < 105


@pytest.mark.parametrize(
    ("width", "freeze", "message"),
    [
        (4, [], "no stage of the spec has the name and shape"),
        (8, ["hh"], "there is no stage `hh`"),
        (8, ["h", "y"], "no weight is left to train"),
    ],
)
def test_what_cannot_be_meant_is_refused(first, width, freeze, message, tmp_path):
    with pytest.raises(gdldsl.GdlError, match=message):
        gdldsl.train(TABLE.replace("=8", f"={width}"), rows(2), "run", init=first, freeze=freeze)
    assert not (tmp_path / "run").exists()


def test_a_declared_stage_is_no_part_of_another_whatever_its_name():
    spec = """model M {
      input x: scalar
      stage h_linear = linear(x, width=2)
      stage h = linear(linear(h_linear, width=2), width=2)
      output y: scalar = linear(h)
      train { epochs = 1 } }"""
    data = pd.DataFrame({"x": np.arange(12.0), "y": np.arange(12.0) % 5})
    first = gdldsl.train(spec, data, "first")
    run = gdldsl.train(spec, data, "run", init=first, freeze="h")
    names = "h_linear.", "h_linear_2.", "h."
    assert [is_same(stage(run, n), stage(first, n)) for n in names] == [False, True, True]


def test_what_any_earlier_run_trained_on_is_no_unseen_test(first):
    second = gdldsl.train(TABLE, rows(2), "second", test=rows(1), init=first)
    assert second.metrics["repeats"] == 0
    test = rows(0)[:3] + rows(1)[:7] + rows(2)[:2]
    third = gdldsl.train(TABLE, rows(3), "third", test=test, init=second, precision=64)
    assert (third.metrics["repeats"], third.metrics["tested"]) == (5, 12)
    errors = third.predict(rows(1)[:7])["y"].numpy() - [row["y"] for row in rows(1)[:7]]
    assert third.metrics["test_without_repeats"]["y"]["mae"] == pytest.approx(abs(errors).mean())


def test_a_potential_keeps_its_offsets_by_species_and_knows_a_turned_molecule():
    old, settings = molecules(24), {"optimizer": "adam", "epochs": 1, "batch_size": 8}
    first = gdldsl.train(FORCES, old[:8], "first", test=old[8:12], settings=settings)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    new = [m | {"kind": 2 - m["kind"][::-1], "x": m["x"][::-1] @ turn + 1} for m in old]
    spec = FORCES.replace("category(3)", 'category(["2", "1", "0"])')
    options = {"test": new[5:11], "init": first, "freeze": "energy", "settings": settings}
    run = gdldsl.train(spec, new[12:], "run", **options)
    assert run.metrics["repeats"] == 3
    assert torch.equal(run.model._offsets_energy.bits.flip(0), first.model._offsets_energy.bits)
    assert is_same(stage(run, "energy_local"), stage(first, "energy_local"))
    assert not is_same(stage(run, "near.layer"), stage(first, "near.layer"))


def test_in_one_graph_only_the_rows_with_training_targets_are_repeats():
    spec = """model G { domain nodes = set()  domain links = edges(nodes)  input x: scalar on nodes
      output y: scalar on nodes = linear(x, within=along(links))  train { epochs = 1 } }"""
    x, place = np.random.default_rng(0).normal(size=40), np.arange(40)
    graph = {"x": x, "y": x, "links": np.stack([place, (place + 1) % 40])}
    first = gdldsl.train(spec, [graph | {"test_mask": place < 10}], "first")
    run = gdldsl.train(spec, [graph | {"test_mask": place < 14}], "run", init=first)
    assert (run.metrics["repeats"], run.metrics["tested"]) == (4, 14)


WORDS = """model W {
  input word: category(5, other=true, missing=true)
  input x: scalar
  stage vectors = linear(word, width=3)
  output y: scalar = linear(vectors, x)
  train { epochs = 1 }
}"""


def test_a_vocabulary_keeps_the_words_that_few_samples_lack():
    def table(words, seed):
        x = np.random.default_rng(seed).normal(size=len(words) * 10)
        return pd.DataFrame({"word": words * 10, "x": x, "y": x})

    old = table(["a", "a", "a", "b", "b", "c", "c", "d", None], 0)
    first = gdldsl.train(WORDS, old, "first", test=table(["a"], 1))
    few, test, still = table(["new", "d"], 2), old[:4], {"learning_rate": 1e-12}
    run = gdldsl.train(WORDS, few, "run", test=test, init=first, settings=still)
    assert run.metrics["repeats"] == 4
    kept = pd.DataFrame({"word": ["a", "d", "never"], "x": 0.0})
    torch.testing.assert_close(run.predict(kept)["y"], first.predict(kept)["y"])
    before, after = (each.model.vectors.from_word.weight for each in (first, run))
    assert torch.allclose(after[:, -1], before[:, -1]) and not torch.allclose(after, before)
    frozen = gdldsl.train(WORDS, few, "frozen", init=first, freeze="vectors")
    assert is_same(stage(frozen, "vectors."), stage(first, "vectors."))


def test_a_released_run_serves_and_its_data_is_said_to_be_unknown(gdlc):
    with tarfile.open(ROOT / "tests/fixtures/released/archives/folds.tar.xz") as archive:
        archive.extractall(filter="data")
    line = "train run/spec.gdl --data old.npz --out new --epochs 1 --init run --freeze y_local"
    said = gdlc(line)
    assert "from the first of this run's 3 models: `y_local` (frozen), `y`" in said
    old, new = map(gdldsl.open_run, ("run", "new"))
    assert is_same(stage(new, "y_local."), stage(old, "y_local."))
    assert score_lines(new.metrics)[0].startswith("test, which `run` may have trained on: ")
