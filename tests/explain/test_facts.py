import pytest
from gdldsl.explain.rewrites import CHOSEN, REWRITES, rewrites_of

from gdldsl.compiler import compile_text
from gdldsl.explain.built import Built
from tests.explain.support import example, explained, stages
from tests.support import SPECS, spec

OTHERS = [
    """domain a = set()
    domain e = edges(a)
    domain G = grid(dims=1)
    domain L = labels(3)
    symmetry shift(G)
    symmetry shift(L)
    input x: scalar on a
    input u: scalar on G
    input v: category(L)
    output y: scalar on a = local(x, within=along(e), message="linear")
    output z: scalar on G = refine(local(coarsen(u, by=2), within=window(G, 3)))
    output w: scalar = local(v, method="average")
    output top: scalar on a = local(x, within=along(e), message="linear", aggregate="max")
    output capped: scalar on a = local(x, lipschitz=2)"""
]


@pytest.mark.parametrize(
    ("name", "stage", "words"),
    [
        ("digits", "parts", "16 x regular representation of C4 (4)"),
        ("flow", "next_velocity", "1 x vector (2)"),
        ("flow", "vorticity", "1 x sign"),
        ("poker", "features", "64 x permutation representation on `suits`"),
        ("mutag", "colours", "64 invariants"),
        (
            "potential",
            "environment",
            "32 invariants + 32 x vector (3) + 32 x degree-2 harmonic (5)",
        ),
    ],
)
def test_representations(name, stage, words):
    assert [part.representation for part in stages(example(name))[stage].parts] == [words]


def test_a_group_too_large_to_be_regular_is_not_called_so():
    found = stages(
        """domain L = labels(7)
        symmetry cycle(L, [0, 1, 2])
        symmetry cycle(L, range(7))
        input x: category(L)
        output y: category(L) = local(x, width=8)"""
    )
    assert "permutation representation of a group of order 2,520 (42)" in found["y"].state


def test_each_factor_of_the_group_is_named():
    names = [factor.name for factor in explained(example("potential"))[1].group.factors]
    assert names == [
        "all orders of `atoms`",
        "a continuous group of dimension 3 on `world`, with its mirrors",
        "translations of `world`",
    ]


def test_a_rewrite_is_named_at_its_stage_alone():
    found = stages(example("mutag"))
    assert any("off the edges" in words for words in found["colours"].rewrites)
    assert not found["molecule"].rewrites and not found["mutagenic"].rewrites


def test_every_rewrite_still_shows_in_some_plan():
    """So none goes silent when the runtime renames what it is known by."""
    texts = [*(path.read_text() for path in SPECS.glob("*.gdl")), *map(spec, OTHERS)]
    models = (Built(compile_text(text)) for text in texts)
    found = {r for b in models for module in b.modules().values() for r in rewrites_of(b, module)}
    assert found == {*REWRITES.values(), *CHOSEN.values()}


def test_names_that_the_runtime_or_torch_has_change_nothing():
    body = """domain {0} = grid(4, 4)
    symmetry rotate({0})
    input {1}: category(3) on {0}
    stage {2} = local({1}, within=window({0}, 3), width=8)
    output {3}: scalar = local(pool({2}, over={0}))"""
    usual = explained(body.format("G", "x", "h", "y"))[1]
    odd = explained(body.format("fibre", "Convolution", "forward", "mlp_messages"))[1]
    assert odd.totals == usual.totals
    assert [s.rewrites for s in odd.stages] == [s.rewrites for s in usual.stages]
    assert [s.state for s in odd.stages] == [s.state for s in usual.stages]
