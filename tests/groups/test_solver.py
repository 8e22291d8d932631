"""The solver's steps agree wherever two of them apply, so a weight means the same by either."""

import pytest
import torch

from gdldsl.algebra.couplings import kind_of, only_map
from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.flows import lie_basis
from gdldsl.runtime.linear.null_spaces import matrix_basis
from gdldsl.runtime.linear.orbits import OrbitBasis

TURNS = (
    ((0.0, -1.0, 0.0), (1.0, 0.0, 0.0), (0.0, 0.0, 0.0)),
    ((0.0, 0.0, 1.0), (0.0, 0.0, 0.0), (-1.0, 0.0, 0.0)),
    ((0.0, 0.0, 0.0), (0.0, 0.0, -1.0), (0.0, 1.0, 0.0)),
)
VECTORS = Index("v", 3, flows=TURNS)
DEGREE_2 = kind_of("S", 2, VECTORS, True).components


def vectors_of(basis):
    """[dimension, entries]"""
    return basis(torch.eye(basis.dimension, dtype=torch.float64)[:, :, None, None]).flatten(1)


@pytest.mark.parametrize(
    ("read", "written"),
    [((), (VECTORS,) * 2), ((DEGREE_2,), (VECTORS,) * 2), ((VECTORS,) * 2, (VECTORS,))],
)
def test_the_compilers_only_map_is_that_of_the_runtime(read, written):
    sides = Layout((), 1, read), Layout((), 1, written)
    expected = torch.tensor([only_map(*sides)], dtype=torch.float64)
    torch.testing.assert_close(vectors_of(lie_basis((), *sides)), expected)


def test_several_maps_or_none_are_left_to_the_runtime():
    pairs, one = Layout((), 1, (VECTORS,) * 2), Layout((), 1, (VECTORS,))
    assert only_map(pairs, pairs) == only_map(Layout((), 1), one) == ()
    assert lie_basis((), pairs, pairs).dimension == 3
    assert lie_basis((), Layout((), 1), one).dimension == 0


def test_signed_orbits_span_the_null_spaces_of_their_matrices():
    corners = Index("corners", 4, ((1, 2, 3, 0), (0, 3, 2, 1)))
    signed = Index("v", 2, ((1, 0), (0, 1)), ((1, -1), (1, -1)))
    dense = Index("v", 2, matrices=(((0.0, -1.0), (1.0, 0.0)), ((1.0, 0.0), (0.0, -1.0))))
    by_orbits, by_matrices = (
        vectors_of(solve((), Layout((corners,), 1), Layout((corners,), 1, (index,))))
        for solve, index in ((OrbitBasis, signed), (matrix_basis, dense))
    )
    # The mean of the characters: only the identity, with 4 * 4 * 2, adds to that of D4.
    assert len(by_orbits) == len(by_matrices) == 4
    assert torch.linalg.matrix_rank(torch.cat([by_orbits, by_matrices])) == 4
