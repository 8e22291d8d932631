"""`spectrum` on a grid: its values, its weights, and what it combines with."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.signal import resample

from gdldsl import GdlError
from gdldsl.compiler import compile_text, model_of
from gdldsl.kernels.grid import fourier as kernels
from gdldsl.runtime.layouts import Index
from gdldsl.runtime.spectral.fourier import Fourier
from gdldsl.verify import check_model
from tests.support import build, parameters, randn, spec

RING = "domain G = grid(dims=1, wrap=true)  symmetry shift(G)  symmetry mirror(G)  "
TORUS = "domain G = grid(dims=2, wrap=true)  symmetry shift(G)  symmetry rotate(G)  "
LOW = "within=spectrum(G, modes=3)"


def linear(source="scalar", target="scalar", within=LOW, on="G"):
    return (
        f"input x: {source} on {on}  output y: {target} on {on} = linear(x, {within}, bias=false)"
    )


def fourier(counts, wraps):
    return Fourier(Index("vectors", len(counts)), counts, wraps)


@pytest.mark.parametrize(
    ("counts", "wraps", "shape"),
    [((5,), (True,), (9,)), ((3, 5), (False, True), (4, 6)), ((3, 1, 3), (True,) * 3, (4, 2, 3))],
)
def test_a_filter_is_the_convolution_that_its_docstring_states(counts, wraps, shape):
    x, kernel = randn(2, math.prod(shape), 2), randn(math.prod(counts), 1, 2, 3)
    periods = np.array(shape) * [1 if wrap else 2 for wrap in wraps]
    cells = np.array(list(np.ndindex(shape))) / periods
    modes = np.array(list(itertools.product(*(np.fft.fftfreq(n, 1 / n) for n in counts))))
    angles = 2 * np.pi * (cells[:, None] - cells) @ modes.T
    expected = np.einsum("pqm,nqi,mio->npo", np.cos(angles) + np.sin(angles), x, kernel[:, 0])
    assert np.allclose(fourier(counts, wraps)(x, shape, kernel), expected / periods.prod())


@pytest.mark.parametrize("shape", [(1, 2), (2, 3), (4, 4), (5, 4), (6, 7)])
def test_at_any_resolution_it_filters_the_field_that_the_cells_interpolate(shape):
    model, x = build(TORUS + linear("vector(G)", "vector(G)")), randn(2, 2, *shape)
    fine = resample(resample(x, 6 * shape[0], axis=2), 6 * shape[1], axis=3)
    assert torch.allclose(model(x), model(torch.tensor(fine))[..., ::6, ::6])
    assert model(x).abs().max() > 1e-3


def test_it_keeps_just_the_modes_below_the_number_given():
    model, angles = build(RING + linear()), torch.arange(16.0).double() * math.tau / 16
    sizes = [float(model((m * angles).cos()[None]).detach().abs().max()) for m in range(5)]
    assert min(sizes[:3]) > 1e-3 and max(sizes[3:]) < 1e-14


def test_between_walls_the_result_converges_with_the_resolution():
    model = build("domain G = grid(dims=1)  " + linear())

    def middle(cells):
        return model(((torch.arange(cells).double() + 0.5) / cells).exp()[None])[0, cells // 2]

    errors = [(middle(cells) - middle(999)).abs() for cells in (9, 27)]
    assert errors[1] < errors[0] / 8 and errors[1] < 1e-3


@pytest.mark.parametrize(
    ("counts", "wraps", "shape"),
    [
        ((9,), (True,), (6,)),
        ((6,), (True,), (6,)),
        ((3, 7), (False, True), (5, 4)),
        ((5, 3, 3), (True, False, True), (3, 2, 4)),
    ],
)
def test_the_fft_agrees_with_the_matrices(counts, wraps, shape):
    transform = fourier(counts, wraps)
    x, kernel = randn(3, math.prod(shape), 4), randn(math.prod(counts), 2, 2, 3)
    given = x.requires_grad_(), kernel.requires_grad_()
    found = transform(x, shape, kernel), kernels.by_fft(transform, x, shape, kernel)
    seed = torch.randn_like(found[0])
    plain, fast = ((y, *torch.autograd.grad(y, given, seed)) for y in found)
    torch.testing.assert_close(fast, plain)


MIRROR, TURN = np.diag([1, -1]), np.array([[0, -1], [1, 0]])
TURNS = [np.linalg.matrix_power(TURN, n) for n in range(4)]
GROUPS = {
    "": [np.eye(2)],
    "symmetry mirror(G)": [np.eye(2), MIRROR],
    "symmetry rotate(G)": TURNS,
    "symmetry rotate(G)  symmetry mirror(G)": TURNS + [turn @ MIRROR for turn in TURNS],
}
CHARACTERS = {
    "scalar[2]": lambda g: 2,
    "vector(G)": np.trace,
    "pseudoscalar(G)": np.linalg.det,
    "tensor(G, 2, symmetric=true)": lambda g: (np.trace(g) ** 2 + np.trace(g @ g)) / 2,
}


@pytest.mark.parametrize(
    ("side", "moves", "source", "target"),
    [
        (6, 0, "scalar[2]", "vector(G)"),
        (6, 1, "vector(G)", "pseudoscalar(G)"),
        (6, 2, "vector(G)", "vector(G)"),
        (5, 3, "tensor(G, 2, symmetric=true)", "vector(G)"),
        (4, 3, "scalar[2]", "vector(G)"),  # +2 and -2 are one mode
        (3, 2, "vector(G)", "scalar[2]"),
    ],
)
def test_linear_has_one_weight_for_each_filter_that_the_group_allows(side, moves, source, target):
    lines, group = list(GROUPS.items())[moves]
    modes = {(a % side, b % side) for a in range(-2, 3) for b in range(-2, 3)}
    kept = [sum(tuple(g @ mode % side) == mode for mode in modes) for g in group]
    traces = [CHARACTERS[source](g) * CHARACTERS[target](g) for g in group]
    expected = round(np.dot(kept, traces) / len(group))
    grid = f"domain G = grid({side}, {side}, wrap=true)  symmetry shift(G)  {lines}  "
    model = build(grid + linear(source, target))
    components = (2, 2) if "tensor" in source else (2,)
    y, (weight,) = model(randn(4, *components, side, side)), model.parameters()
    seeds = randn(2 * weight.numel(), *y.shape)
    (slopes,) = torch.autograd.grad(y, weight, seeds, is_grads_batched=True)
    assert parameters(model) == torch.linalg.matrix_rank(slopes.flatten(1)) == expected


@pytest.mark.parametrize(
    "body",
    [
        TORUS + "symmetry mirror(G)  input x: scalar on G  "
        f"output y: vector(G) on G = local(x, {LOW}, width=8, depth=1)",
        "domain G = grid(dims=2)  symmetry rotate(G)  input x: vector(G) on G  "
        "output y: vector(G) on G = linear(x, within=[spectrum(G, 2), window(G, 3)])",
        RING
        + "domain a = set()  domain E = edges(a)  input x: vector(G) on a, G  output y: scalar "
        "on a, G = local(x, within=[spectrum(G, 3), along(E)], width=4, depth=1, lipschitz=2)",
        "domain G = grid(4, 4)  symmetry rotate(G)  input x: vector(G) on G  "
        f'output y: category(G) = local(x, {LOW}, width=4, depth=1, method="average")',
        "domain G = grid(12, wrap=true)  domain L = labels(3)  symmetry shift(G, by=2) & shift(L)  "
        "input x: category(L) on G  output y: category(L) on G = "
        f"local(refine(local(coarsen(x, by=2), {LOW}, width=6, depth=1)), width=6, depth=1)",
        RING
        + "domain L = labels(3)  symmetry permute(L)  "
        + linear("vector(G)", "scalar", "within=[spectrum(G, 2), everywhere(L)]", "L, G"),
        "domain G = grid(5, 6, wrap=[false, true])  symmetry shift(G, axis=1)  "
        "symmetry mirror(G, axis=0)  input x: vector(G) on G  "
        "output y: vector(G) on G = linear(x, within=spectrum(G, [2, 4]))",
        "domain G = grid(dims=2, wrap=[true, false])  symmetry shift(G)  "
        "symmetry mirror(G, axis=0)  input x: scalar on G  output y: vector(G) on G = "
        "local(x, within=[past(G, 2, axis=1), spectrum(G, 2)], width=4, depth=1)",
    ],
)
def test_it_combines_with_the_rest(body):
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    assert report.passed and not report.inconclusive, report.render()


@pytest.mark.parametrize("stage", [f"linear(x, {LOW})", f"local(x, {LOW}, width=4, depth=1)"])
@pytest.mark.parametrize("grid", ["grid(8, wrap=true)", "grid(dims=1, wrap=true)"])
def test_without_a_shift_a_cell_knows_where_it_is(grid, stage):
    body = f"domain G = {grid}  input x: scalar on G  output y: scalar on G = {stage}"
    x = torch.ones(1, 8, dtype=torch.float64)
    assert build(body)(x).std() > 1e-4
    assert build(body + "  symmetry shift(G)")(x).std() < 1e-14


def test_with_a_past_each_moment_is_filtered_by_itself():
    within = "within=[past(G, 2, axis=1), spectrum(G, 2)]"
    model, x = build("domain G = grid(dims=3)  " + linear(within=within)), torch.zeros(1, 4, 5, 3)
    x[0, 1, 2, 0] = 1
    reached, expected = model(x.double())[0] != 0, torch.zeros(4, 5, 3, dtype=torch.bool)
    expected[:, 2], expected[1, 3, 0] = True, True
    assert torch.equal(reached, expected)


def test_the_bound_on_its_norm_is_tight():
    transform, kernel = fourier((3, 5), (True, True)), randn(15, 1, 2, 3)
    matrix = transform(torch.eye(60).double().view(60, 30, 2), (5, 6), kernel).flatten(1)
    largest = torch.linalg.matrix_norm(transform.responses(kernel), 2).max()
    assert torch.isclose(largest, torch.linalg.matrix_norm(matrix, 2))


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("domain G = grid(dims=1)  symmetry shift(G)  " + linear(), "reads the border"),
        (
            "domain G = grid(dims=2)  symmetry approx(rotate(G, order=8))  " + linear(),
            "do not fit the grid",
        ),
        (TORUS + linear(within="within=spectrum(G, [2, 3])"), "swaps axes"),
        (TORUS + linear(within="within=spectrum(G, [2, 2, 2])"), "lists 3 values"),
        (TORUS + linear(within="within=spectrum(G, 200)"), "at most 65,536 modes"),
        (TORUS + linear(within="within=spectrum(G)"), "needs `modes`"),
        (TORUS + linear(within="within=spectrum(G, degree=2)"), "`degree` on a grid"),
        (RING + linear(within="within=[spectrum(G, 2), everywhere(G)]"), "in common"),
        (
            "domain G = grid(6, wrap=true)  "
            + linear(within="within=[spectrum(G, 3), window(G, 3)]"),
            "in common",
        ),
        ("domain G = grid(8)  " + linear(within="within=[spectrum(G, 2), past(G, 2)]"), "hides"),
        (RING + linear(target="vector(G)", within="within=spectrum(G, 1)"), "no linear map"),
    ],
)
def test_what_cannot_be_exact_or_complete_is_refused(body, words):
    with pytest.raises(GdlError, match=words):
        compile_text(spec(body))
