"""Each front end's Triton kernels in the interpreter, against its plain formula."""

import functools

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from tests.kernels.interpreter import behind_the_gate, without_the_gate  # isort: skip

from gdldsl.compiler import compile_text
from gdldsl.kernels import paths
from gdldsl.kernels.cuda.layout import Layout
from gdldsl.kernels.gate import trial
from gdldsl.runtime.geometry.products import Coupling
from gdldsl.runtime.geometry.search import within_radius
from gdldsl.runtime.segments import Segments
from tests.kernels.drawn_programs import derivatives
from tests.kernels.support import class_of, linked

NAMES = "Interaction", "EdgeEmbedder", "Product", "Dense", "GraphCache", "ChebyshevFilter"
NAMES += "mlp_messages", "attention_messages", "max_neighbours", "Repulsion"
SCALE = Coupling((1, 2, 2), ((0, 0, 0, 1.0), (0, 1, 1, 1.0)))
CROSS = Coupling((2, 2, 1), ((0, 1, 0, 1.0), (1, 0, 0, -1.0)))
ROUTES = [(1, 1, 0, CROSS), (0, 1, 1, SCALE)]
# The first node is a hub, and the last hears nothing.
EDGES = torch.tensor([[0, 1, 2, 3, 1, 2, 3, 3, 0, 1, 3], [0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 2]])
SPEC = """
model Net {
  input x: scalar[5]
  output y: scalar[2]
}
"""


def leaves(dtype, *shapes):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def interaction(module, dtype):
    layer, embed = module.Interaction(ROUTES, 3).to(dtype), module.EdgeEmbedder(1.5)
    (points,) = leaves(dtype, (4, 2))
    near = within_radius("at", points.detach(), Segments(torch.zeros(4, dtype=torch.int64), 1), 2)

    def interact(steps, s, v, *_):
        return layer([s, v], embed(near._replace(steps=steps)))

    states = leaves(dtype, (4, 1, 3), (4, 2, 3))
    return interact, [near.steps.requires_grad_(), *states, *layer.parameters()]


def repulsion(module, dtype):
    layer, points = module.Repulsion([(8, 0.66)], 1.2, 1.0, 1.0), torch.rand(4, 2, dtype=dtype)
    near = within_radius("at", points, Segments(torch.zeros(4, dtype=torch.int64), 1), 1.2)
    return lambda steps: layer(near._replace(steps=steps)), [near.steps.requires_grad_()]


def product(module, dtype):
    layer = module.Product(ROUTES, 3).to(dtype)
    return lambda s, v, w, _: layer([s, v], [s, w]), [
        *leaves(dtype, (4, 1, 3), (4, 2, 3), (4, 2, 3)),
        layer.weight,
    ]


def mlp(module, dtype):
    graph, edge_map = module.Graph(EDGES, 4, 4), module.Dense(2, 6, bias=False).to(dtype)

    def send(a, b, edge, _):
        return module.mlp_messages(a, b, graph, F.gelu, edge=edge, edge_map=edge_map)

    return send, [*leaves(dtype, (4, 6), (4, 6), (11, 2)), edge_map.weight]


def attention(module, dtype):
    graph = module.Graph(EDGES, 4, 4)
    send = functools.partial(module.attention_messages, graph=graph, activation=F.silu, heads=2)
    return lambda a, b, score: send(a, b, score=score), leaves(dtype, (4, 6), (4, 6), (6,))


def maxima(module, dtype):
    return lambda x: module.max_neighbours(x, module.Graph(EDGES, 4, 4)), leaves(dtype, (4, 3))


def chebyshev(module, dtype):
    maps = [module.Dense(3, 3, bias=False) for _ in range(3)]
    layer = module.ChebyshevFilter(maps, (3,)).to(dtype)
    matrix = module._Sparse(module.Graph(EDGES, 4, 4), torch.randn(11, dtype=dtype))
    return lambda x, *_: layer._sum(x, matrix), [*leaves(dtype, (4, 3)), *layer.parameters()]


def traced(module, dtype):
    model = class_of(compile_text(SPEC).code, "Net", module is linked(*NAMES, kernels=True))().to(
        dtype
    )
    return lambda x, *_: model(x), [*leaves(dtype, (3, 5)), *model.parameters()]


CASES = {
    interaction: {"edge embedding", "interaction", "radial table"},
    repulsion: {"repulsion"},
    product: {"product"},
    mlp: {"MLP messages"},
    attention: {"attention over edges"},
    maxima: {"the max of neighbours"},
    chebyshev: {"the Chebyshev filter"},
    traced: {"`Net.forward`"},
}


def derived(case, kernels):
    torch.manual_seed(0)
    function, inputs = case(linked(*NAMES, kernels=kernels), torch.float64)
    return derivatives(lambda xs: tree_leaves(function(*xs)), inputs)


def assert_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert (a - b).norm() <= 1e-8 * (1e-3 + b.norm())


@pytest.mark.parametrize("case", CASES)
def test_a_layer_is_its_formula_to_the_second_order(case, monkeypatch):
    # The interpreter's time goes by the tile, and a table has hundreds of rows.
    monkeypatch.setattr(Layout, "_rows", lambda layout: 16 if layout.owner else 256)
    monkeypatch.setattr(Layout, "build_seconds", lambda _: 0)
    with without_the_gate(), paths.recorded() as taken:
        found = derived(case, kernels=True)
    assert {path.work for path in taken if path.by == "generated"} >= CASES[case]
    assert_close(found, derived(case, kernels=False))


@pytest.mark.parametrize("case", CASES)
def test_a_right_kernel_passes_its_trials_in_float32(case, monkeypatch):
    """The gate asks the same of any back end, so the quicker one stands before it."""
    monkeypatch.setattr(trial._Trial, "slowness", lambda *_: "")
    function, inputs = case(linked(*NAMES, kernels=True), torch.float32)
    with behind_the_gate(), paths.recorded() as taken:
        for _ in range(2):  # the second call is tried to the second order
            derivatives(lambda xs: tree_leaves(function(*xs)), inputs)
    assert taken and [path for path in taken if path.by != "generated"] == []
