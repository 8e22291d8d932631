"""`bodies=`: which neighbourhoods one layer tells apart, and its couplings against characters."""

import itertools
import math

import numpy as np
import pytest
import torch

from gdldsl.algebra.chains import first_couplings, later_couplings
from gdldsl.algebra.couplings import SCALARS, couplings
from gdldsl.algebra.group import Group
from gdldsl.compiler import analyse_text, compile_text, model_of
from gdldsl.diagnostics import GdlError, Span
from gdldsl.runtime.geometry.products import Coupling
from gdldsl.studies.ablation.twin import twin_of
from gdldsl.verify import check_model
from tests.support import build, randn, spec

ROTATIONS, MIRRORS = "symmetry rotate(S)", "symmetry rotate(S)  symmetry mirror(S)"


def on_points(options, moves=MIRRORS):
    return f"""
        domain a = set()  domain S = space(3)  symmetry translate(S)  {moves}
        input at: point(S) on a
        output y: scalar[4] on a = local(within=radius(at, 2), depth=1, width=8, {options})
    """


def ring(height, *angles):
    side = math.sqrt(1 - height**2)
    return [(side * math.cos(angle), side * math.sin(angle), height) for angle in angles]


def tuples_of(neighbours, count):
    """The dot products within each tuple of so many neighbours: all that mirrors leave of it."""
    x = np.array(neighbours)
    chosen = (x[list(each)] for each in itertools.product(range(len(x)), repeat=count))
    return sorted(tuple((each @ each.T).round(9).ravel()) for each in chosen)


def gap(model, pair):
    """Between the results at the centres of two neighbourhoods."""
    first, second = (model(torch.tensor([(0, 0, 0), *x], dtype=torch.float64))[0] for x in pair)
    return (first - second).abs().max().item()


def with_either_pole(points):
    return [[*points, (0.0, 0.0, pole)] for pole in (1.0, -1.0)]


# For each number of bodies, two neighbourhoods that first differ there. The last two are of the
# kinds that Pozdnyakov et al. found in 2020.
PAIRS = {
    3: [ring(0, 0, 1), ring(0, 0, 2)],
    4: with_either_pole([*ring(0, 0.4), *ring(0.6, 1.4), *ring(-0.6, 1.4 + math.pi)]),
    5: with_either_pole([*ring(0.6, 0, 0.9, 2.2), *ring(-0.6, 0.7, 1.6, 2.9)]),
}


@pytest.mark.parametrize("bodies", PAIRS)
def test_the_pairs_first_differ_at_their_number_of_bodies(bodies):
    one, other = PAIRS[bodies]
    assert tuples_of(one, bodies - 2) == tuples_of(other, bodies - 2)
    assert tuples_of(one, bodies - 1) != tuples_of(other, bodies - 1)


@pytest.mark.parametrize("bodies", [None, 2, 3, 4, 5])
def test_one_layer_tells_apart_just_what_differs_within_its_bodies(bodies):
    model = build(on_points(f"bodies={bodies}" if bodies else "degree=2"))
    for needed, pair in PAIRS.items():
        assert gap(model, pair) > 1e-6 if needed <= (bodies or 3) else gap(model, pair) < 1e-13


def test_three_neighbours_have_a_hand_unless_there_is_a_mirror():
    right = [(0.5, 0, 0), (0, 1, 0), (0.2, 0.1, 1.4)]
    pair = right, [(x, y, -z) for x, y, z in right]
    assert gap(build(on_points("degree=1, bodies=4", ROTATIONS)), pair) > 1e-6
    assert gap(build(on_points("degree=1, bodies=3", ROTATIONS)), pair) < 1e-13
    assert gap(build(on_points("degree=1, bodies=4", MIRRORS)), pair) < 1e-13


def kinds_of(space, moves, degree):
    body = f"domain S = {space}  {moves}  input x: scalar  input v: vector(S)  output y: scalar"
    group = Group(analyse_text(spec(body)))
    return [SCALARS, *(group.kind("S", each) for each in range(1, degree + 1))]


def chain(kinds, *steps):
    """For each kind, the products that the steps give it, as tensors on all kinds side by side."""
    unit = np.eye(sum(kind.components.size for kind in kinds))
    ends = np.cumsum([kind.components.size for kind in kinds])
    factors = dict(zip(kinds, np.split(unit, ends[:-1], 1), strict=True))
    found = {kind: [factor] for kind, factor in factors.items()}
    for step in steps:
        before, found = found, {kind: [] for kind in kinds}
        for three in itertools.product(kinds, repeat=3):
            left, right, result = three
            for terms in step(*three):
                table = Coupling(tuple(kind.components.size for kind in three), terms).dense()
                table = np.einsum("bj,ijk->ibk", factors[right], table.numpy())
                found[result] += [np.tensordot(each, table, 1) for each in before[left]]
    return found


def span(tensors):
    """The dimension that they span with their factors in every order."""
    orders = list(itertools.permutations(range(tensors[0].ndim - 1)))
    rows = np.array([x.transpose(*order, -1).ravel() for x in tensors for order in orders])
    return np.linalg.matrix_rank(rows @ rows.T, tol=1e-9, hermitian=True)


def characters(dimensions, has_mirror, degree):
    """Haar's weights on the classes of the group, and on them the character of each kind."""
    angle = np.arange(32) * math.tau / 32
    if dimensions == 2:
        weights, turns = np.ones(32), np.array([np.ones(32), 2 * np.cos(angle)])
        mirrors = turns * [[1], [0]]
    else:
        weights, degrees = 1 - np.cos(angle), np.arange(degree + 1)[:, None]
        turns = 2 * np.cos(degrees * angle).cumsum(0) - 1
        mirrors = turns * (-1) ** degrees
    return np.tile(weights, 2) / 64, np.hstack([turns, mirrors if has_mirror else turns])


@pytest.mark.parametrize("moves", [ROTATIONS, MIRRORS])
@pytest.mark.parametrize(("dimensions", "degree"), [(2, 1), (3, 2)])
def test_the_couplings_are_as_many_as_the_characters_say(dimensions, degree, moves):
    kinds = kinds_of(f"space({dimensions})", moves, degree)
    weights, each = characters(dimensions, moves == MIRRORS, degree)
    whole, pairs = each.sum(0), chain(kinds, first_couplings)
    for kind, character in zip(kinds, each, strict=True):
        assert span(pairs[kind]) == round(weights @ (whole**2 * character))
        unordered = (whole**2 + (each**2).sum(0)) / 2
        assert len(pairs[kind]) == round(weights @ (unordered * character))
    triples = chain(kinds, first_couplings, later_couplings)
    assert span(triples[SCALARS]) == round(weights @ whole**3)


@pytest.mark.parametrize(
    ("space", "moves", "degree"),
    [
        ("space(3)", ROTATIONS, 2),
        ("space(2)", MIRRORS, 2),
        ("space(3)", "symmetry rotate(S, plane=[0, 1])  symmetry mirror(S)", 1),
        ("space(1, 3)", "symmetry rotate(S)  symmetry boost(S)", 1),
    ],
)
def test_the_couplings_that_are_left_out_add_nothing(space, moves, degree):
    kinds = kinds_of(space, moves, degree)
    fewer = chain(kinds, first_couplings, later_couplings)
    for kind, every in chain(kinds, couplings, couplings).items():
        assert len(fewer[kind]) < len(every)
        assert span(fewer[kind]) == span(every)


@pytest.mark.parametrize(
    "body",
    [
        """domain a = set()  domain S = space(1, 3)  symmetry rotate(S)  symmetry boost(S)
        input p: vector(S) on a
        output y: vector(S) on a = local(p, within=everywhere(a), depth=1, width=2, bodies=4)""",
        """domain L = labels(2)  domain S = space(2)  symmetry rotate(S)
        symmetry mirror(S) & permute(L)  input v: vector(S)[2] on L
        output y: pseudoscalar(S) on L = local(v, depth=1, width=4, bodies=4)""",
    ],
)
def test_the_check_passes(body):
    compiled = compile_text(spec(body))
    assert not check_model(compiled.blueprint, compiled.model_class(), resize=model_of).failures


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("bodies", [2, 3, 5])
def test_every_weight_has_a_use(bodies, depth):
    model = build(on_points(f"degree=1, bodies={bodies}").replace("depth=1", f"depth={depth}"))
    model(randn(6, 3) / 2).square().sum().backward()
    assert all(weight.grad is not None and weight.grad.any() for weight in model.parameters())


def test_products_keep_their_size_among_many_neighbours():
    model, sizes = build(on_points('degree=1, bodies=6, aggregate="sum"')), []
    for name, module in model.named_modules():
        if name.rpartition(".")[2].startswith("multiply"):
            module.register_forward_hook(lambda *call: sizes.append(call[2][0].std().item()))
    for count in (8, 80):
        model(randn(count, 3) / 3)
    assert len(sizes) == 8
    assert 0.05 < min(sizes) < max(sizes) < 5


@pytest.mark.parametrize(
    "body",
    [
        on_points("bodies=4, degree=0"),
        on_points("bodies=4", "symmetry mirror(S)"),
        "input x: scalar  output y: scalar = local(x, bodies=3)",
    ],
)
def test_scalars_alone_are_refused(body):
    with pytest.raises(GdlError, match=r"<spec>:\d+:\d+: error\[E106\]: `bodies` multiplies"):
        compile_text(spec(body))


def test_the_twin_of_an_ablation_does_without():
    twin = twin_of(compile_text(spec(on_points("bodies=4"))), (), (), Span("<spec>"))
    assert twin.build()(torch.randn(5, 3)).shape == (5, 4)
    assert "no `bodies`" in twin.notes[-1]
