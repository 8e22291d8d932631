"""What is not declared is not assumed: finite groups that shared weights take for larger ones."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from sympy.combinatorics import Permutation, PermutationGroup

from gdldsl.algebra import closures
from gdldsl.compiler import compile_text
from gdldsl.runtime.layouts import Index
from gdldsl.runtime.linear.canonical import Canonical
from gdldsl.runtime.stabilizers import stabilizer_chain
from tests.support import build, randn, spec

M11 = [[range(11)], [[2, 6, 10, 7], [3, 9, 4, 5]]]
FANO = [[range(7)], [[1, 2, 4], [3, 6, 5]], [[2, 4], [5, 6]]]


def even(n):
    return [[[0, 1, 2]], [range(1 - n % 2, n)]]


def action(group):
    size = 1 + max(max(cycle) for cycles in group for cycle in cycles)
    return tuple(tuple(Permutation(list(map(list, c)), size=size).array_form) for c in group)


def body(group, kind="scalar on l", joined="", options="", rest=""):
    lines = (f"symmetry cycle(l, {str(list(map(list, c)))[1:-1]}) {joined}" for c in group)
    return f"""domain l = labels({len(action(group)[0])}) {" ".join(lines)} {rest} input x: {kind}
    output y: scalar = pool(local(x, within=everywhere(l), depth=1, width=8 {options}), over=l)"""


def swapped(x):
    return x[:, [1, 0, *range(2, x.shape[1])]]


def change(before, after):
    return float(((after - before).std() / before.std()).detach())


@pytest.mark.parametrize("group", [even(5), even(9), M11, FANO])
def test_a_chain_has_the_order_of_its_group(group):
    generators = action(group)
    order = PermutationGroup([Permutation(list(g)) for g in generators]).order()
    assert math.prod(map(len, stabilizer_chain(generators).values())) == order


def test_a_closure_is_that_of_the_orbits_on_tuples():
    fano, four = action(FANO), action(even(4))
    assert not closures.is_closed(fano, fano) and closures.is_closed(fano, fano, fano)
    assert not closures.is_closed(four, four) and closures.is_closed(four, four, four)
    assert len(closures.blocks(fano)[0]) == 7 and len(closures.blocks(action(M11))[0]) == 66
    assert not closures.blocks(action(even(6)))


def test_a_canonical_form_is_equivariant_and_fades_at_ties():
    form = Canonical(Index("points", 5, action(even(5))), 1).double()
    x = torch.cat([randn(4, 5), torch.randint(3, (8, 5))])
    for order in map(list, itertools.permutations(range(5))):
        error = (form(x[:, order]) - form(x)[:, order]).abs().max()
        assert error < 1e-12 if Permutation(order).is_even else error > 1e-3
    assert form(torch.tensor([[3, 3 + 1e-6, 2, 1, 0]]).double()).abs().max() < 1e-7


@pytest.mark.parametrize(
    ("group", "kind"),
    [(even(n), "scalar on l") for n in (5, 8, 13)]
    + [(M11, "scalar on l"), (M11, "category(2) on l")],
)
def test_a_swap_is_told_and_the_declared_moves_are_not(group, kind):
    model, generators = build(body(group, kind)), action(group)
    x = randn(32, len(generators[0]))
    x = (x > 0).long() if "category" in kind else x
    assert all(change(model(x), model(x[:, list(g)])) < 1e-10 for g in generators)
    assert change(model(x), model(swapped(x))) > 0.01


def test_without_orient_it_is_not():
    model, x = build(body(even(8), options=", orient=false")), randn(8, 8)
    assert change(model(x), model(swapped(x))) < 1e-10


def test_the_parity_of_a_categorys_values_is_told():
    lines = body(even(8)).partition("input")[0]
    model = build(f"{lines} input x: category(l)[8] output y: scalar = local(x, depth=1, width=8)")
    x = torch.rand(32, 8).argsort(1)
    assert change(model(x), model(x.where(x > 1, 1 - x))) > 0.01


def test_an_odd_number_of_signs_is_told():
    model = build(body([[[0, 1]], [range(7)]], rest="symmetry negate(x, at=[0, 1])"))
    x, flips = randn(32, 7), [1 - 2 * (torch.arange(7) < count) for count in (1, 4)]
    assert change(model(x), model(x * flips[0])) > 0.01
    assert change(model(x), model(x * flips[1])) < 1e-10


def test_an_output_that_each_swap_negates_is_not_zero():
    model, x = build(body([[[0, 1]], [range(8)]], joined="& negate(y)")), randn(32, 8)
    assert model(x).std() > 0.01 and change(model(x), -model(swapped(x))) < 1e-10


def test_the_sign_of_the_vandermonde_product_is_learned():
    model = build(body(even(6)))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)

    def signed_results(count):
        x = randn(count, 6)
        gaps = torch.stack([x[:, j] - x[:, i] for i, j in itertools.combinations(range(6), 2)])
        return model(x) * gaps.prod(0).sign()

    for _ in range(12):
        optimizer.zero_grad()
        F.softplus(-signed_results(16)).mean().backward()
        optimizer.step()
    assert (signed_results(200) > 0).double().mean() > 0.9


@pytest.mark.parametrize(
    "text",
    [
        body(even(4)),
        body(FANO),
        body([[[0, 1]], [range(8)]]),
        body([[range(150)]]),
        body(even(8), "category(3) on l"),  # two labels are equal, so a swap is an even move too
    ],
)
def test_nothing_is_added_where_nothing_is_lost(text):
    compiled = compile_text(spec(text))
    assert "_form" not in compiled.code and not compiled.warnings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (body(even(8), options=", lipschitz=1"), "no cap holds"),
        ("domain l = labels(300) symmetry shift(l) input x: scalar on l output y: scalar", "300"),
    ],
)
def test_what_cannot_be_built_is_a_located_warning(text, cause):
    (warning,) = compile_text(spec(text)).warnings
    assert warning.code.value == "W005" and cause in warning.message and warning.span.line
