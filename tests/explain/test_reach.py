"""The stated receptive fields against the Jacobians of the models."""

import pytest
import torch

from gdldsl.blueprint.sums import Combination
from gdldsl.explain.reach import Step, reach_words
from tests.explain.support import example, explained, stages
from tests.support import randn, undirected


def field_of(facts):
    (step,) = facts.stages[-1].receptive_field
    return step


def widest_span(model, x, *others):
    """Over the outputs in the middle third of a row: the first to the last input that moves one."""
    x = x.double().requires_grad_()
    y, spans = model(x, *others).flatten(), []
    for place in range(len(y) // 3, 2 * len(y) // 3):
        (gradient,) = torch.autograd.grad(y[place], x, retain_graph=True)
        reached = gradient.flatten().nonzero()
        spans.append(int(reached.max() - reached.min() + 1))
    return max(spans)


W = 'width=4, activation="tanh"'
DOWN = f"local(coarsen(local(x, within=window(G, 3), {W}), by=2), within=window(G, 3), {W})"


@pytest.mark.parametrize("size", [96, 97])
@pytest.mark.parametrize(
    ("shift", "expression"),
    [
        ("", f"local(x, within=window(G, 4), depth=3, {W})"),
        ("", "linear(x, within=window(G, 5))"),
        ("", f'local(x, within=window(G, 3), message="attention", {W})'),
        (", by=2", f"local(x, refine({DOWN}), within=window(G, 3), depth=1, {W})"),
        ("", f"local(x, refine({DOWN}), within=window(G, 3), depth=1, {W})"),
        (", by=6", f"local(refine(refine(coarsen({DOWN}, by=3))), within=window(G, 2), {W})"),
    ],
)
def test_on_a_grid(shift, expression, size):
    built, facts = explained(
        f"""domain G = grid(dims=1)
        symmetry shift(G{shift})
        input x: scalar on G
        output y: scalar on G = {expression}""",
        f"G={size}",
    )
    assert field_of(facts) == Step(
        "window", ("G",), (widest_span(built.model.double(), randn(1, size)),)
    )


@pytest.mark.parametrize(
    "expression",
    [
        "local(x, within=along(e), depth=3, width=8)",
        "linear(local(x, within=along(e), width=8), x, within=along(e))",
        'local(x, within=spectrum(e, laplacian="combinatorial", bound=4, degree=3), width=8)',
    ],
)
def test_along_a_path(expression):
    built, facts = explained(
        f"""domain a = set()
        domain e = edges(a)
        input x: scalar on a
        output y: scalar on a = {expression}"""
    )
    span = widest_span(built.model.double(), randn(24), undirected([(i, i + 1) for i in range(23)]))
    assert field_of(facts) == Step("hops", ("e",), (span - 1) // 2)


def test_a_force_reaches_twice_as_far_as_its_energy():
    built, facts = explained(
        """domain a = set()
        domain S = space(1)
        symmetry translate(S)
        input at: point(S) on a
        output e: scalar = pool(local(within=radius(at, 1.5), depth=2, width=8), over=a)
        output f: vector(S) on a = -gradient(e, at)"""
    )
    span = widest_span(lambda at: built.model.double()(at).f, 1.4 * torch.arange(18.0)[:, None])
    assert field_of(facts) == Step("distance", ("at",), 1.5 * (span - 1) / 2)


@pytest.mark.parametrize(
    ("name", "stage", "words"),
    [
        ("deep_set", "y", "all of `items`"),
        ("sat", "beliefs", "8 hops along `occurs` or `negates`"),
        ("quadruped", "state", "all of `legs`"),
        ("surface", "filtered", "all that `links` connects"),
        ("skip_links", "pairs", "all of `nodes`"),
        ("handedness", "shape", "2 hops among the nearest `positions`"),
        ("digits", "digit", "all of `pixels`"),
    ],
)
def test_in_words(name, stage, words):
    assert reach_words(stages(example(name))[stage].receptive_field) == words


def test_a_nested_set_is_read_within_its_parent():
    found = stages(
        """domain p = set()
        domain a = set(within=p)
        input x: scalar on a
        stage own = local(x)
        output y: scalar on p = local(pool(own, over=a))"""
    )
    assert reach_words(found["own"].receptive_field) == "itself"
    assert reach_words(found["y"].reach) == "itself"
    assert reach_words(found["y"].receptive_field) == "all of `a` in the same `p`"


def test_an_operation_reaches_the_domains_that_it_mixes(monkeypatch):
    monkeypatch.setattr(Combination, "mixes", lambda self, part: part.site.axes)
    _, facts = explained("domain L = labels(3) input x: scalar on L output y: scalar on L = 2 * x")
    assert str(field_of(facts)) == "all of `L`"
