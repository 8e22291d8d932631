"""A method that is marked as row-wise computes the same as one kernel, or else stays as it is."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gdldsl.check.samples.draws import ORDINARY, draw_batch
from gdldsl.compiler import compile_text
from gdldsl.kernels import paths
from gdldsl.kernels.cpu import launch
from gdldsl.kernels.programs.builder import Builder
from gdldsl.kernels.programs.program import SHARED, Place, Tied
from gdldsl.kernels.programs.reference import evaluate
from gdldsl.kernels.programs.rows import Rows
from gdldsl.kernels.rowwise.methods import fused
from gdldsl.kernels.running import run
from tests.kernels.support import class_of
from tests.spec_drawing import valid_spec
from tests.support import randn, spec

SPECS = {
    "signed labels": """domain l = labels(3)  symmetry cycle(l, [0, 1]) & negate(x, y)
        input x: scalar[2] on l  output y: scalar on l = local(x, within=everywhere(l), depth=1,
        width=6)""",
    "free labels": """domain l = labels(3)  symmetry permute(l)  input x: scalar on l
        output y: scalar on l = local(x, within=everywhere(l), depth=1, width=4)""",
    "products": """domain s = space(2)  symmetry rotate(s)  input v: vector(s)[2]
        output y: vector(s) = local(v, depth=1, width=4)""",
}


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def derivatives(model, inputs, order):
    """The outputs, and then gradients of gradients."""
    inputs = {k: x.clone().requires_grad_(x.is_floating_point()) for k, x in inputs.items()}
    wanted = [x for x in (*inputs.values(), *model.parameters()) if x.requires_grad]
    found = [listed(model(**inputs))]
    for _ in range(order):
        loss = sum(y.sin().sum() for y in found[-1] if y is not None)
        found.append(torch.autograd.grad(loss, wanted, create_graph=True, allow_unused=True))
    return found


def paths_in_agreement(text, order):
    compiled = compile_text(text)
    torch.manual_seed(0)
    model, plain = (
        class_of(compiled.code, compiled.blueprint.name, kernels)().double().eval()
        for kernels in (True, False)
    )
    for x in plain.state_dict().values():
        x += 0.2 * torch.rand_like(x)
    model.load_state_dict(plain.state_dict())
    batch = draw_batch(compiled.blueprint, ORDINARY, 3)
    inputs = batch.fields | batch.edges | {f"{k}_batch": x for k, x in batch.parents.items()}
    with paths.recorded() as taken:
        with torch.no_grad():
            torch.testing.assert_close(model(**inputs), plain(**inputs))
        torch.testing.assert_close(*(derivatives(m, inputs, order) for m in (model, plain)))
    return taken


@pytest.mark.parametrize("name", SPECS)
def test_a_whole_model_is_one_kernel_with_the_same_derivatives(name):
    taken = paths_in_agreement(spec(SPECS[name]), 2 if name == "products" else 1)
    assert set(taken) == {("`M.forward`", "generated", "")}


@pytest.mark.parametrize("seed", range(4, 11))
def test_a_drawn_spec_computes_the_same(seed, monkeypatch):
    monkeypatch.setattr(launch, "launch", evaluate)  # to build them all would take a minute
    taken = paths_in_agreement(valid_spec(random.Random(seed)), 1)
    assert any(work.startswith("`") and by == "generated" for work, by, _ in taken)


def marked(body):
    """A module with the method `body` of rows [2, 6], and the same with that marked."""

    class Plain(nn.Module):
        forward = body

    class Marked(nn.Module):
        forward = fused(body)

    models = Plain(), Marked()
    weight, shift = nn.Parameter(randn(6, 6)), randn(2, 1)
    for model in models:
        model.weight, model.shift = weight, nn.Buffer(shift)
    return models


def moves(self, x):
    y = (x @ self.weight).tanh()
    mixed = y.mT.flatten(1) @ self.weight.repeat(2, 1)[:, :3]
    return y.mT, y.flip(-1)[:, 1], torch.cat([y[:, 0, ::2], mixed], 1), x, y.sum(1).repeat(1, 2)


def interleaves(self, x):
    y = (x[..., :3] * self.shift).exp()
    return y.mT.flatten(1) @ self.weight.T, (1 - x.square().mean((1, 2))[:, None] / y[:, 0]) ** -2


def activates(self, x):
    y = F.layer_norm(x, (6,), self.weight[0], self.weight[:, 1])
    return torch.add(F.gelu(y) - y.relu(), F.leaky_relu(y, 0.3), alpha=0.5) * x.new_full((6,), 3)


@pytest.mark.parametrize("body", [moves, interleaves, activates])
def test_torch_operations_keep_their_meaning(body):
    (plain, model), inputs = marked(body), {"x": randn(2, 5, 6).transpose(0, 1)}
    with paths.recorded() as taken:
        found = derivatives(model, inputs, 1)
    assert [path.by for path in taken] == ["generated"]
    torch.testing.assert_close(found, derivatives(plain, inputs, 1))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda self, x: (x - x.mean(0)).exp(), "one row reads another"),
        (lambda self, x: x.exp().exp().flip(0), "treats the rows differently"),
        (lambda self, x: x.exp().exp()[:1], "no numbers for each row"),
        (lambda self, x: x.exp() + torch.randn(6, dtype=x.dtype), "random numbers"),
        (lambda self, x: x.exp().cumsum(1), "no kernel computes `cumsum`"),
        (lambda self, x: x.exp().exp().mul_(2), "no kernel computes `mul_`"),
        (lambda self, x: x.exp().float().exp(), "computes in torch.float32 too"),
        (lambda self, x: x.exp().exp() * self.training, "fails on examples"),
        (lambda self, x: x.exp().repeat(1, 600, 1).exp().sum(2), "too long to build"),
        (lambda self, x: x.sum(1), "torch is as fast"),
    ],
)
def test_what_no_kernel_should_do_runs_as_it_is_written(body, reason):
    x, results = randn(5, 2, 6), []
    with paths.recorded() as taken:
        for model in marked(body):
            torch.manual_seed(0)
            results.append(model(x))
    assert torch.equal(*results)
    ((_, by, why),) = taken
    assert by == "plain"
    assert reason in why


@pytest.mark.parametrize(
    ("width", "after", "rows"),
    [(256, torch.tanh, 64), (6, lambda y: y, 1024)],
    ids=["wide", "lone"],
)
def test_a_product_may_need_many_rows(width, after, rows):
    plain, model = marked(lambda self, x: after(x @ self.weight))
    plain.weight = model.weight = nn.Parameter(randn(width, width), requires_grad=False)
    with paths.recorded() as taken:
        for x in (randn(1, width), randn(rows, width)):
            torch.testing.assert_close(model(x), plain(x))
    assert [path.by for path in taken] == ["plain", "generated"]


@pytest.mark.parametrize(("height", "width"), [(1, 1), (3, 5), (9, 150)])
def test_a_tied_product_is_that_with_the_expanded_matrix(height, width):
    rng = random.Random(0)
    terms = [(p, q, rng.randrange(2), rng.choice([-1, 1])) for p in range(4) for q in (0, 1, 3)]
    x, coordinates = randn(26, 4 * height), randn(2, height, width)
    expanded = x.new_zeros(4, height, 4, width)
    for p, q, block, sign in terms:
        expanded[p, :, q] = sign * coordinates[block]
    builder = Builder()
    rows = builder.load(Place(builder.operand(x.shape[1:])), 4 * height)
    matrix = Tied(builder.operand(coordinates.shape, SHARED), height, width, tuple(terms))
    builder.add_to(Place(builder.result([4 * width])), builder.tied(rows, matrix, 4 * width))
    for way in (run, evaluate):
        (found,) = way(builder.finish(), [x, coordinates], Rows(26))
        torch.testing.assert_close(found, x @ expanded.view(4 * height, -1))
    with pytest.raises(ValueError, match="lie within it"):
        builder.tied(rows, matrix, 3 * width)
