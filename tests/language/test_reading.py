"""Specs as people save them, and the blueprint as JSON."""

import json

import pytest

from gdldsl import GdlError
from gdldsl.analysis import rebind
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import analyse_text, compile_file, compile_text
from tests.support import BUILT, SPECS, spec

MUTAG = (SPECS / "mutag.gdl").read_text()


@pytest.mark.parametrize("path", sorted(SPECS.glob("*.gdl")), ids=lambda path: path.stem)
def test_every_example_is_built_without_warnings(path):
    assert path.stem in BUILT
    assert compile_file(path).warnings == ()


@pytest.mark.parametrize(
    "saved",
    [
        MUTAG.replace("\n", "\r\n").encode("utf-8-sig"),
        ("# Größe, café\n" + MUTAG).encode(),
        ("# Größe, café\n" + MUTAG).encode("cp1252"),
        MUTAG.replace("  ", "\t").encode(),
        MUTAG.replace("  ", "\u00a0").encode(),
        MUTAG.replace("width=width)", "width=width,\n)").encode(),
    ],
    ids=["windows", "accents", "code page", "tabs", "no-break spaces", "trailing comma"],
)
def test_saving_differently_changes_nothing(saved, tmp_path):
    (tmp_path / "m.gdl").write_bytes(saved)
    assert compile_file(tmp_path / "m.gdl").code == compile_text(MUTAG).code


def test_utf16_is_named_as_the_cause(tmp_path):
    (tmp_path / "m.gdl").write_bytes(MUTAG.encode("utf-16"))
    with pytest.raises(GdlError, match="save the file as UTF-8"):
        compile_file(tmp_path / "m.gdl")


def test_statements_come_in_any_order():
    lines = [
        "const w = 2 * v",
        "const v = 4",
        "domain a = set()",
        "input x: scalar[v] on a",
        "stage h = local(x, width=w)",
        "output y: scalar = pool(h, over=a)",
    ]
    assert analyse_text(spec("\n".join(lines))) == analyse_text(spec(" ".join(reversed(lines))))


@pytest.mark.parametrize("name", BUILT)
def test_blueprint_round_trips(name):
    blueprint = compile_file(SPECS / f"{name}.gdl").blueprint
    assert Blueprint.from_json(blueprint.to_json()) == blueprint


def test_blueprint_of_a_newer_format_or_with_code_in_a_name_is_refused():
    document = json.loads(analyse_text(MUTAG).to_json())
    with pytest.raises(ValueError, match="format 3"):
        Blueprint.from_json(json.dumps(document | {"version": 3}))
    with pytest.raises(ValueError, match="must be a name"):
        Blueprint.from_json(json.dumps(document | {"name": "M(); import os"}))


def test_set_overrides_constants_and_training_options():
    blueprint = compile_text(MUTAG, ["width=4*2", "epochs=3"]).blueprint
    assert blueprint.stages[0].operation.width == 8
    assert blueprint.train.epochs == 3
    train = compile_text(MUTAG, ["monitor=mutagenic/auc", "split_by=Patient ID"]).blueprint.train
    assert (train.monitor, train.split_by) == ("mutagenic/auc", "Patient ID")
    for setting, words in [
        ("widht=3", "did you mean `width`"),
        ("width", "`=`"),
        ("width=1/0", "--set"),
    ]:
        with pytest.raises(GdlError, match=words):
            compile_text(MUTAG, [setting])


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("3", 3),
        ("body mass (kg)", "body mass (kg)"),
        ('"3"', "3"),
        ("range(0, 6, 2)", (0, 2, 4)),
        ("[a, b]", ("a", "b")),
        ('["a", 1]', ("a", 1)),
        ("a, 1", ("a", 1)),
        ("x-1", "x-1"),
    ],
)
def test_bind_takes_sources_as_a_shell_leaves_them(text, source):
    assert rebind(analyse_text(MUTAG), [f"element={text}"]).data["element"] == source
