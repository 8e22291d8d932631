"""The sphere: its harmonics, its filters, its areas, and what it combines with."""

import itertools
import re

import numpy as np
import pytest
import torch
from scipy import special
from scipy.spatial.transform import Rotation

from gdldsl import GdlError
from gdldsl.blueprint.model import Blueprint
from gdldsl.compiler import compile_text, model_of
from gdldsl.runtime.sphere.harmonics import from_harmonics, sphere_harmonics, to_harmonics
from gdldsl.verify import check_model
from tests.support import build, parameters, randn, spec

SPACINGS = ["centres", "poles", "gauss"]
ROTATE, SHIFT, MIRROR = "approx(rotate(G))", "shift(G, axis=1)", "mirror(G)"
LOW = "within=spectrum(G, modes=4)"
SMALL = f"{LOW}, width=4, depth=1"
ROTATION = Rotation.from_rotvec([0.7, -1.1, 0.4]).as_matrix()


def body(value, source="scalar", target="scalar", moves=(ROTATE,), size="", on="on G"):
    lines = "".join(f"symmetry {move}  " for move in moves)
    return (
        f"domain G = sphere({size})  {lines} input x: {source} on G  "
        f"output y: {target} {on} = {value}"
    )


def angles(rows, columns, spacing):
    """The latitude and longitude of each cell."""
    latitudes = {
        "centres": np.linspace(-np.pi / 2, np.pi / 2, 2 * rows + 1)[1::2],
        "poles": np.linspace(-np.pi / 2, np.pi / 2, rows),
        "gauss": np.arcsin(np.polynomial.legendre.leggauss(rows)[0]),
    }
    return np.meshgrid(latitudes[spacing], np.arange(columns) * 2 * np.pi / columns, indexing="ij")


def frames(*grid):
    """Up, north and east: [3, rows, columns, 3]."""
    a, b = angles(*grid)
    up = np.cos(a) * np.cos(b), np.cos(a) * np.sin(b), np.sin(a)
    north = -np.sin(a) * np.cos(b), -np.sin(a) * np.sin(b), np.cos(a)
    return np.moveaxis([up, north, (-np.sin(b), np.cos(b), 0 * b)], 1, -1)


def monomials(points, degree):
    powers = [p for p in itertools.product(range(degree + 1), repeat=3) if sum(p) <= degree]
    return (points[..., None, :] ** np.array(powers)).prod(-1)


def sampled(coefficients, degree, frame):
    """One polynomial as a scalar field, or three as the tangent part of a vector."""
    values = monomials(frame[0], degree) @ coefficients
    values = np.einsum("hwx,thwx->thw", values, frame[1:]) if values.ndim == 3 else values
    return torch.tensor(values)[None]


def fitted(values, degree, frame):
    """The coefficients that `sampled` takes."""
    values = values[0].detach().numpy()
    values = np.einsum("thw,thwx->hwx", values, frame[1:]) if values.ndim == 3 else values
    basis = monomials(frame[0], degree)
    flat = values.reshape(-1, *values.shape[2:])
    return np.linalg.lstsq(basis.reshape(len(flat), -1), flat, rcond=None)[0]


@pytest.mark.skipif(not hasattr(special, "sph_harm_y"), reason="needs scipy 1.15")
@pytest.mark.parametrize("spacing", SPACINGS)
def test_the_harmonics_and_their_gradients_are_those_of_scipy(spacing):
    shape, modes = (41, 80), 40
    lat, lon = angles(*shape, spacing)
    scalar, vector = (sphere_harmonics(shape, spacing, modes, each) for each in (False, True))
    for degree, order in [(1, 0), (1, 1), (2, 1), (5, 3), (20, 7), (39, 0), (39, 1), (39, 39)]:
        y, slopes = special.sph_harm_y(degree, order, np.pi / 2 - lat, lon, diff_n=1)
        # Theirs have the Condon-Shortley sign, and an integral of 1.
        factor = (-1) ** order * np.sqrt(4 * np.pi * (2 if order else 1))
        for wave, part in enumerate([np.real, np.imag]):
            unit = torch.zeros(1, 2 * modes, modes, 2, dtype=torch.float64)
            unit[0, 2 * order + wave, degree, 0] = 1
            found = from_harmonics(unit[..., :1], scalar).view(shape)
            assert np.allclose(found, factor * part(y), atol=1e-11, rtol=0)
            found = from_harmonics(unit[:, :, 1:], vector).view(*shape, 2)
            gradient = np.stack([-slopes[..., 0], slopes[..., 1] / np.cos(lat)], -1)
            expected = factor * part(gradient) / np.sqrt(degree * (degree + 1))
            assert np.allclose(found[1:-1], expected[1:-1], atol=1e-11, rtol=0)


@pytest.mark.parametrize("is_vector", [False, True])
@pytest.mark.parametrize("spacing", SPACINGS)
def test_analysis_is_exact_for_as_many_degrees_as_the_rows_resolve(spacing, is_vector):
    harmonics = sphere_harmonics((12 + (spacing == "poles"), 23), spacing, 12, is_vector)
    rows, degrees = torch.arange(24)[:, None, None], torch.arange(int(is_vector), 12)[:, None]
    coefficients = randn(3, 24, len(degrees), 2) * (rows // 2 <= degrees) * (rows != 1)
    found = to_harmonics(from_harmonics(coefficients, harmonics), harmonics)
    assert (found - coefficients).abs().max() < 1e-13


@pytest.mark.parametrize("target", ["scalar", "vector(G)"])
@pytest.mark.parametrize("source", ["scalar", "vector(G)"])
def test_a_filter_commutes_with_any_rotation_at_any_resolution_and_spacing(source, target):
    shape = (56,) if source == "scalar" else (56, 3)
    field, wanted = np.random.default_rng(0).normal(size=shape), None
    for grid in [(12, 24, "centres"), (8, 15, "poles"), (7, 14, "gauss")]:
        model = build(body(f"linear(x, {LOW})", source, target, size=f'latitudes="{grid[2]}"'))
        frame = frames(*grid)
        if wanted is None:
            wanted = fitted(model(sampled(field, 5, frame)), 4, frame)
        expected = sampled(wanted, 4, frame @ ROTATION)
        assert expected.std() > 0.05
        assert (model(sampled(field, 5, frame @ ROTATION)) - expected).abs().max() < 1e-11
        single = model.float()(sampled(field, 5, frame @ ROTATION).float())
        assert (single - expected).abs().max() < 1e-6 * expected.abs().max()


@pytest.mark.parametrize(
    ("source", "target", "moves", "size", "expected"),
    [
        ("scalar[2]", "scalar[3]", [ROTATE], "", 4 * 6),
        ("scalar", "vector(G)", [ROTATE], "", 3 * 2),
        ("vector(G)", "vector(G)", [ROTATE], "", 3 * 4),
        ("vector(G)", "vector(G)", [ROTATE, MIRROR], "", 3 * 2),
        ("vector(G)", "pseudoscalar(G)", [SHIFT, "mirror(G, axis=0)"], "", 3),
        ("vector(G)", "scalar", [], "3, 8", 2 * 2),  # three rows resolve three degrees
    ],
)
def test_a_filter_has_each_weight_that_the_group_allows(source, target, moves, size, expected):
    model = build(body(f"linear(x, {LOW}, bias=false)", source, target, moves, size))
    y, (weight,) = (
        model(randn(2, 2 if source != "scalar" else 1, 3 if size else 5, 8).squeeze(1)),
        (model.parameters()),
    )
    seeds = randn(2 * weight.numel(), *y.shape)
    (slopes,) = torch.autograd.grad(y, weight, seeds, is_grads_batched=True)
    assert parameters(model) == torch.linalg.matrix_rank(slopes.flatten(1)) == expected


@pytest.mark.parametrize("size", ["", "6, 12"])
def test_what_is_not_declared_is_not_assumed(size):
    def changes(moves, move):
        model, x = build(body(f"local(x, {SMALL})", moves=moves, size=size)), randn(2, 6, 12)
        return (model(move(x)) - move(model(x))).abs().max() > 1e-6

    def shifted(x):
        return x.roll(1, 2)

    assert changes([], shifted) and not changes([SHIFT], shifted)
    assert changes([SHIFT], lambda x: x.flip(1, 2)) and not changes(
        [ROTATE], lambda x: x.flip(1, 2)
    )
    assert changes([SHIFT], lambda x: x.flip(2)) and changes([ROTATE], lambda x: x.flip(2))
    assert not changes([ROTATE, MIRROR], lambda x: x.flip(1))


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_mean_weighs_by_area(spacing):
    size, x = f'latitudes="{spacing}"', torch.tensor(np.sin(angles(6, 5, spacing)[0]) ** 2)[None]
    model = build(body('pool(x, over=G, by="mean")', size=size, on=""))
    assert model(x).item() == pytest.approx(1 / 3, abs=1e-14)


def test_the_tables_of_inference_mode_serve_a_training_step():
    model, x = build(body(f"linear(x, {LOW})")), randn(1, 5, 11)
    with torch.inference_mode():
        model(x)
    model(x).sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())


def test_a_vector_is_derived_under_all_rotations():
    text = f"domain G = sphere()  symmetry {ROTATE}  input x: scalar on G  "
    model = build(text + "locality low = spectrum(G, 2)  output y: vector(G) on G")
    assert model(randn(1, 4, 8)).std() > 1e-3


def test_its_blueprint_is_stored_as_a_sphere():
    blueprint = compile_text(spec(body(f"linear(x, {LOW})", size='latitudes="poles"'))).blueprint
    assert Blueprint.from_json(blueprint.to_json()) == blueprint


def measured(text, model_class=None):
    compiled = compile_text(spec(text))
    resize = None if model_class else model_of
    report = check_model(compiled.blueprint, model_class or compiled.model_class(), resize=resize)
    assert report.passed and not report.inconclusive, report.render()
    return [each.error for each in report.approximations]


def test_the_checker_measures_the_rotations():
    text = body(f"linear(x, {LOW})", "vector(G)", "vector(G)", size='9, 16, latitudes="poles"')
    assert measured(text)[0] < 1e-12

    class Zonal(torch.nn.Module):
        """It keeps the exact part alone."""

        def forward(self, x):
            return x.mean(-1, keepdim=True) + x

    assert measured(text, Zonal)[0] > 0.2


@pytest.mark.parametrize(
    "text",
    [
        body(f"local(x, {SMALL})", "vector(G)", "pseudovector(G)", [ROTATE, MIRROR], "16, 32"),
        body('pool(local(x, within=everywhere(G), width=4), over=G, by="attention")', on=""),
        body(
            "local(x, within=[spectrum(G, 3), window(G, 3)], width=8, depth=1)",
            "tensor(G, 2)",
            "vector(G)",
            [MIRROR, "mirror(G, axis=0)"],
            '5, 8, latitudes="poles"',
        ),
        body('local(x, width=2, depth=1, method="average")', moves=[MIRROR], size="2, 4"),
    ],
)
def test_it_combines_with_the_rest(text):
    assert all(error < 0.05 for error in measured(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (body("local(x)", size="8"), "its rows and its columns"),
        (body("local(x)", size="8, 8, wrap=true"), "no parameter `wrap`"),
        (body("local(x)", size='1, 8, latitudes="poles"'), "a row for each pole"),
        (body("local(x)", moves=["shift(G)"]), "end at the poles"),
        (body("local(x)", moves=["rotate(G)"]), "does not take the cells"),
        (body("local(x)", moves=["approx(rotate(G, order=8))"]), "no `order`"),
        (body("local(x)", moves=[f"{ROTATE} & negate(x)"]), "a family"),
        (body("local(x, within=window(G, 3))"), "narrows towards the poles"),
        (body("local(x, within=past(G, 2))", moves=[]), "is time"),
        (body("local(x, within=spectrum(G, [2, 3]))"), "counts the degrees"),
        (body("local(x, within=spectrum(G, 257))"), "at most 256 modes"),
        (body("local(coarsen(x, by=2))"), "none of a sphere's spacings"),
        (body("local(x)", "tensor(G, 2)"), "have no tensors"),
        (body(f"linear(x, {LOW})", "tensor(G, 2)", moves=[SHIFT]), "not of tensors"),
        (body("local(x)", target="category(G)", on=""), "differ in area"),
        (body("pool(x, over=G)", "vector(G)", "vector(G)", on=""), "depends on its cell"),
        (body("local(pool(x, over=G))", "vector(G)", on=""), "a different angle"),
        (body("local(x)", target="vector(G)"), "forces `y` to zero"),
        (body("local(x, within=spectrum(G, 1))", target="vector(G)"), "forces `y` to zero"),
        (body(f"linear(x, {LOW})", "scalar", "pseudoscalar(G)", [ROTATE, MIRROR]), "no linear map"),
        (body('local(x, within=everywhere(G), message="attention")'), "whatever their area"),
        (body(f"local(x, {LOW}, lipschitz=1)"), "no cap"),
        (body(f'local(x, {LOW}, method="average")'), "an average"),
    ],
)
def test_what_would_not_be_right_is_refused(text, words):
    with pytest.raises(GdlError, match=re.escape(words)):
        compile_text(spec(text))
