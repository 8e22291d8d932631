"""The upper bound is never below the norm of a Jacobian, and says why where there is none."""

import pytest
import torch
import torch.nn.functional as F

from gdldsl.check.audit.auditor import examine
from gdldsl.check.audit.lipschitz.bounds import upper_bound
from gdldsl.check.audit.lipschitz.rules import SLOPES, Unbounded
from tests.check.audit.support import generated

RANDOM = torch.Generator().manual_seed(0)
W, K, V = (
    torch.randn(shape, dtype=torch.float64, generator=RANDOM)
    for shape in [(6, 6), (4, 2, 3, 3), (6,)]
)
INDEX = torch.tensor([0, 0, 0, 2, 2, 5])


def in_place(x):
    y = x.clone()
    row = y[0]
    y.mul_(3)
    y[1:3] += row
    return row + y[1]


def into_empty(x):
    y = x.new_empty(12, 6)
    torch.mm(x, W, out=y[:6])
    y[6:] = 4 * x
    return y


def image(x):
    return torch.stack([x, x.T])[None]


FUNCTIONS = {
    "matrix": lambda x: F.linear(x, W, V),
    "left matrix": lambda x: torch.addmm(x, W, x, alpha=-2, beta=3),
    "batched": lambda x: W.expand(3, 6, 6) @ x,
    "vector": lambda x: x @ V,
    "residual": lambda x: x - 2 * F.silu(x @ W),
    "difference": lambda x: x[:, None] - x,
    "reversed difference": lambda x: torch.rsub(x, x.flip(0), alpha=3),
    "broadcast": lambda x: x[0] * W,
    "quotient": lambda x: x / V,
    "expand": lambda x: x.expand(5, 6, 6),
    "unfold": lambda x: x.unfold(0, 3, 1),
    "gather": lambda x: x[INDEX] + x.index_select(1, INDEX),
    "scatter": lambda x: x.index_add(0, INDEX, x, alpha=-3),
    "bags": lambda x: F.embedding_bag(INDEX, x, INDEX[2:4] * 2, mode="sum"),
    "sparse": lambda x: W.relu().to_sparse() @ x,
    "put": lambda x: x.index_put((INDEX,), x, accumulate=True),
    "scatter max": lambda x: x.scatter_reduce(0, INDEX[:, None].expand(6, 6), 2 * x, "amax"),
    "scatter mean": lambda x: x.scatter_reduce(0, INDEX[:, None].expand(6, 6), x, "mean"),
    "sums": lambda x: x.sum(0) + x.mean(1) + x.cumsum(0),
    "join": lambda x: torch.cat([x, x, W]),
    "where": lambda x: torch.where(W > 0, x, 3 * x.T).masked_fill(W < -1, 9.0),
    "maximum": lambda x: torch.maximum(x[0], 2 * x),
    "sorted": lambda x: x.sort(0).values + x.amax(1) + x.max(0).values,
    "convolution": lambda x: F.conv2d(image(x), K, padding=1),
    "flat convolution": lambda x: F.conv2d(image(x), torch.ones_like(K), padding=2, dilation=2),
    "strided": lambda x: F.conv2d(F.pad(image(x), (2,) * 4, "circular"), K, stride=2),
    "grouped": lambda x: F.conv2d(F.pad(image(x), (2,) * 4, "reflect"), K[:, :1], groups=2),
    "transposed": lambda x: F.conv_transpose2d(image(x), K[:2].abs(), stride=2),
    "pools": lambda x: F.max_pool2d(image(x), 3, 1, 1) + F.avg_pool2d(image(x), 3, 1, 1),
    "upsampled": lambda x: F.interpolate(image(x), scale_factor=3.0, mode="bilinear"),
    "layer norm": lambda x: F.layer_norm(x / 100, (6,), V, eps=0.01),
    "batch norm": lambda x: F.batch_norm(x, V, V.square(), V),
    "softmax": lambda x: x.softmax(1) + (9 * x).log_softmax(1),
    "slopes": lambda x: F.leaky_relu(x, 3) + F.elu(x, 2) + F.selu(x),
    "length": lambda x: x.norm(dim=1),
    "in place": in_place,
    "into empty": into_empty,
}


def bound(function):
    return upper_bound(lambda xs: [function(*xs)], [torch.randn(6, 6, dtype=torch.float64)])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bound_is_above_every_jacobian_and_not_far(name):
    torch.manual_seed(0)
    function, points = FUNCTIONS[name], torch.randn(4, 1, 6, 6, dtype=torch.float64)
    steps = 1e-6 * torch.eye(36, dtype=torch.float64).view(36, 6, 6)
    jacobians = (
        torch.stack([(function(y) - function(x[0])).flatten() for y in x + steps]) for x in points
    )
    measured = max(torch.linalg.matrix_norm(each / 1e-6, 2) for each in jacobians)
    assert measured * (1 - 1e-5) <= bound(function) < 12 * measured


@pytest.mark.parametrize(
    "name", ["silu", "gelu", "mish", "hardswish", "hardsigmoid", "softplus", "sigmoid", "erf"]
)
def test_the_constants_of_activations(name):
    x = torch.linspace(-8, 8, 200_001, dtype=torch.float64)
    steepest = (getattr(F, name, torch.erf)(x).diff() / x.diff()).abs().max()
    assert steepest * (1 - 1e-6) <= SLOPES[name] < 1.002 * steepest


def test_what_is_linear_gets_its_exact_norm():
    assert bound(FUNCTIONS["matrix"]) == pytest.approx(float(torch.linalg.matrix_norm(W, 2)))
    assert bound(lambda x: x.sum()) == pytest.approx(6)
    assert bound(lambda x: x[INDEX]) == pytest.approx(3**0.5)
    assert bound(lambda x: W + torch.zeros_like(x)) == 0


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * x, "`mul` multiplies"),
        (lambda x: x @ x, "`mm` multiplies"),
        (lambda x: W / x, "`div` divides"),
        (lambda x: x.exp(), "no rule bounds `exp`"),
        (lambda x: x.clamp(min=9 * x.T), "no rule bounds `clamp`"),
        (lambda x: torch.where(x > 0, W, -W), "`gt`"),
        (lambda x: W[x.argmax(0)], "select"),
        (lambda x: W.gather(0, x.sort(0).indices), "`sort`"),
        (lambda x: W[x > 0], "select"),
        (lambda x: x if x.sum() > 0 else -x, "branches"),
        (lambda x: W * x.tolist()[0][0], "`tolist`"),
        (lambda x: torch.from_numpy(x.numpy() ** 2), "`numpy`"),
        (lambda x: x.float().double(), "can jump"),
        (lambda x: x.view(torch.int64).double(), "bits"),
    ],
)
def test_what_has_no_bound_is_named(function, reason):
    with pytest.raises(Unbounded, match=reason):
        bound(function)


@pytest.mark.parametrize(
    "body",
    [
        "domain a = set() input x: scalar[2] on a output y: scalar",
        """domain a = set() domain e = edges(a) input x: scalar[2] on a
        output y: scalar on a = local(x, within=along(e), width=8, aggregate="max")""",
        """domain G = grid(6, 6) symmetry rotate(G) input x: vector(G) on G
        output y: scalar on G = refine(local(coarsen(x, by=2), within=window(G, 3), width=8))""",
    ],
    ids=["set", "graph", "grid"],
)
def test_generated_models_get_a_bound_above_what_is_measured(body):
    finding = examine(generated(body), "continuity", 0)
    assert 0 < finding["lower bound"].value <= finding["upper bound"].value
