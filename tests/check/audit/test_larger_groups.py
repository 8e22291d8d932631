"""The audit finds the larger group of a model that is written to have one."""

import pytest
import torch

from gdldsl.check.audit.undeclared import no_further_symmetry
from gdldsl.check.isolation import seeded
from tests.check.audit.support import generated, probe_of

LORENTZ = "domain w = space(1, 3) symmetry rotate(w) symmetry boost(w)"
METRIC = torch.tensor([1.0, -1, -1, -1])


def further(probe):
    with seeded(0):
        return next(no_further_symmetry(probe)).figure.removeprefix("it also has ")


def further_of(body, function):
    return further(probe_of(f"{body} output y: scalar", lambda m, x, **_: function(x)))


def products(x):
    return ((x * METRIC) @ x.mT + 1).tanh().flatten(1).cumsum(1).sum(1)


def future(x):
    return ((x.square() * METRIC).sum(2).relu() * x[..., 0].sign()).sum(1)


def test_each_further_component_of_the_lorentz_group_is_found():
    body = f"{LORENTZ} input x: vector(w)[4]"
    every = "mirror(w), mirror(w, axis=0), negating the vectors of `w`"
    assert further_of(body, products) == every
    assert further_of(body, lambda x: products(x) + x.det()) == "negating the vectors of `w`"
    assert further_of(body, lambda x: products(x) + future(x)) == "mirror(w)"
    assert further_of(body, lambda x: products(x) + future(x) + x.det()) == "none"
    assert further_of(f"{body} symmetry mirror(w)", products) == "mirror(w, axis=0)"


@pytest.mark.parametrize(("count", "figure"), [(4, "none"), (5, "mirror(w)")])
def test_a_mirror_counts_only_where_no_rotation_does_the_same(count, figure):
    body = f"domain w = space(5) symmetry rotate(w) input x: vector(w)[{count}]"
    assert further_of(body, lambda x: (x @ x.mT + 1).tanh().sum((1, 2))) == figure


def test_a_further_flow_is_found():
    body = """domain w = space(4) input x: vector(w)
    symmetry flow(w, [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, -3], [0, 0, 3, 0]])"""

    def function(x, phase):
        a, b = torch.view_as_complex(x.reshape(-1, 2, 2).contiguous()).unbind(1)
        return a.abs() + b.abs() ** 2 + (phase * a**3 * b.conj()).real

    assert "a further flow" in further_of(body, lambda x: function(x, 0))
    assert further_of(body, lambda x: function(x, 1 + 1j)) == "none"


def test_a_permutation_with_the_same_orbits_on_pairs_is_found():
    body = "domain l = labels(6) input x: scalar on l symmetry cycle(l, [0, 2, 4], [1, 3, 5])"
    body += " symmetry cycle(l, [0, 1], [2, 3])"
    pairs = further_of(body, lambda x: (x.view(-1, 3, 2) + 1).tanh().prod(2).sum(1))
    assert "reordering `l`" in pairs
    assert "reordering" not in further_of(body, lambda x: (x[:, ::2] - x[:, 1::2]).prod(1))


def test_a_single_sign_is_found():
    body = "domain l = labels(4) input x: scalar on l symmetry permute(l)"
    body += " symmetry negate(x, at=[0, 1])"
    assert further_of(body, lambda x: x.square().sum(1).tanh()) == "negate(x, at=[0])"
    assert further_of(body, lambda x: x.square().sum(1).tanh() + x.prod(1)) == "none"


@pytest.mark.parametrize(("orient", "figure"), [("false", "mirror(w)"), ("true", "none")])
def test_a_generated_model_has_none_unless_it_does_not_orient(orient, figure):
    body = f"""domain w = space(5) symmetry rotate(w) input x: vector(w)[5]
    output y: scalar = local(x, width=8, depth=1, orient={orient})"""
    assert further(generated(body)) == figure
