"""`linear` has one parameter for each dimension, counted here from characters."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy.combinatorics import Permutation

from gdldsl import GdlError
from tests.support import build, parameters, randn


def linear(declarations, source, target, within="everywhere(L)", bias="false"):
    where = f", within={within}" if within else ""
    return build(
        f"{declarations}\ninput x: {source}\noutput y: {target} = linear(x{where}, bias={bias})"
    )


def cycles(images):
    return ", ".join(map(str, Permutation(images).cyclic_form or [[0]]))


def cube_turns():
    """The six face turns of a Rubik's cube, as permutations of its 48 moving facets."""
    cubies = [c for c in itertools.product((-1, 0, 1), repeat=3) if np.count_nonzero(c) > 1]
    facets = [(c, tuple(np.eye(3, dtype=int)[a] * c[a])) for c in cubies for a in range(3) if c[a]]
    for axis, side in itertools.product(range(3), (-1, 1)):
        normal = np.eye(3, dtype=int)[axis]

        def turned(v, normal=normal):
            return tuple(np.cross(normal, v) + normal * np.dot(normal, v))

        yield [
            facets.index((turned(c), turned(n)) if c[axis] == side else (c, n)) for c, n in facets
        ]


RUBIK = "domain L = labels(48)\n" + "\n".join(
    f"symmetry cycle(L, {cycles(t)})" for t in cube_turns()
)
PAIRS, POINTS = "scalar on L, L", "scalar on L"


@pytest.mark.parametrize(
    ("declarations", "field", "dimension"),
    [
        ("domain L = labels(5)  symmetry permute(L)", PAIRS, 15),
        ("domain L = labels(8)  symmetry permute(L)", PAIRS, 15),
        ("domain L = labels(20)  symmetry permute(L)", PAIRS, 15),
        ("domain L = labels(20)  symmetry shift(L)  symmetry cycle(L, [0, 1])", PAIRS, 15),
        ("domain L = labels(64)  symmetry shift(L)", POINTS, 64),
        # Two facets are on one corner (3 ways), on one edge (2), or on different pieces (4).
        (RUBIK, POINTS, 9),
        ("domain L = labels(1000000)  symmetry permute(L)", POINTS, 2),
    ],
    ids=["S5", "S8", "S20", "S20 by generators", "Z64", "Rubik", "a million labels"],
)
def test_known_dimensions(declarations, field, dimension):
    assert parameters(linear(declarations, field, field)) == dimension


def closure(generators):
    found = {}
    pending = [np.eye(len(generators[0]))]
    while pending:
        element = pending.pop()
        if (key := (element.round(6) + 0.0).tobytes()) not in found:
            found[key] = element
            pending += [generator @ element for generator in generators]
    return list(found.values())


def turn(order):
    cos, sin = np.cos(2 * np.pi / order), np.sin(2 * np.pi / order)
    return np.array([[cos, -sin], [sin, cos]])


PLANE_MOVES = {
    "": np.eye(2),
    " & mirror(S)": np.diag([1.0, -1.0]),
    " & rotate(S, order=2)": turn(2),
    " & rotate(S, order=3)": turn(3),
    " & rotate(S, order=4)": turn(4),
}
# The character of each type, from the element's permutation matrix P and its matrix R on the plane.
TYPES = {
    "scalar": lambda p, r: 1,
    "scalar[2]": lambda p, r: 2,
    "category(L)": lambda p, r: np.trace(p),
    "vector(S)": lambda p, r: np.trace(r),
    "pseudovector(S)": lambda p, r: np.trace(r) * np.linalg.det(r),
    "pseudoscalar(S)": lambda p, r: np.linalg.det(r),
    "tensor(S, 2)": lambda p, r: np.trace(r) ** 2,
    "tensor(S, 2, symmetric=true)": lambda p, r: (np.trace(r) ** 2 + np.trace(r @ r)) / 2,
}
FIELDS = st.tuples(st.sampled_from(sorted(TYPES)), st.integers(0, 2))


@settings(max_examples=50)
@given(st.data(), st.integers(2, 4), FIELDS, FIELDS, st.booleans(), st.booleans())
def test_parameter_count_equals_the_count_from_characters(data, size, source, target, full, bias):
    moves = st.tuples(
        st.permutations(range(size)), st.sampled_from(sorted(PLANE_MOVES)), st.booleans()
    )
    lines = [f"domain L = labels({size})  domain S = space(2)"] + ["symmetry permute(L)"] * full
    drawn = data.draw(st.lists(moves, min_size=1, max_size=2))
    drawn = [(p, move, flip and "category" not in source[0]) for p, move, flip in drawn]
    lines += [
        f"symmetry cycle(L, {cycles(p)}){move}{' & negate(x)' * flip}" for p, move, flip in drawn
    ]
    drawn += [(p, "", False) for p in ([*range(1, size), 0], [1, 0, *range(2, size)]) if full]
    generators = []
    for images, move, flip in drawn:
        generators.append(np.eye(size + 3))
        generators[-1][:size, :size] = np.eye(size)[:, images]
        generators[-1][size:-1, size:-1] = PLANE_MOVES[move]
        generators[-1][-1, -1] = -1 if flip else 1

    def character(field, element):
        p, r = element[:size, :size], element[size:-1, size:-1]
        return TYPES[field[0]](p, r) * np.trace(p) ** field[1]

    elements = list(closure(generators))
    counts = [(character(source, g) * g[-1, -1] + bias) * character(target, g) for g in elements]
    written = [
        kind + (" on " + ", ".join("L" * axes) if axes else "") for kind, axes in (source, target)
    ]
    within = "everywhere(L)" if target[1] else None
    try:
        count = parameters(linear("\n".join(lines), *written, within, str(bias).lower()))
    except GdlError as failure:
        if "E205" in str(failure):
            of_x = [character(source, g) * g[-1, -1] * character(target, g) for g in elements]
            assert round(np.mean(of_x)) == 0 or "L" not in "".join(written)
        else:
            assert "E303" in str(failure)
            assert round(np.mean(counts)) == 0 or "to be equal" in str(failure)
    else:
        assert count == round(np.mean(counts))


@pytest.mark.parametrize(
    ("declarations", "field", "shape", "within", "dimension"),
    [
        ("domain L = labels(5)  symmetry permute(L)", PAIRS, (5, 5), "everywhere(L)", 15),
        ("domain L = labels(3)  symmetry permute(L)", PAIRS, (3, 3), "everywhere(L)", 14),
        ("domain L = labels(5)  symmetry permute(L)", PAIRS, (5, 5), "", 2),
        ("domain L = grid(3, 3)  symmetry rotate(L)", POINTS, (3, 3), "", 3),
        ("domain S = space(2)  symmetry rotate(S, order=7)", "tensor(S, 2)", (2, 2), "", 6),
        ("domain L = labels(4)  symmetry shift(L)", POINTS, (4,), "along(L, [[0, 2], [1, 3]])", 2),
    ],
)
def test_no_parameter_is_redundant(declarations, field, shape, within, dimension):
    model, x = linear(declarations, field, field, within), randn(30, *shape)
    (name, weight), *others = model.named_parameters()

    def outputs(values):
        return torch.func.functional_call(model, {name: values}, (x,)).flatten()

    assert not others
    assert weight.numel() == dimension
    assert torch.linalg.matrix_rank(torch.func.jacfwd(outputs)(weight).flatten(1)) == dimension
