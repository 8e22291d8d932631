"""The widths that the compiler chooses for stages that give none."""

import json
from unittest import mock

import numpy as np
import pytest
import torch

import gdldsl
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import compile_file, compile_text
from gdldsl.lowering import widths
from tests.editor.pages import gdlc
from tests.support import SPECS, build, parameters, spec

FLAT = "domain l = labels(20)  input x: scalar on l  locality all = everywhere(l)"
TURNED = "domain g = grid(dims=2)  symmetry shift(g)  symmetry rotate(g)  input x: scalar on g"


def chosen(body):
    return {name: each.width for name, each in compile_text(spec(body)).blueprint.widths.items()}


def test_of_the_examples_only_policy_is_narrowed():
    assert [path.stem for path in SPECS.glob("*.gdl") if compile_file(path).blueprint.widths] == [
        "policy"
    ]


@pytest.mark.parametrize(("labels", "width"), [(4, None), (5, 32), (16, 16), (17, 8)])
def test_a_matrix_between_labels_is_at_most_256_wide(labels, width):
    body = f"{FLAT.replace('20', str(labels))}  output y: scalar on l = local(x, within=all)"
    assert chosen(body).get("y") == width
    assert build(body).y.layers[0].across.weight.numel() == (labels * (width or 64)) ** 2


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        # 15 x 15 taps of 64 x 64 are under 2 ** 20 multiply-adds, and 17 x 17 are over.
        (f"{TURNED}  output y: scalar on g = local(x, within=window(g, 15))", {}),
        (f"{TURNED}  output y: scalar on g = local(x, within=window(g, 17))", {"y": 32}),
        # At the usual width it would pass the limit on weights.
        (f"{TURNED}  output y: scalar on g = local(x, within=window(g, 63), depth=16)", {"y": 16}),
        (
            """domain l = labels(6)  symmetry permute(l)  input x: scalar on l, l, l, l
            output y: scalar on l, l, l, l = local(x, within=everywhere(l), depth=1)""",
            {"y": 8},
        ),
        (f"{FLAT}  output y: scalar on l = local(x, within=all, width=64)", {}),
        # The matrix goes through as few channels at any width, so nothing would be saved.
        (f"{FLAT.replace('20', '100')}  output y: scalar on l = local(x, within=all)", {}),
        (f"{FLAT}  output y: scalar", {"features": 8, "y": 32}),
        (f"{FLAT}  output y: category(10)", {"features": 16}),
        (
            f"""{FLAT}  input z: scalar[40]
            output y: scalar = local(z, pool(local(x, within=all), over=l))""",
            {"y_local": 8},
        ),
        (
            f"""{FLAT}  stage mixed = local(x, within=all)  stage skip = linear(x)
            output y: scalar on l = local(mixed + skip, width=16)""",
            {"mixed": 8, "skip": 8},
        ),
    ],
)
def test_the_rule(body, expected):
    assert chosen(body) == expected


def test_the_parameters_of_policy_are_about_those_of_a_plain_network():
    plain = 18 * 256 + 257 * 256 + 257 * 13
    assert plain / 2 < parameters(gdldsl.load(SPECS / "policy.gdl")()) < 2 * plain


def test_a_blueprint_without_widths_has_the_usual_ones():
    document = json.loads(compile_file(SPECS / "policy.gdl").blueprint.to_json())
    assert Blueprint.from_json(json.dumps(document)).widths["features"].width == 8
    del document["widths"]
    assert Blueprint.from_json(json.dumps(document)).widths == {}


def test_a_run_keeps_its_widths_under_another_rule(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    body = "domain l = labels(2)  input x: scalar on l"
    text = spec(f"{body}  output y: scalar on l = local(x, within=everywhere(l), depth=1)")
    x = np.random.default_rng(0).normal(size=(20, 2))
    np.savez("data.npz", x=x, y=x[:, ::-1])
    with mock.patch.object(widths, "BUDGET", widths.BUDGET._replace(between_labels=256)):
        trained = gdldsl.train(text, "data.npz", "run", epochs=1, device="cpu").model.state_dict()
    assert trained["y.layers.0.across.weight"].numel() == 256
    assert not compile_text(text).blueprint.widths
    torch.testing.assert_close(gdldsl.open_run("run").model.state_dict(), trained)
    resumed = gdldsl.train(text, "data.npz", "run", epochs=1, device="cpu", resume=True)
    torch.testing.assert_close(resumed.model.state_dict(), trained)
    code, printed = gdlc("gdlc explain run/spec.gdl --weights run")
    assert code == 0 and "width 8 in place of 64" in printed
