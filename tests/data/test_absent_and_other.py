"""`missing=true` and `other=true`: in the model, in the readers, and in training."""

import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import analyse_text, compile_text, model_of
from gdldsl.data.reading import read_dataset
from gdldsl.data.shards import parts_of, read_for_training
from gdldsl.diagnostics import GdlError
from gdldsl.training.feed import Feed
from gdldsl.training.rare_values import RareValues
from gdldsl.verify import check_model
from tests.editor.pages import gdlc
from tests.support import build, spec

NAN = float("nan")
PLAIN = """input x: scalar(missing=true) input kind: category(["a", "b"], missing=true)
input word: category(3, other=true, missing=true) output y: scalar"""


def read(tmp_path, text, body=PLAIN, name="data.csv", **options):
    (tmp_path / name).write_text(text)
    return read_dataset(tmp_path / name, analyse_text(spec(body)), **options)


def words_of(data, name="word"):
    return [data.record.classes[name][p] if p >= 0 else None for p in data.arrays[name].ravel()]


def test_an_absence_is_no_value_and_leaves_the_gradients_finite():
    model = build(PLAIN)
    x = torch.tensor([NAN, 0, 0, 0, 0, 0, 0], dtype=torch.float64, requires_grad=True)
    kind, word = torch.tensor([[0, 0, -1, 1, 0, 0, 0], [0, 0, 0, 0, -1, 1, 2]])
    y = model(x, kind, word)
    assert y.isfinite().all() and len(y.unique()) == 7
    y.sum().backward()
    assert x.grad[0] == 0 and all(p.grad.isfinite().all() for p in model.parameters())
    for wrong in (-2, 2):
        with pytest.raises(ValueError, match=f"kind: {wrong} is not -1 or a position from 0 to 1"):
            model(x, torch.full((7,), wrong), word)


def test_absences_keep_the_symmetry_and_the_checker_tries_them():
    body = """domain L = labels(3) symmetry shift(L) symmetry negate(x, y)
    input x: scalar(missing=true) on L input at: category(L, missing=true)
    output y: scalar on L = local(x, at, width=6, depth=1)"""
    compiled = compile_text(spec(body))

    class Filled(compiled.model_class()):
        def forward(self, x, at):
            return super().forward(x.nan_to_num(1.0), at)

    assert check_model(compiled.blueprint, compiled.model_class(), resize=model_of).passed
    assert not check_model(compiled.blueprint, Filled).passed


def test_explain_gives_the_declared_types(tmp_path):
    (tmp_path / "a.gdl").write_text(spec(PLAIN + " = linear(x, kind, word)"))
    status, text = gdlc(f"gdlc explain {tmp_path / 'a.gdl'}")
    assert status == 0 and "category(3, other=true, missing=true)" in text


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("input x: scalar output y: scalar(missing=true)", "only an input"),
        ("input x: category([1, 2], other=true) output y: scalar", "needs their number"),
        ('input x: scalar output y: category(3, other=true, extra=["z"])', "no `extra`"),
        ("input x: scalar(missing=true) output y: scalar = local(2 * x)", "no value to compute"),
        ("input x: scalar(missing=true) output y: scalar = local(x, lipschitz=1)", "jumps"),
        ("input m: scalar(missing=true)[2] output y: category(2, mask=m)", "may say neither"),
        ("input x: scalar(3) output y: scalar", "takes 0 positional"),
    ],
)
def test_what_has_no_meaning_is_refused(body, words):
    with pytest.raises(GdlError, match=words):
        analyse_text(spec(body))


def test_a_table_has_absences_only_where_they_are_declared(tmp_path):
    text = "x,kind,word,y\n,a,Na,1\n2,NA,007,2\nNaN,b,,3\n4,,7.0,4\n5,a,7,5\n6,a,Na,6\n"
    data = read(tmp_path, text)
    np.testing.assert_array_equal(data.arrays["x"], [NAN, 2, NAN, 4, 5, 6])
    assert data.arrays["kind"].tolist() == [0, -1, 1, -1, 0, 0]
    assert words_of(data) == ["Na", "<other>", None, "7", "7", "Na"]
    later = read(tmp_path, text.replace("Na,", "na,"), record=data.record)
    assert "`Na` and `na` as two values" in later.notes[0] and not data.notes
    for field in ("scalar(", '"b"], ', "other=true, "):
        with pytest.raises(GdlError, match="declared with `missing=true`"):
            read(tmp_path, text, PLAIN.replace(field + "missing=true", field + "missing=false"))


def test_arrays_and_frames_hold_the_values_themselves(tmp_path):
    blueprint = analyse_text(spec(PLAIN))
    for words in (np.array([900, -1, 900, 5, 5, 77]), np.array(["900", "", "900", "5", "5", "b"])):
        np.savez(tmp_path / "a.npz", x=[NAN] * 6, kind=[-1] * 6, word=words, y=range(6))
        data = read_dataset(tmp_path / "a.npz", blueprint)
        assert words_of(data) == ["900", None, "900", "5", "5", "<other>"]
    body = """domain atoms = set() input species: category(2, other=true) on atoms
    input spin: scalar(missing=true) output y: scalar"""
    frames = "2\ny=1 spin=2\nNa 0 0 0\nNa 1 0 0\n1\ny=2\nO 0 0 0\n"
    data = read(tmp_path, frames, body, "a.xyz")
    assert words_of(data, "species") == ["Na", "Na", "<other>"]
    np.testing.assert_array_equal(data.arrays["spin"], [2, NAN])


def test_classes_come_from_training_rows_alone_also_in_shards(tmp_path):
    body = "input word: category(3, other=true) input x: scalar output y: scalar"
    roles = np.array(["test"] * 6 + ["valid"] * 4 + ["train"] * 6)
    columns = {"word": np.array(list("ttttttvvvvabbccc")), "x": np.arange(16.0), "y": np.ones(16)}
    columns |= {f"y_{role}_mask": roles == role for role in set(roles)}
    for shard in (0, 1):
        np.savez(tmp_path / f"{shard}.npz", **{n: x[8 * shard :][:8] for n, x in columns.items()})
    (fold,), _ = split_data(read_for_training(tmp_path, analyse_text(spec(body))))
    found = [word for part in parts_of(fold.test.dataset) for word in words_of(part)]
    assert found == ["<other>"] * 11 + list("bbccc")


def test_training_shows_rare_values_as_other_and_never_an_absence(tmp_path):
    words = ["common"] * 200 + ["rare", ""]
    rows = (f"{i},a,{word},{i},train" for i, word in enumerate(words))
    text = "\n".join(["x,kind,word,y,split", *rows, "-1,a,common,0,test", "-2,a,common,0,valid"])
    (fold,), _ = split_data(read(tmp_path, text))
    batch = Feed(fold.train, torch.device("cpu")).batch(np.array([0, 200, 201]))
    rare_values = RareValues(fold.train, torch.device("cpu"))
    torch.manual_seed(0)
    drawn = torch.stack([rare_values(batch).arguments["word"] for _ in range(1000)])
    assert (drawn == 2).float().mean(0).tolist() == pytest.approx([0, 0.2, 0], abs=0.04)
    assert batch.arguments["word"].tolist() == [0, 1, -1]


def test_a_value_of_one_group_is_rare_and_is_hidden_in_all_its_rows(tmp_path):
    body = """domain p = set() input word: category(3, other=true) on p output y: scalar on p
    data { p = table("data.csv") } train { split_by = "group" }"""
    rows = [f"a,{i},0,train" for i in range(30)] + [f"b,{i},{i},train" for i in range(1, 31)]
    rows += [f"a,{i},{i},{'test' if i % 2 else 'valid'}" for i in range(40, 60)]
    (fold,), _ = split_data(read(tmp_path, "\n".join(["word,y,group,split", *rows]), body))
    batch = Feed(fold.train, torch.device("cpu")).batch(np.array([0]))
    rare_values = RareValues(fold.train, torch.device("cpu"))
    torch.manual_seed(0)
    hidden = torch.stack([rare_values(batch).arguments["word"] == 2 for _ in range(1000)])
    assert hidden[:, [0, 30]].float().mean(0).tolist() == pytest.approx([0.2, 0], abs=0.04)
    assert (hidden[:, :30] == hidden[:, :1]).all()


def test_a_run_scales_by_known_values_and_each_fold_reads_by_its_own_classes(tmp_path):
    body = PLAIN + " = linear(x, kind, word) output tag: category(3, other=true) = linear(word)"
    words = list("aaabbbcccddd")
    frame = pd.DataFrame({"x": [NAN, 990, 1010] * 4, "kind": "a", "word": words, "tag": words})
    frame["x"] += np.arange(12) / 100
    run = gdldsl.train(spec(body), frame.assign(y=range(12)), tmp_path / "run", folds=3, epochs=1)
    assert run.model.y.standardize_x.shift.item() == pytest.approx(1000, abs=10)
    classes = [fold.vocabularies for fold in run._stored.coverages]
    assert classes[0] != classes[1] or classes[0] != classes[2]

    x, kind = torch.tensor(frame["x"]).float(), torch.zeros(12, dtype=torch.int64)
    y, tag = torch.zeros(12), torch.zeros(12, 3)
    for model, own in zip(run.models, classes, strict=True):
        place = {word: position for position, word in enumerate(own["word"])}
        result = model(x, kind, torch.tensor([place.get(word, 2) for word in words]))
        y += result.y / 3
        for name, column in zip(own["tag"], result.tag.softmax(1).T, strict=True):
            tag[:, classes[0]["tag"].index(name) if name in classes[0]["tag"] else 2] += column / 3
    torch.testing.assert_close(run.predict(frame), {"y": y, "tag": tag}, atol=1e-4, rtol=1e-4)
    with pytest.raises(GdlError, match=r"sample 1 .*`kind` is absent, which training never saw"):
        run.predict(frame.assign(kind=["a", None] * 6))
