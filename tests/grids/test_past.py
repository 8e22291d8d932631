"""`past`: what a cell reads, prefixes, which outputs are causal, and what is refused."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from gdldsl import GdlError
from gdldsl.blueprint.causality import is_causal
from gdldsl.compiler import compile_text
from gdldsl.runtime.grid.past import attend_to_past
from tests.grids.test_axes import SCALARS, read_cells
from tests.kernels.support import linked
from tests.support import build, randn, spec

RECENT = "local(x, within=past(G, 2), depth=1, width=4)"


@pytest.mark.parametrize(
    ("within", "rows", "columns"),
    [
        ("past(G, 3)", [2, 3, 4], [2]),
        ("past(G, 2, axis=-1, dilation=2)", [4], [0, 2]),
        ("[window(G, 3), past(G, 2)]", [3, 4], [1, 2, 3]),
        ("past(G)", range(5), [2]),
        ("[past(G), window(G, 3)]", range(5), [1, 2, 3]),
    ],
)
def test_a_layer_reads_its_box(within, rows, columns):
    model = build(f"domain G = grid(7, 5)  {SCALARS} = local(x, within={within}, depth=1, width=8)")
    assert read_cells(model, (7, 5), (4, 2)) == set(itertools.product(rows, columns))


def test_attention_scores_a_key_by_its_step_from_the_query():
    torch.manual_seed(0)
    query, key, value = randn(3, 1, 6, 4)
    rates = torch.tensor([1, 0.01], dtype=torch.float64)
    q, k = (torch.complex(x[0, :, :2], x[0, :, 2:]) for x in (query, key))
    for t, found in enumerate(attend_to_past(query, key, value, -2, (6,), 0, 1)[0]):
        turns = torch.exp(1j * (t - torch.arange(t + 1))[:, None] * rates)
        scores = (q[t] * k[: t + 1].conj() * turns).real.sum(1) / 2
        torch.testing.assert_close(found, scores.softmax(0) @ value[0, : t + 1])


def test_fused_attention_gives_the_formula_and_two_derivatives():
    inputs = [x.requires_grad_() for x in randn(3, 2, 12, 2, 6)]

    def derivatives(attend):
        y = attend(*inputs, -3, (3, 4), 1, 2)
        first = torch.autograd.grad(y.sin().sum(), inputs, retain_graph=True)
        (recorded,) = torch.autograd.grad(y.sin().sum(), inputs[0], create_graph=True)
        return y, first, torch.autograd.grad(recorded.square().sum(), inputs)

    fused = linked("attend_to_past").attend_to_past
    torch.testing.assert_close(derivatives(fused), derivatives(attend_to_past))


def test_a_cell_gets_the_last_block_that_has_ended():
    model = build(
        f"domain G = grid(dims=1)  {SCALARS} = coarsen(x, by=3)  output z: scalar on G = {RECENT}"
    )
    x = randn(2, 8)
    blocks = F.pad(F.avg_pool1d(x, 3), (1, 0))
    torch.testing.assert_close(model(x).y, blocks[:, [0, 0, 1, 1, 1, 2, 2, 2]])


@pytest.mark.parametrize(
    "domain",
    [
        "grid(11, 3)",
        "grid(dims=2)",
        "grid(11, 3, wrap=[false, true])  symmetry shift(G, axis=1)",
        "grid(dims=2)  symmetry shift(G, axis=0, by=2) & negate(x, y)",
    ],
)
def test_the_result_on_a_prefix_is_the_prefix_of_the_result(domain):
    far = "past(G, 2)" if "negate" in domain else "past(G)"
    model = build(
        f'domain G = {domain}  stage a = coarsen({RECENT}, by=[2, 1], aggregate="max")  '
        'stage b = local(coarsen(a, by=[3, 1], aggregate="attention"), '
        f'within=[{far}, window(G, 3)], depth=1, width=4, norm="layer")  '
        f"{SCALARS} = local(x, a, b, depth=1, width=4)"
    )
    x = randn(2, 11, 3)
    whole = model(x)
    for length in range(1, 11):
        torch.testing.assert_close(model(x[:, :length]), whole[:, :length], rtol=0, atol=1e-12)


def test_a_fixed_grid_takes_prefixes_only_if_every_output_is_causal():
    body = f"domain G = grid(6)  input w: scalar on G  {SCALARS} = w + {RECENT}"
    with pytest.raises(ValueError, match="x: expected a prefix of 4 cells"):
        build(body)(randn(1, 4), randn(1, 3))
    with pytest.raises(ValueError, match=r"expected the shape \[rows, 6\]"):
        build(body)(randn(1, 7), randn(1, 7))
    with pytest.raises(ValueError, match=r"expected the shape \[rows, 6\]"):
        build(body + "  output z: scalar = pool(x, over=G)")(randn(1, 4), randn(1, 4))


@pytest.mark.parametrize(
    ("value", "causal"),
    [
        (f"x * sigmoid({RECENT})", True),
        (f"local(coarsen({RECENT}, by=2), pool(w, over=G), width=4)", True),
        (f"local({RECENT}, within=window(G, 1), width=4)", True),
        (f"local({RECENT}, within=window(G, 2), width=4)", False),
        (f"local({RECENT}, within=everywhere(G), width=4)", False),
        ("local(x - pool(x, over=G), within=past(G), width=4)", False),
        ("local(x, pool(x, over=G), within=past(G, 2), width=4)", False),
    ],
)
def test_an_output_is_causal_where_its_jacobian_is_triangular(value, causal):
    body = f"domain G = grid(6)  input w: scalar on G  {SCALARS} = {value}"
    compiled, w = compile_text(spec(body)), randn(1, 6)
    model = compiled.model_class()().double()
    jacobian = torch.autograd.functional.jacobian(lambda x: model(w, x), randn(1, 6)).view(6, 6)
    assert is_causal(compiled.blueprint, "y", "x") == causal == (not jacobian.triu(1).any())
    warned = [
        "`y` is not causal: here it reads later cells of `x`" in w.message
        for w in compiled.warnings
    ]
    assert any(warned) != causal


@pytest.mark.parametrize(("depth", "causal"), [(1, True), (2, False)])
def test_a_set_without_cells_carries_the_future_back(depth, causal):
    body = (
        "domain a = set()  domain b = set()  domain e = edges(a, b)  domain G = grid(4)  "
        "input x: scalar on a, G  input v: scalar on b  output y: scalar on a, G = "
        f"local(x, v, within=[along(e), past(G, 2)], depth={depth}, width=4)"
    )
    compiled, v, edges = compile_text(spec(body)), randn(1), torch.zeros(2, 1, dtype=torch.int64)
    model = compiled.model_class()().double()
    jacobian = torch.autograd.functional.jacobian(lambda x: model(x, v, edges), randn(1, 4))
    assert is_causal(compiled.blueprint, "y", "x") == causal
    assert jacobian.view(4, 4).triu(1).any() != causal


def test_moving_points_attend_to_earlier_vectors_and_take_their_steps_moment_by_moment():
    model = build(
        "domain a = set()  domain e = edges(a)  domain G = grid(dims=1)  domain S = space(2)  "
        "symmetry rotate(S)  symmetry translate(S)  input p: point(S) on a, G  "
        "output v: vector(S) on a, G = local(p, within=[along(e), past(G)], width=4)"
    )
    p, edges = randn(2, 2, 5), torch.tensor([[0, 1], [1, 0]])
    whole = model(p, edges)
    torch.testing.assert_close(model(p[..., :3], edges), whole[..., :3])
    p[..., 0] *= -1  # a half turn of the first moment alone
    assert not torch.allclose(model(p, edges)[..., 4], whole[..., 4])


@pytest.mark.parametrize(
    ("domain", "value", "reason"),
    [
        ("grid(4, wrap=true)", RECENT, "comes before every other"),
        ("grid(4)  symmetry mirror(G)", RECENT, "reverses or turns axis 0"),
        ("grid(4, 4)  symmetry transpose(G)", RECENT, "reverses or turns axis 0"),
        ("grid(4)  symmetry shift(G)", "local(x, within=past(G))", "no shift along axis 0"),
        ("grid(4)", "local(x, within=past(G, axis=1))", "has no axis 1"),
        ("grid(4)", "local(x, within=past(G, dilation=2))", "`dilation` has no meaning"),
        ("grid(4)", "local(x, within=[past(G, 2), everywhere(G)])", "that `past` hides"),
        ("grid(4, 4)", "local(x, within=[past(G), past(G, axis=1)])", "this names two"),
        ("grid(4)", "linear(x, within=past(G))", "not linear"),
        ("grid(4)", "local(x, within=past(G), lipschitz=1)", "is attention"),
        ("grid(4)", 'local(x, within=past(G), aggregate="max")', "`aggregate` has no meaning"),
    ],
)
def test_what_cannot_be_causal_is_refused(domain, value, reason):
    with pytest.raises(GdlError, match=rf"^<spec>:2:\d+: error.*{reason}"):
        compile_text(spec(f"domain G = {domain}  {SCALARS} = {value}"))
