"""The linear maps and products under continuous groups, against counts and e3nn's tables."""

import itertools

import numpy as np
import pytest
import torch

from gdldsl.algebra import couplings
from gdldsl.algebra.group import Group
from gdldsl.compiler import analyse_text
from tests.support import build, parameters, spec

SO3 = "domain S = space(3)  symmetry rotate(S)  "
O3 = SO3 + "symmetry mirror(S)  "
LORENTZ = "domain S = space(1, 3)  symmetry rotate(S)  symmetry boost(S)  "
SL2 = "domain S = space(2)  symmetry flow(S, [[0, 1], [0, 0]])  symmetry flow(S, [[0, 0], [1, 0]]) "


@pytest.mark.parametrize(
    ("group", "source", "target", "dimension"),
    [
        *(
            (g, "tensor(S, 2)", "tensor(S, 2)", 3)
            for g in (SO3, O3, LORENTZ + "symmetry mirror(S)")
        ),
        *(
            (g, "tensor(S, 3)", "tensor(S, 3)", 15)
            for g in (SO3, O3, LORENTZ + "symmetry mirror(S)")
        ),
        # The epsilon tensor.
        (SO3, "tensor(S, 2)", "vector(S)", 1),
        (SO3, "tensor(S, 3)", "scalar", 1),
        (O3, "tensor(S, 2)", "pseudovector(S)", 1),
        (LORENTZ, "tensor(S, 2)", "tensor(S, 2)", 4),
        (SL2, "tensor(S, 2)", "scalar", 1),
        (SO3, "tensor(S, 2, symmetric=true)", "tensor(S, 2)", 2),
        ("domain S = space(2)  symmetry rotate(S)", "vector(S)", "vector(S)", 2),
        ("domain S = space(3)  symmetry rotate(S, plane=[0, 1])", "vector(S)[2]", "vector(S)", 6),
        # A quarter turn out of the plane makes all rotations of those in it.
        (
            "domain S = space(3)  symmetry rotate(S, plane=[0, 1])  "
            "symmetry rotate(S, order=4, plane=[1, 2])",
            "tensor(S, 2)",
            "tensor(S, 2)",
            3,
        ),
    ],
)
def test_linear_has_one_weight_for_each_dimension(group, source, target, dimension):
    model = build(f"{group}  input x: {source}  output y: {target} = linear(x, bias=false)")
    assert parameters(model) == dimension


def test_dimensions_multiply_with_those_on_labels():
    model = build(
        O3 + "domain L = labels(5)  symmetry shift(L)  input x: tensor(S, 2) on L  "
        "output y: tensor(S, 2) on L = linear(x, within=everywhere(L), bias=false)"
    )
    assert parameters(model) == 5 * 3


def dense(terms, kinds):
    table = np.zeros([kind.components.size for kind in kinds])
    for i, j, k, value in terms:
        table[i, j, k] = value
    return table


def kinds_of(moves, most):
    group = Group(analyse_text(spec(moves + "input x: vector(S)  output y: scalar")))
    return [couplings.SCALARS, *(group.kind("S", n) for n in range(1, most + 1))]


def test_couplings_follow_the_triangle_and_parity_rules():
    for moves, kinds in ((each, kinds_of(each, 3)) for each in (SO3, O3)):
        for triple in itertools.product(kinds, repeat=3):
            a, b, c = (kind.degree for kind in triple)
            allowed, is_odd = abs(a - b) <= c <= a + b, moves == O3 and (a + b + c) % 2 == 1
            assert len(couplings.couplings(*triple)) == (allowed and not is_odd)
            if is_odd:
                assert len(couplings.couplings(*triple, odd=True)) == allowed


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_couplings_are_wigners_symbols_in_another_basis():
    from e3nn import o3

    kinds, vectors = kinds_of(SO3, 3), torch.randn(100, 3, dtype=torch.float64)
    ours = [np.ones((100, 1)), vectors.numpy()]
    for triple in ((kinds[n], kinds[1], kinds[n + 1]) for n in (1, 2)):
        (terms,) = couplings.couplings(*triple)
        ours.append(np.einsum("ni,nj,ijk->nk", ours[-1], ours[1], dense(terms, triple)))
    bases = []
    for degree, harmonics in enumerate(ours):
        theirs = o3.spherical_harmonics(degree, vectors, False).numpy()
        basis = np.linalg.lstsq(theirs, harmonics, rcond=None)[0]
        bases.append(basis / np.linalg.norm(basis[0]))
        np.testing.assert_allclose(theirs @ basis, harmonics, atol=1e-10)
    for triple in itertools.product(kinds, repeat=3):
        for terms in couplings.couplings(*triple):
            degrees, table = [kind.degree for kind in triple], dense(terms, triple)
            symbol = o3.wigner_3j(*degrees, dtype=torch.float64).numpy()
            symbol = np.einsum("ijk,ia,jb,kc->abc", symbol, *(bases[n] for n in degrees))
            assert abs((symbol * table).sum()) == pytest.approx(np.linalg.norm(table), abs=1e-10)
