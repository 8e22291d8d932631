"""Kernels: how many weights they have, and what they compute."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gdldsl.kernels.grid import convolution, tiles
from gdldsl.runtime.grid.windows import Torus, Window
from gdldsl.runtime.layouts import Index, Layout
from tests.kernels.support import linked
from tests.support import build, parameters, randn

TURN, FLIP = np.array([[0, -1], [1, 0]]), np.diag([1, -1])
CUBE = [np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])]
GROUPS = {
    "": [np.eye(2, dtype=int)],
    "symmetry rotate(G)": [TURN],
    "symmetry mirror(G)": [FLIP],
    "symmetry rotate(G)  symmetry mirror(G)": [TURN, FLIP],
    "symmetry rotate(G) ": CUBE,
}
CHARACTERS = {
    "scalar": lambda g: 1,
    "pseudoscalar(G)": np.linalg.det,
    "vector(G)": np.trace,
    "tensor(G, 2)": lambda g: np.trace(g) ** 2,
    "tensor(G, 2, symmetric=true)": lambda g: (np.trace(g) ** 2 + np.trace(g @ g)) / 2,
}


def runtime(kernels=True):
    return linked("Convolution", "convolve_together", kernels=kernels)


def untied(inputs, outputs, window, kernels=True, **options):
    layouts = Layout((), inputs), Layout((), outputs)
    return runtime(kernels).Convolution(*layouts, window, **options).double()


def generated_by(generators):
    found = [np.eye(len(generators[0]), dtype=int)]
    for element in found:
        for product in (generator @ element for generator in generators):
            if not any((product == known).all() for known in found):
                found.append(product)
    return found


def box(width, dims):
    return np.array(list(itertools.product(range(-(width // 2), width // 2 + 1), repeat=dims)))


@pytest.mark.parametrize("moves", GROUPS)
@pytest.mark.parametrize(
    ("source", "target"),
    list(zip(CHARACTERS, [*list(CHARACTERS)[2:], "scalar", "vector(G)"], strict=True)),
)
def test_a_kernel_has_one_weight_for_each_dimension(moves, source, target):
    group = generated_by(GROUPS[moves])
    taps = box(3, len(group[0]))
    expected = np.mean([
        (taps @ g.T == taps).all(1).sum() * CHARACTERS[source](g) * CHARACTERS[target](g)
        for g in group
    ])  # fmt: skip
    model = build(
        f"domain G = grid(dims={len(group[0])})  symmetry shift(G)  {moves}  "
        f"input x: {source} on G  output y: {target} on G = "
        "linear(x, within=window(G, 3), bias=false)"
    )
    assert parameters(model) == round(expected)


def test_a_board_without_shifts_has_a_weight_for_each_orbit_of_neighbours():
    cells, group = box(5, 2), generated_by([TURN, FLIP])
    near = [(a, b) for a in cells for b in cells if abs(a - b).max() <= 1]
    orbits = {min((*(g @ a), *(g @ b)) for g in group) for a, b in near}
    model = build(
        "domain G = grid(5, 5)  symmetry rotate(G)  symmetry mirror(G)  input x: scalar on G  "
        "output y: scalar on G = linear(x, within=window(G, 3))"
    )
    assert parameters(model) == len(orbits) + 6  # and a bias for each orbit of cells
    jacobian = torch.autograd.functional.jacobian(model, randn(1, 5, 5)).view(25, 25)
    assert len(jacobian[jacobian != 0].unique()) == len(orbits)


@pytest.mark.parametrize("shape", [(9,), (5, 6), (3, 4, 5)])
@pytest.mark.parametrize(
    "first", [range(-1, 2), range(-2, 3, 2), range(2), range(-6, 1, 3)], ids=str
)
@pytest.mark.parametrize("wrap", ["no", "all", "last"])
def test_a_convolution_is_a_sum_over_its_taps(shape, first, wrap):
    torch.manual_seed(0)
    dims, offsets = len(shape), (first, range(0, 3, 2), range(1))[: len(shape)]
    cyclic = {"no": [], "all": range(dims), "last": [dims - 1]}[wrap]
    window = Window(Index("v", dims), offsets, Torus(*cyclic) if cyclic else None)
    layer, plain = (untied(2, 2, window, kernels, residual=True) for kernels in (True, False))
    plain.load_state_dict(layer.state_dict())
    x = randn(3, *shape, 2)
    margins = [0 if axis in cyclic else 6 for axis in reversed(range(dims)) for _ in range(2)]
    canvas, axes = F.pad(x, (0, 0, *margins)), tuple(range(1, dims + 1))
    total = sum(
        canvas.roll([-step for step in offset], axes) @ matrix
        for offset, matrix in zip(itertools.product(*offsets), layer.weight[0], strict=True)
    )
    expected = x + F.pad(total, (0, 0, *(-n for n in margins))) + layer.bias.flatten()
    for each in (layer, plain):
        torch.testing.assert_close(each(x.flatten(1, -2), shape), expected.flatten(1, -2))


def test_convolutions_together_give_the_sum_of_each():
    window = Window(Index("v", 2), (range(-1, 2),) * 2)
    layers = [untied(n, 4, window, bias=n == 2) for n in (1, 2)]
    xs = [randn(2, 12, 1), randn(2, 12, 2)]
    expected = layers[0](xs[0], (3, 4)) + layers[1](xs[1], (3, 4))
    torch.testing.assert_close(runtime().convolve_together(layers, xs, (3, 4)), expected)


def test_band_limited_kernels_nearly_follow_an_eighth_turn():
    """On a smooth image, by the formula: a turned image gives the turned vector at the centre."""
    rows, columns = torch.meshgrid(*[torch.arange(-3.0, 4, dtype=torch.float64)] * 2, indexing="ij")
    root = 0.5**0.5
    turn = torch.tensor([[root, -root], [root, root]], dtype=torch.float64)

    def image(a, b):
        return (torch.sin(0.9 * a + 0.3 * b + 0.4) + torch.cos(1.1 * b - 0.2 * a + 1))[None]

    def error(move):
        worst = 0
        for seed in range(5):
            model = build(
                f"domain G = grid(dims=2)  symmetry shift(G)  symmetry {move}  "
                "input x: scalar on G  output y: vector(G) on G = linear(x, within=window(G, 7))",
                seed,
            )
            y = model(image(rows, columns))[0, :, 3, 3]
            moved = model(image(root * (rows + columns), root * (columns - rows)))[0, :, 3, 3]
            worst = max(worst, (moved - turn @ y).norm() / y.norm())
        return worst

    assert error("approx(rotate(G, order=8))") < 0.15 < 0.5 < error("rotate(G)")


def test_many_classes_are_looked_up_before_the_window():
    model = build(
        "domain G = grid(dims=1)  symmetry shift(G)  input word: category(5000) on G  "
        "output y: scalar on G = local(word, within=window(G, 9), depth=1, width=8)"
    )
    assert parameters(model) < 5000 * 8 + 1000
    assert model(torch.randint(5000, (2, 7))).shape == (2, 7)


@pytest.mark.parametrize("wrap", [None, Torus(0, 1)])
@pytest.mark.parametrize("shape", [(8, 12), (9, 6), (1, 3), (2, 30)])
def test_tiles_give_the_convolution_and_its_derivatives(monkeypatch, shape, wrap):
    monkeypatch.setattr(convolution, "_TILES_FROM_CELLS", 0)
    monkeypatch.setattr(convolution, "_TILES_FROM_PRODUCTS", 0)
    monkeypatch.setattr(tiles, "_BAND_TILES", 5)
    window = Window(Index("", 2), (range(-1, 2),) * 2, wrap)
    layer = untied(3, 5, window)
    x = randn(4, shape[0] * shape[1], 3).requires_grad_()
    image = F.pad(x.mT.unflatten(2, shape), (1,) * 4, "circular" if wrap else "constant")
    kernel = layer.weight[0].permute(2, 1, 0).unflatten(2, (3, 3))
    expected, found = F.conv2d(image, kernel, layer.offset()).flatten(2).mT, layer(x, shape)
    assert "Tiled" in found.grad_fn.next_functions[0][0].name()

    def derivatives(y):
        inputs = x, *layer.parameters()
        first = torch.autograd.grad(y.sin().sum(), inputs, retain_graph=True)
        (recorded,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
        return y, first, torch.autograd.grad(recorded.square().sum(), inputs)

    torch.testing.assert_close(derivatives(found), derivatives(expected), rtol=1e-11, atol=1e-11)


def test_evaluation_keeps_expanded_weights_until_a_number_changes():
    model = build(
        "domain G = grid(dims=2)  symmetry shift(G)  symmetry rotate(G)  input x: vector(G) on G  "
        "output y: vector(G) on G = linear(x, within=window(G, 3), bias=false)"
    ).eval()
    (layer,) = (each for each in model.modules() if hasattr(each, "window"))
    x, tying = randn(2, 2, 5, 5), layer.tying
    with torch.no_grad():
        before = model(x)
        assert tying(layer.weight) is tying(layer.weight)
        layer.weight.data.mul_(2)  # leaves the tensor's version as it was
        torch.testing.assert_close(model(x), 2 * before)
        torch.testing.assert_close(model.float()(x.float()), 2 * before.float())
    model(x.float()).square().sum().backward()
    assert layer.weight.grad.abs().max() > 0
