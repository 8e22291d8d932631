from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from gdldsl import GdlError
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import analyse_text, compile_text, model_of
from gdldsl.data.dataset import Subset
from gdldsl.data.reading import read_dataset
from gdldsl.lowering.descriptions import stage_summary
from gdldsl.training.feed import Feed
from gdldsl.training.scaling.calibration import calibrate
from gdldsl.verify import check_model
from tests.support import build, parameters, randn, spec

FIELDS = """
    domain a = set()  domain e = edges(a)  domain s = space(3)
    symmetry rotate(s)  symmetry mirror(s)
    input x: scalar[2] on a  input v: vector(s)[2] on a  input w: pseudovector(s)[2] on a
    input g: scalar  input c: category(3) on a
"""
LORENTZ = "domain s = space(1, 2)  symmetry boost(s)  input p: vector(s)  input t: tensor(s, 2)"
SIGNED = "input x: scalar  input z: scalar  symmetry negate(x)"
POINTS = "domain s = space(2)  symmetry translate(s)  input p: point(s)  input z: scalar"
SHEARED = "domain s = space(2)  symmetry matrix(s, [[0, -1], [1, -1]])  input v: vector(s)"


def test_each_operation_is_its_formula():
    x, v, w, g = randn(5, 2), randn(5, 2, 3), randn(5, 2, 3), randn(2)
    c, batch = torch.tensor([0, 2, 2, 1, 0]), torch.tensor([0, 0, 0, 1, 1])
    e = torch.tensor([[0, 1, 2, 4], [1, 2, 2, 3]])
    handed = (v * w).sum((1, 2))
    expected = {
        "vector(s)[2] on a = x * v": x[..., None] * v,
        "vector(s)[2] on a = v * g": g[batch, None, None] * v,
        "scalar[2] on a = 1 - 2 * x * x / 4": 1 - x**2 / 2,
        "pseudoscalar(s) on a = dot(v, w)": handed,
        "vector(s)[2] on a = tanh(dot(v, w)) * w": handed.tanh()[:, None, None] * w,
        "scalar on a = norm(v)": v.flatten(1).norm(dim=1),
        "vector(s)[3] on a = channels(v, [1, 0, 1])": v[:, [1, 0, 1]],
        "scalar[1] on a = channels(x, [1])": x[:, 1:],
        "vector(s) on a = channels(v, 0)": v[:, 0],
        "scalar[2] on e = source(x, e) - 2 * target(x, e)": x[e[0]] - 2 * x[e[1]],
        "scalar on e = dot(source(c, e), target(c, e))": (c[e[0]] == c[e[1]]).double(),
        "scalar[2] on a = exp(x)": x.exp(),
        "scalar[2] on a = log(1 + x * x)": (1 + x**2).log(),
        "scalar[2] on a = softplus(30 * x)": (1 + (30 * x).exp()).log(),
        "scalar[2] on a = sigmoid(x)": 1 / (1 + (-x).exp()),
        "category(2) on a = dot(x, x) - g": torch.stack([0 * handed, (x**2).sum(1) - g[batch]], 1),
        "category(2) = g - 1": torch.stack([0 * g, g - 1], 1),
        "category(2)[2] on e = source(x, e) - target(x, e)": torch.stack(
            [0 * x[e[0]], x[e[0]] - x[e[1]]], 2
        ),
    }
    model = build(FIELDS + "\n".join(f"output y{i}: {text}" for i, text in enumerate(expected)))
    assert parameters(model) == 0
    for text, found in zip(expected, model(x, v, w, g, c, e, a_batch=batch), strict=True):
        torch.testing.assert_close(found, expected[text], rtol=1e-12, atol=1e-12, msg=text)


def test_dot_has_the_signs_of_the_metric():
    model = build(f"{LORENTZ}  output m: scalar = dot(p, p)  output n: scalar = dot(t, t)")
    p, t, metric = randn(4, 3), randn(4, 3, 3), torch.tensor([1.0, -1, -1]).double().diag()
    m, n = model(p, t)
    torch.testing.assert_close(m, torch.einsum("ni,ij,nj->n", p, metric, p))
    torch.testing.assert_close(n, torch.einsum("nij,ik,jl,nkl->n", t, metric, metric, t))


def test_a_norm_has_finite_derivatives_at_zero():
    model = build(
        "input x: scalar[2]  output n: scalar = norm(x)  output d: scalar[2] = gradient(n, x)"
    )
    x = torch.tensor([[0.0, 0.0], [3.0, 4.0]], dtype=torch.float64, requires_grad=True)
    n, d = model(x)
    assert n.tolist() == [0, 5]
    np.testing.assert_allclose(d.detach(), [[0, 0], [0.6, 0.8]])
    np.testing.assert_allclose(torch.autograd.grad(d[:, 0].sum(), x)[0], [[0, 0], [0.128, -0.096]])


@pytest.mark.parametrize(
    ("output", "landed"),
    [
        ("scalar[2] on a = softplus(local(x))", ["scalar[2]"]),
        ("scalar[2] on a = g * softplus(local(x))", ["scalar[2]"]),
        ("scalar[2] on a = local(x) * x", ["scalar"]),
        ("scalar[2] = pool(exp(x + linear(x)), over=a)", ["scalar[2]"]),
        ("vector(s)[2] on a = sigmoid(local(g)) * v", ["scalar"]),
        ("vector(s) on a = sigmoid(local(x)) * local(v)", ["scalar", "vector"]),
        ("vector(s) on a = dot(v, w) * local(w)", ["pseudovector"]),
        ("vector(s)[2] on e = sigmoid(local(x)) * source(v, e)", ["scalar"]),
        ("category(3) on a = g * local(x)", ["category"]),
        ("category(2) on e = dot(source(h, e), target(h, e))", []),
        ("scalar[2] = local(pool(sigmoid(h) * h, over=a))", ["scalar", "scalar[2]"]),
    ],
)
def test_where_trainable_operands_land(output, landed):
    blueprint = analyse_text(spec(f"{FIELDS}  stage h = local(x)  output y: {output}"))
    assert [str(s.parts[0].typed) for s in blueprint.stages if s.projects_to] == landed
    assert Blueprint.from_json(blueprint.to_json()) == blueprint


def test_a_summary_has_all_arguments():
    blueprint = analyse_text(spec(f"{FIELDS}  output y: scalar on e = target(channels(x, 1), e)"))
    found = [stage_summary(stage) for stage in blueprint.stages]
    assert found == ["y_channels = channels(x, [1])", "y = target(y_channels, e)"]


def test_nested_gates_are_not_built_exponentially_often():
    nested = "x"
    for _ in range(15):
        nested = f"sigmoid(local({nested})) * x"
    blueprint = analyse_text(spec(f"input x: scalar  output y: scalar = {nested}"))
    assert len(blueprint.stages) == 45


@pytest.mark.parametrize(
    ("fields", "value", "code", "words"),
    [
        (FIELDS, "v * w", "E202", "one factor must be a scalar"),
        (FIELDS, "x * channels(v, [0, 1, 1])", "E202", "as many as the other"),
        (FIELDS, "dot(v, w) * c", "E202", "no type holds"),
        (FIELDS, "x / x", "E202", "only by a constant"),
        (FIELDS, "v + 1", "E202", "cannot add a number"),
        (FIELDS, "dot(x, v)", "E202", "same channels and components"),
        (FIELDS, "dot(x, local(x))", "E202", "learned features"),
        (FIELDS, "dot(local(x, width=4), local(x, width=6))", "E202", "4 and 6 numbers"),
        (FIELDS, "local(v, width=4) * local(w, width=4)", "E301", "continuous group"),
        (FIELDS, "channels(local(x), [0])", "E202", "learned features"),
        (FIELDS, "channels(v, [2])", "E108", "components are no channels"),
        (FIELDS, "x[1]", "E100", "channels(x, [0, 2])"),
        (FIELDS, "source(g, e)", "E201", "refine(..., to=a)"),
        (FIELDS, "x * source(x, e)", "E202", "`source`, `target`"),
        (FIELDS, "exp(v)", "E202", "takes scalars"),
        (FIELDS, "sigmoid(dot(v, w))", "E301", "use `tanh`"),
        (SIGNED, "softplus(x * z)", "E301", "changes the sign"),
        (SIGNED, "x + 1", "E202", "cannot add a number"),
        (POINTS, "z * p", "E301", "translate"),
        (POINTS, "dot(p, p)", "E301", "translate"),
        (POINTS, "norm(p)", "E301", "translate"),
        (SHEARED, "dot(v, v)", "E301", "change its metric"),
        (SHEARED, "norm(v)", "E301", "change its metric"),
        (LORENTZ, "norm(p)", "E301", "minus signs"),
        (LORENTZ, "norm(local(p, width=4))", "E301", "minus signs"),
    ],
)
def test_refusals(fields, value, code, words):
    on = " on a" * (fields is FIELDS)
    with pytest.raises(GdlError) as caught:
        compile_text(spec(f"{fields}\nstage h = {value}\noutput y: scalar{on} = local(h, width=4)"))
    (found,) = caught.value.diagnostics
    assert (found.code.value, found.span.text) == (code, f"stage h = {value}")
    assert words in f"{found.message} {found.remedy}"


def test_a_probability_is_no_logit():
    with pytest.raises(GdlError, match="remove `sigmoid`"):
        compile_text(spec("input x: scalar  output y: category(2) = sigmoid(local(x))"))


def test_no_readout_follows_a_function():
    with pytest.raises(GdlError, match="no weights follow a function"):
        compile_text(spec("input x: scalar  stage r = softplus(local(x))  output y: scalar[2] = r"))


@pytest.mark.parametrize(
    "body",
    [
        """domain L = labels(3)  symmetry shift(L) & negate(x, at=[0]) & negate(y, at=[0])
        input x: scalar on L  input z: scalar on L  stage h = local(x, z, width=6, depth=1)
        output y: scalar on L = tanh(x * z) * dot(h, h * linear(z, width=6)) * exp(-x * x)""",
        f"""{LORENTZ}  stage h = local(p, t, width=2, depth=1)
        output y: vector(s) = tanh(dot(h, h)) * p""",
        """domain s = space(3)  symmetry rotate(s)  symmetry mirror(s)  input v: vector(s)[2]
        output y: scalar = norm(local(v, width=2, depth=1, degree=2))""",
    ],
    ids=["signs", "boosts", "harmonics"],
)
def test_the_checker_finds_it_exact(body):
    compiled = compile_text(spec(body))
    assert check_model(compiled.blueprint, compiled.model_class(), resize=model_of).passed


def calibrated(tmp_path, body, **arrays):
    np.savez(tmp_path / "d.npz", **arrays)
    dataset, model = read_dataset(tmp_path / "d.npz", analyse_text(spec(body))), build(body).float()
    feed = Feed(Subset(dataset, dataset.labelled), torch.device("cpu"))
    calibrate(model, feed, np.random.default_rng(0))
    return model, feed


@pytest.mark.parametrize("level", [1e-4, 1e4])
@pytest.mark.parametrize(
    "value",
    ["exp(F)", "softplus(F)", "exp(F + log(z))", "F * z", "z * softplus(F)", "sigmoid(F) * F"],
)
def test_training_starts_near_the_targets_and_a_function_keeps_its_range(tmp_path, value, level):
    random = np.random.default_rng(0)
    x, z = random.normal(size=(200, 2)), random.uniform(1, 1.5, (200, 2))
    y = level * z * random.uniform(0.8, 1.2, (200, 2))
    body = "input x: scalar[2]  input z: scalar[2]  output y: scalar[2] = "
    model, _ = calibrated(tmp_path, body + value.replace("F", "linear(x)"), x=x, z=z, y=y)
    x, z = torch.tensor(x).float(), torch.tensor(z).float()
    assert 0.7 < model(x, z).mean() / y.mean() < 1.3
    assert (model(30 * x, z).min() >= 0) == ("exp" in value or "softplus" in value)


def test_a_sum_of_positive_terms_gets_no_offsets():
    body = "domain a = set()  domain s = space(2)  input p: point(s) on a  output y: scalar = "
    each = "output each: scalar on a = local(p, width=4) - exp(norm(p))"
    assert hasattr(build(f"{body} pool(each, over=a)  {each}"), "_offsets_y")
    assert not hasattr(build(f"{body} pool(softplus(local(p, width=4)), over=a)"), "_offsets_y")


def test_the_logarithm_of_a_negative_number_is_refused(tmp_path):
    text = spec("input x: scalar  stage h = log(x)  output y: scalar = linear(h)")
    good, bad = (pd.DataFrame({"x": np.arange(20.0) - shift, "y": range(20)}) for shift in (0, 2))
    run = gdldsl.train(text, good, tmp_path / "run", epochs=1)
    assert run.predict(good)["y"].isfinite().all()
    for job in (partial(gdldsl.train, text, out=tmp_path / "other"), run.predict):
        with pytest.raises(GdlError, match="`log` is taken of `x`, which is -2 in this data"):
            job(bad)
