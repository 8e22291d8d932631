"""A translation that is joined to another move holds with it, and neither holds alone."""

import pytest
import torch

from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import check_model
from tests.support import build, randn, spec


def test_an_antiperiodic_function():
    model = build(
        "domain S = space(1) symmetry translate(S, by=[1.5]) & negate(y) "
        "input x: point(S) output y: scalar"
    )
    x = randn(20, 1)
    assert model(x).std() > 1e-3
    torch.testing.assert_close(model(x + 1.5), -model(x), rtol=0, atol=1e-12)
    assert not torch.allclose(model(x + 1), model(x), atol=1e-4)


def test_a_glide_is_neither_a_translation_nor_a_mirror():
    model = build(
        "domain S = space(2) symmetry translate(S, by=[1, 0]) & mirror(S) "
        "input x: point(S) output y: scalar"
    )
    x, step, flip = randn(20, 2), torch.tensor([1.0, 0.0]), torch.tensor([1.0, -1.0])
    torch.testing.assert_close(model(x * flip + step), model(x), rtol=0, atol=1e-12)
    for moved in (x + step, x * flip):
        assert not torch.allclose(model(moved), model(x), atol=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        """domain S = space(3) domain a = set() input x: point(S) on a
        symmetry translate(S, by=[0, 0, 0.3]) & rotate(S, order=5)
        locality near = radius(x, 2) output y: vector(S) on a""",
        """domain S = space(2) input x: point(S)[2] output y: point(S)[2] output z: pseudoscalar(S)
        symmetry translate(S, by=[1, 0]) & mirror(S) symmetry translate(S, by=[0, 3])
        symmetry rotate(S, order=2)""",
        """domain S = space(1) domain L = labels(3) symmetry translate(S, by=[1]) & shift(L)
        input x: point(S) output y: category(L) = local(x, method="average")""",
        """domain G = grid(dims=1) symmetry approx(shift(G)) & negate(y) input x: scalar on G
        output y: scalar on G = local(x, within=window(G, 3))""",
    ],
    ids=["screw", "wallpaper", "labels", "approx"],
)
def test_joined_steps_pass_the_check(body):
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    assert report.passed, report.render()
