"""`method="average"`, `external`, and `symmetrize`."""

import pytest
import torch
from torch import nn

import gdldsl
from gdldsl.compiler import compile_text
from gdldsl.verify import check_model
from tests.support import SPECS, build, randn, spec

TRIANGLE = "domain S = space(2)  domain L = labels(3)  symmetry rotate(S, order=3) & shift(L)\n"
GRAPH = "domain a = set()  domain e = edges(a)\n"


def written(tmp_path, body):
    (tmp_path / "m.gdl").write_text(spec(body))
    return tmp_path / "m.gdl"


@pytest.mark.parametrize(
    "body",
    [
        TRIANGLE + 'input v: vector(S) on L  output y: vector(S) on L = local(v, method="average")',
        TRIANGLE + GRAPH + "input v: vector(S) on a  input w: scalar on e, L  "
        'stage h = local(v, w, within=along(e), method="average")  output y: category(L) on a = h',
        TRIANGLE + 'input v: vector(S)  output y: vector(S) = external("block", v)',
        TRIANGLE
        + 'input v: vector(S) on L  output y: vector(S) on L = external("block", v, width=5)',
        TRIANGLE + "input v: vector(S)  stage h = local(v, width=6)  "
        'output y: vector(S) = local(h + external("block", h, width=6))',
        "domain L = labels(9)  symmetry permute(L)  symmetry negate(x, y)  input x: scalar on L  "
        'output y: scalar on L = external("block", x)',
    ],
)
def test_averaged_stages_pass_the_check(body):
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class())
    assert report.passed, report.render()


def test_a_block_on_invariant_features_runs_as_it_is():
    block, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh()), randn(4, 2)
    model = build(
        GRAPH + 'input x: scalar[2] on a  output y: scalar[3] on a = external("mine", x)',
        mine=block,
    )
    assert torch.equal(model(x, torch.zeros(2, 0, dtype=torch.int64)), block(x))
    assert (model.external_features, model.external_widths) == ({"mine": 2}, {"mine": 3})


def test_a_block_on_signed_features_is_averaged():
    block, x = nn.Sequential(nn.Linear(2, 3), nn.Tanh()), randn(4, 2)
    body = 'symmetry negate(x, y)  input x: scalar[2]  output y: scalar[3] = external("mine", x)'
    torch.testing.assert_close(build(body, mine=block)(x), (block(x) - block(-x)) / 2)


def test_a_block_of_the_wrong_width_is_named():
    model = build(
        'input x: scalar[2]  output y: scalar[3] = external("mine", x)', mine=nn.Identity()
    )
    with pytest.raises(ValueError, match=r"mine: .*\[n, 3\]"):
        model(randn(4, 2))


def test_symmetrize_is_the_mean_over_the_group(tmp_path):
    path = written(
        tmp_path,
        "domain G = grid(4, 4)  symmetry rotate(G)  "
        "input x: scalar[2] on G  output y: scalar[3] on G",
    )
    network, x = nn.Conv2d(2, 3, 3, padding=1).double(), randn(5, 2, 4, 4)
    turned = [network(x.rot90(k, (-2, -1))).rot90(-k, (-2, -1)) for k in range(4)]
    torch.testing.assert_close(gdldsl.symmetrize(network, path)(x), sum(turned) / 4)


@pytest.mark.parametrize(
    "body",
    [
        TRIANGLE + "input v: vector(S)[2] on L  input c: category(L)  input k: category(4)  "
        'output y: category(L, extra=["none"])[2]  output t: tensor(S, 2) on L',
        TRIANGLE
        + GRAPH
        + "input v: vector(S) on a  locality near = along(e)  output y: scalar on a, L",
        "domain L = labels(3)  symmetry permute(L)  symmetry negate(x)\n"
        "input x: scalar on L  input legal: scalar on L  output y: category(L, mask=legal)",
    ],
)
def test_symmetrize_makes_an_unconstrained_network_equivariant(body, tmp_path):
    path = written(tmp_path, body)
    lines = body.split("\n")
    plain = build(lines[0].split("symmetry")[0] + "\n".join(lines[1:]))
    with pytest.raises(AssertionError, match="fails symmetry"):
        gdldsl.assert_symmetric(plain, path)
    gdldsl.assert_symmetric(gdldsl.symmetrize(plain, path), path)


def test_symmetrize_refuses_an_endless_group():
    with pytest.raises(gdldsl.GdlError, match="translate"):
        gdldsl.symmetrize(nn.Linear(1, 2), SPECS / "periodic.gdl")


def test_an_averaged_stage_takes_a_large_graph(tmp_path):
    body = (
        "domain S = space(2)  symmetry rotate(S, order=3)  input v: vector(S) on a  "
        'output y: vector(S) on a = local(v, within=along(e), method="average")'
    )
    model = gdldsl.load(written(tmp_path, GRAPH + body))().double()
    v, e = torch.randn(10, 2, dtype=torch.float64), torch.randint(10, (2, 30))
    copies = model(v.repeat(400, 1), torch.cat([e + 10 * i for i in range(400)], 1))
    torch.testing.assert_close(copies, model(v, e).repeat(400, 1))
