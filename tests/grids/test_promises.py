"""What is declared holds, nothing else does, and the rest is refused."""

import pytest
import torch

from gdldsl import GdlError
from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import check_model
from tests.support import build, randn, spec

IMAGES = "domain G = grid(dims=2)  symmetry shift(G, by=2)  symmetry rotate(G)  "
NEAR = "within=window(G, 3), width=8"


@pytest.mark.parametrize(
    "body",
    [
        IMAGES + "domain a = set()  input x: scalar on a, G  output y: vector(G) on a, G = "
        "local(x, within=[window(G, 3), everywhere(a)], width=8, depth=1)",
        IMAGES
        + f'input x: vector(G) on G  output y: scalar on G = local(x, {NEAR}, method="average")',
        IMAGES
        + f'input x: scalar on G  output y: scalar on G = local(x, {NEAR}, message="attention")',
        IMAGES + f"input x: vector(G) on G  output y: vector(G) on G = "
        f'local(x, {NEAR}, dropout=0.3, norm="layer")',
        IMAGES + "input wall: scalar on G  input goal: category(G)  "
        f'output step: category(G, extra=["stay"], mask=wall) = local(wall, goal, {NEAR})',
        "domain G = grid(4, 4, 4, wrap=true)  symmetry shift(G)  symmetry rotate(G)  "
        f"input x: vector(G) on G  output y: pseudovector(G) on G = local(x, {NEAR}, depth=1)",
        IMAGES + "input wall: scalar on G  input goal: category(G)  locality near = window(G, 3)  "
        "output distance: scalar on G  output length: scalar",
        "domain G = grid(2, 4, 4)  symmetry rotate(G, plane=[1, 2])  input x: scalar on G  "
        f"output y: vector(G) on G = local(x, {NEAR})",
        "domain G = grid(4, 4)  symmetry mirror(G)  input x: scalar on G  "
        f"output move: category(G) on G = local(x, {NEAR})",
        "domain G = grid(12, wrap=true)  domain L = labels(3)  symmetry shift(G) & shift(L)  "
        f"input x: category(L) on G  output y: category(L) = pool(local(x, {NEAR}), over=G)",
        "domain G = grid(dims=1)  domain L = labels(4)  symmetry shift(G)  symmetry permute(L)  "
        "input x: scalar on L, G  output y: scalar on L, G = "
        "local(x, within=[window(G, 3), everywhere(L)], width=4)",
    ],
)
def test_grids_combine_with_the_rest(body):
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    assert report.passed and not report.inconclusive, report.render()


@pytest.mark.parametrize("grid", ["grid(9, 9)", "grid(dims=2)", "grid(70, 70)"])
def test_without_a_shift_a_cell_knows_where_it_is(grid):
    body = f"domain G = {grid}  symmetry rotate(G)  input x: scalar on G  "
    body += f"output y: scalar on G = local(x, {NEAR}, depth=1)"
    x = torch.zeros(1, *[70 if "70" in grid else 9] * 2, dtype=torch.float64)
    assert build(body)(x)[0, 2:-2, 2:-2].std() > 1e-4
    assert build(body + "  symmetry shift(G)")(x)[0, 2:-2, 2:-2].std() < 1e-14


def test_without_a_mirror_it_tells_left_from_right():
    model, x = (
        build(IMAGES + f"input x: scalar on G  output y: scalar on G = local(x, {NEAR})"),
        randn(1, 6, 6),
    )
    assert (model(x.flip(2)) - model(x).flip(2)).abs().max() > 0.01


def test_neither_half_of_a_joined_shift_holds_alone():
    model = build(
        "domain G = grid(8, wrap=true)  symmetry shift(G) & negate(x)  input x: scalar on G  "
        f"output y: scalar = local(pool(local(x, {NEAR}), over=G))"
    )
    x = randn(1, 8)
    torch.testing.assert_close(model(-x.roll(1, 1)), model(x))
    assert min((model(moved) - model(x)).abs() for moved in (-x, x.roll(1, 1))) > 1e-6


@pytest.mark.parametrize("options", ["", ', message="attention"', ', aggregate="max"'])
def test_each_layer_reaches_one_window(options):
    model = build(
        IMAGES + f"input x: scalar on G  output y: scalar on G = local(x, {NEAR}, depth=3{options})"
    )
    x = randn(1, 11, 11).requires_grad_()
    heard = torch.autograd.grad(model(x)[0, 5, 5], x)[0][0] != 0
    assert heard[2:9, 2:9].all() and heard.sum() == 49


def test_no_samples_give_no_results():
    body = IMAGES + "input x: scalar[2] on G  output y: category(3) on G = "
    model = build(body + f"local(x, refine(local(coarsen(x, by=2), {NEAR})), {NEAR})")
    assert model(randn(0, 2, 5, 4)).shape == (0, 3, 5, 4)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (IMAGES + "output y: scalar on G = local(x, within=window(G, 2))", "has no centre cell"),
        (IMAGES + "output y: vector(G) on G = local(x)", "(?s)forces `y` to zero.*`window`"),
        (
            IMAGES + "output y: pseudoscalar(G) on G = "
            "linear(x, within=window(G, 3), bias=false)  symmetry mirror(G)",
            "no linear map",
        ),
        (IMAGES + "output y: scalar on G = linear(x, within=everywhere(G))", "reads all others"),
        (IMAGES + "input c: category(G)  output y: scalar = local(c)", "weights for each cell"),
        ("domain G = grid(dims=2)  output y: scalar on G = linear(x)", "neither a shift"),
        (
            "domain G = grid(4, wrap=true)  symmetry shift(G)  output y: scalar on G = "
            "linear(x, within=window(G, 5))",
            "wider than the grid",
        ),
        (
            "domain G = grid(dims=1)  symmetry shift(G) & negate(x)  output y: scalar",
            "where the grid ends",
        ),
        (
            "domain G = grid(dims=2)  symmetry rotate(G, order=8)  output y: scalar",
            r"approx\(rotate",
        ),
        (
            "domain G = grid(dims=2)  symmetry approx(rotate(G, order=8))  "
            f'output y: scalar on G = local(x, {NEAR}, method="average")',
            "cannot turn the windows",
        ),
        (
            "domain G = grid(dims=2)  output y: scalar on G = local(x, within=window(G, 65))",
            "4,096 cells",
        ),
        (
            "domain G = grid(dims=2)  domain H = grid(dims=1)  output y: scalar on H",
            "gives its size",
        ),
    ],
)
def test_what_cannot_be_exact_or_complete_is_refused(body, message):
    with pytest.raises(GdlError, match=message):
        compile_text(spec(body + "  input x: scalar on G"))
