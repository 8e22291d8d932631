"""What is not declared is not assumed: continuous groups that products take for larger ones."""

import pytest
import torch
import torch.nn.functional as F

from gdldsl import GdlError
from gdldsl.compiler import compile_text
from gdldsl.runtime.geometry.orientation import Minors
from tests.support import build, randn, spec

BOOSTS = "symmetry rotate(w) symmetry boost(w)"
NETWORK = "local(x, depth=1, width=8, degree=1)"


def body(space, lines, kind, output="scalar", network=NETWORK):
    return f"domain w = space({space}) {lines} input x: {kind} output y: {output} = {network}"


def flows(matrices):
    return " ".join(f"symmetry flow(w, {matrix.tolist()})" for matrix in matrices)


def unit(size, i, j):
    return torch.outer(*torch.eye(size, dtype=torch.float64)[[i, j]])


def real(z):
    return torch.cat([torch.cat([z.real, -z.imag], 1), torch.cat([z.imag, z.real], 1)])


def signs(size, *axes):
    return torch.eye(size, dtype=torch.float64) - 2 * sum(unit(size, i, i) for i in axes)


def isometries(plus, minus):
    metric, a = signs(plus + minus, *range(plus, plus + minus)), randn(plus + minus, plus + minus)
    return [metric @ (a - a.T) / 4]


def change(before, after):
    return float(((after - before).std() / before.std()).detach())


SHEARS = [unit(3, i, (i + 1) % 3) for i in range(3)]
SU4 = [
    real(z * unit(4, i, i + 1) - z.conjugate() * unit(4, i + 1, i))
    for i in range(3)
    for z in (1 + 0j, 1j)
]
TURNS = [unit(4, 1, 0) - unit(4, 0, 1) + 5 * (unit(4, 3, 2) - unit(4, 2, 3))]
GROUPS = {
    "SO(5)": ("5", "symmetry rotate(w)", 5, isometries(5, 0), [signs(5, 0)]),
    "SO(8)": ("8", "symmetry rotate(w)", 8, isometries(8, 0), [signs(8, 0)]),
    "SO+(1, 3)": ("1, 3", BOOSTS, 4, isometries(1, 3), [signs(4, *a) for a in ([0], [3], [0, 3])]),
    "SO+(2, 2)": ("2, 2", BOOSTS, 4, isometries(2, 2), [signs(4, *a) for a in ([0], [3], [0, 3])]),
    "one momentum": ("1, 3", BOOSTS, 1, isometries(1, 3), [signs(4, 0, 1, 2, 3)]),
    "SL(3)": ("3", flows(SHEARS), 3, SHEARS, [signs(3, 0, 1, 2)]),
    "SU(4)": ("8", flows(SU4), 4, SU4, [real(0.3j * signs(4)).matrix_exp()]),
}


def test_minors_are_determinants_with_finite_derivatives_at_zero():
    x, minors = randn(5, 5, 3), Minors(5, 5)
    torch.testing.assert_close(minors(list(x))[-1][0], x.movedim(2, 0).det())
    zeros = torch.zeros(2, 2, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda a: Minors(2, 2)(list(a))[-1], zeros)


@pytest.mark.parametrize("name", GROUPS)
def test_further_moves_are_told_and_the_declared_ones_are_not(name):
    space, lines, count, rates, further = GROUPS[name]
    model = build(body(space, lines, f"vector(w)[{count}]", network=NETWORK.replace("8", "32")))
    x = randn(64, count, len(rates[0]))
    assert all(change(model(x), model(x @ rate.matrix_exp().T)) < 1e-8 for rate in rates)
    assert all(change(model(x), model(x @ matrix.T)) > 0.01 for matrix in further)


@pytest.mark.parametrize("within", ["everywhere(a)", "radius(x, 9)"])
def test_the_points_of_a_set_have_a_handedness(within):
    lines = "domain a = set() symmetry rotate(w) symmetry translate(w)"
    network = f"local(x, within={within}, depth=3, degree=1)"
    model, x = build(body("5", lines, "point(w) on a", "scalar on a", network)), randn(9, 5)
    assert change(model(x), model(x @ isometries(5, 0)[0].matrix_exp() + 1)) < 1e-6
    assert change(model(x), model(x @ signs(5, 0))) > 1e-3


def test_four_vectors_in_five_dimensions_have_a_normal():
    model, x = build(body("5", "symmetry rotate(w)", "vector(w)[4]", "vector(w)")), randn(16, 4, 5)
    turn, y = isometries(5, 0)[0].matrix_exp(), model(x)
    assert change(y @ turn, model(x @ turn)) < 1e-8
    assert torch.cat([x, y[:, None]], 1).det().abs().mean() > 0.01


def test_a_pseudoscalar_in_five_dimensions_is_not_zero():
    lines = "symmetry rotate(w) symmetry mirror(w)"
    model = build(body("5", lines, "vector(w)[5]", "pseudoscalar(w)", "local(x, depth=1)"))
    x = randn(16, 5, 5)
    assert model(x).std() > 0.01 and change(model(x), -model(x @ signs(5, 2))) < 1e-10


def test_two_spaces_that_mirror_together_do_not_mirror_apart():
    lines = """domain s = space(2) input z: vector(s)[2]
    symmetry rotate(w) symmetry rotate(s) symmetry mirror(w) & mirror(s)"""
    model = build(body("2", lines, "vector(w)[2]", network="local(x, z, depth=1, width=8)"))
    x, z, mirror = randn(16, 2, 2), randn(16, 2, 2), signs(2, 0)
    assert change(model(x=x, z=z), model(x=x @ mirror, z=z @ mirror)) < 1e-10
    assert change(model(x=x, z=z), model(x=x @ mirror, z=z)) > 0.01


def momenta(count):
    space = randn(count, 1, 3)
    energies = (space.square().sum(2, keepdim=True) + 0.5).sqrt() * randn(count, 1, 1).sign()
    return torch.cat([energies, space], 2)


@pytest.mark.parametrize(
    ("text", "draw", "label"),
    [
        (body("5", "symmetry rotate(w)", "vector(w)[5]"), lambda n: randn(n, 5, 5), torch.det),
        (body("1, 3", BOOSTS, "vector(w)[1]"), momenta, lambda x: x[:, 0, 0]),
    ],
)
def test_the_sign_of_a_determinant_or_an_energy_is_learned(text, draw, label):
    model = build(text)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for x in map(draw, [16] * 15):
        optimizer.zero_grad()
        F.softplus(-model(x) * label(x).sign()).mean().backward()
        optimizer.step()
    x = draw(200)
    assert (model(x) * label(x) > 0).double().mean() > 0.9


@pytest.mark.parametrize(
    "text",
    [
        body("5", "symmetry rotate(w)", "vector(w)[4]"),
        body("5", "symmetry rotate(w) symmetry translate(w)", "point(w)[5]"),
        body("5", "symmetry rotate(w) symmetry mirror(w)", "vector(w)[5]"),
        body("3", "symmetry rotate(w)", "vector(w)[3]"),
        body("2", flows([unit(2, 0, 1), unit(2, 1, 0)]), "vector(w)[2]"),
        body("1, 2", f"{BOOSTS} symmetry mirror(w) symmetry mirror(w, axis=0)", "vector(w)[3]"),
    ],
)
def test_nothing_is_added_where_nothing_is_lost(text):
    compiled = compile_text(spec(text))
    assert "Minors" not in compiled.code and not compiled.warnings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (body("13", "symmetry rotate(w)", "vector(w)[13]"), "at most 12 dimensions"),
        (body("9", "symmetry rotate(w)", "vector(w)[9]"), "too few vectors"),
        (body("5", "symmetry rotate(w)", "vector(w)[3]", "tensor(w, 2)"), "tensors"),
        (body("4", flows(TURNS), "vector(w)"), "lack some invariant"),
    ],
)
def test_what_cannot_be_built_is_a_located_warning(text, cause):
    (warning,) = compile_text(spec(text)).warnings
    assert warning.code.value == "W005" and cause in warning.message and warning.span.line


def test_a_sign_that_no_vector_tells_forces_an_output_to_zero():
    lines = "input z: scalar output u: scalar = local(z) symmetry rotate(w) symmetry negate(z, y)"
    with pytest.raises(GdlError, match="forces `y` to zero"):
        compile_text(spec(body("2", lines, "vector(w)[2]")))
    compile_text(spec(body("2", lines.replace("negate", "mirror(w) & negate"), "vector(w)[2]")))
