"""A large category is looked up: the values of the one-hot formula, with no one-hot made."""

import math
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.samples import draws, sizes
from gdldsl.check.symmetry.numerics import pulled_back
from gdldsl.compiler import compile_text
from gdldsl.lowering import scope
from tests.editor.pages import gdlc
from tests.support import build, spec

CLASSES = 67  # a prime, so that a size which it divides has an entry for each class
KIND = f"category({CLASSES})"
GRAPH = "domain a = set()  domain e = edges(a)  input x: scalar[2] on a"
EDGES = f"{GRAPH}  input c: {KIND} on e"
PLANE = "domain s = space(2)  symmetry rotate(s, order=4)  input v: vector(s) on a"
SWAPPED = "domain l = labels(3)  symmetry cycle(l, [0, 1])"
FREE = "domain l = labels(3)  symmetry permute(l)"
OPEN = "domain g = grid(dims=2)  symmetry shift(g)  symmetry rotate(g)"
SMALL = "width=4, depth=1"

CASES = {
    "channels": f"{GRAPH}  input c: {KIND}[2] on a  output y: scalar on a = local(x, c, {SMALL})",
    "sample": f"{GRAPH}  input c: {KIND}[2]  output y: scalar on a = local(x, c, {SMALL})",
    "tied": f"""{GRAPH} {PLANE}  input c: {KIND} on a
        output y: vector(s) on a = local(v, c, {SMALL})""",
    "edges": f"{EDGES}  output y: scalar on a = local(x, c, within=along(e), width=4)",
    "joined_edges": f"""{EDGES}  input w: scalar[2] on e  input d: {KIND}[2] on e
        output y: scalar on a = local(x, c, w, d, within=along(e), {SMALL}, message="attention")""",
    "tied_edges": f"""{EDGES} {PLANE}  input w: scalar on e
        output y: vector(s) on a = local(v, w, c, within=along(e), {SMALL})""",
    "linear_messages": f"""{EDGES}
        output y: scalar on a = local(x, c, within=along(e), {SMALL}, message="linear")""",
    "pairs": f"{EDGES}  output y: scalar on a = local(x, c, within=along(e), {SMALL}, order=2)",
    "capped": f"""{EDGES}  input d: {KIND} on a
        output y: scalar on a = local(x, c, d, within=along(e), {SMALL}, lipschitz=2)""",
    "linear": f"""{EDGES}  input d: {KIND} on a
        output y: scalar[2] on a = linear(x, c, d, within=[along(e), everywhere(a)])
        output z: scalar on e = linear(c, d)""",
    "labels": f"{SWAPPED}  input c: {KIND}[2] on l  output y: scalar on l = local(c, {SMALL})",
    "across": f"""{SWAPPED}  domain k = labels(2)  input c: {KIND}[2] on k, l
        output y: scalar[2] on k, l = linear(c, within=everywhere(k))
        output z: scalar on l = linear(c)""",
    "free": f"""{FREE}  input c: {KIND} on l, l
        output y: scalar on l, l = linear(c, within=everywhere(l))""",
    "moved_classes": f"""domain l = labels({CLASSES})  symmetry cycle(l, [0, 1])
        input c: category(l)[2]  output y: scalar = local(c, {SMALL})""",
    "averaged": f"""{SWAPPED}  input c: {KIND} on l
        output y: scalar on l = local(c, {SMALL}, method="average")""",
    "window": f"""{OPEN}  input c: {KIND}[2] on g
        output y: scalar on g = local(c, within=window(g, 3), {SMALL})
        output z: scalar on g = local(c, within=window(g, 3), {SMALL}, method="average")
        output whole: scalar = linear(c)""",
    "torus": f"""{FREE}  domain g = grid(3, 4, wrap=true)  symmetry shift(g)
        input c: {KIND} on l, g
        output y: scalar on l, g = linear(c, within=[window(g, 2), everywhere(l)])""",
    "placed": f"""domain g = grid(2, 3)  input c: {KIND} on g
        output y: scalar on g = linear(c, within=window(g, 3))""",
}  # fmt: skip
POOLED = f"""{SWAPPED}  domain a = set()  input c: {KIND}[2] on a, l
    output y: scalar = local(pool(c, over=[a, l]), {SMALL})
    output z: scalar on l = local(pool(c, over=a, by="mean"), {SMALL})
    output w: scalar on a = local(pool(c, over=l, by="max"), {SMALL})"""


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        self.seen.update(x.shape for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        return result


def run(compiled, samples):
    """The weights, the outputs, their gradients, and the shapes with an entry for each class."""
    torch.manual_seed(0)
    model = compiled.model_class()().double()
    blueprint = sizes.sized_blueprints(compiled.blueprint, {})[0]
    batch = draws.draw_batch(blueprint, draws.ORDINARY, samples)
    with Shapes() as shapes:
        results = list(ModelUnderTest(blueprint, model).differentiable(batch).values())
        factors = [torch.arange(x.numel()).view(x.shape).double().cos() for x in results]
        gradients = pulled_back(results, list(model.parameters()), factors)
    by_class = {shape for shape in shapes.seen if math.prod(shape) % CLASSES == 0}
    return (model.state_dict(), results, gradients), by_class


def with_one_hots(body):
    with mock.patch.object(scope, "INDICATED_CLASSES", math.inf):
        return compile_text(spec(body))


@pytest.mark.parametrize("name", CASES)
def test_a_lookup_equals_the_one_hot_formula_and_holds_nothing_for_each_row_and_class(name):
    looked_up, one_hot = compile_text(spec(CASES[name])), with_one_hots(CASES[name])
    (found, few), (expected, few_one_hot) = run(looked_up, 2), run(one_hot, 2)
    torch.testing.assert_close(found, expected, rtol=1e-11, atol=1e-12)
    assert run(looked_up, 3)[1] == few
    assert run(one_hot, 3)[1] != few_one_hot


def test_pooling_counts_what_the_one_hots_add_up_to():
    counted = compile_text(spec(POOLED))
    assert "self.indicate_c(" not in counted.code
    torch.testing.assert_close(run(counted, 3)[0], run(with_one_hots(POOLED), 3)[0])


def test_an_optimizer_for_dense_gradients_moves_only_the_rows_that_were_read():
    model = build("input c: category(50000)[2]  output y: scalar = linear(c, bias=false)")
    (weight,) = model.parameters()
    before, optimizer = weight.clone(), torch.optim.Adam([weight])
    y = model(torch.tensor([[7, 49_999]]))
    torch.testing.assert_close(y, weight[:, 7] + weight[:, 99_999])
    y.backward()
    optimizer.step()
    assert (weight != before).nonzero()[:, 1].tolist() == [7, 99_999]


def test_explain_draws_its_page_for_a_tied_lookup(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.gdl").write_text(spec(CASES["labels"]))
    code, printed = gdlc("gdlc explain m.gdl --html m.html --no-check")
    assert code == 0, printed
    assert "looked up in a table" in (tmp_path / "m.html").read_text()
