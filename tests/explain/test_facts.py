import pytest

from tests.explain.support import example, explained, stages

DOMAINS = """domain a = set()
    domain e = edges(a)
    domain G = grid(dims=1)
    domain L = labels(3)
    symmetry shift(G)
    symmetry shift(L)
    input x: scalar on a
    input u: scalar on G
    input v: category(L)
    input c: category(5) on a
"""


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
            "32 invariants + 32 x vector (3) + 32 x degree-2 harmonic (5)"
            " + 32 x degree-3 harmonic (7)",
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


def test_a_rewrite_is_named_once_and_at_its_stage_alone():
    found = stages(example("mutag"))
    assert found["colours"].rewrites == (
        "Categories are looked up in a table, with no one-hot vectors.",
        "Linear maps run before a gather, so once for each node and not for each of its edges.",
        "The edge fields' map, the activation and the sum are one reduction over the edges.",
        "What each row does before it sends can run as one kernel.",
        "The update of each row can run as one kernel.",
    )
    assert not found["molecule"].rewrites and not found["mutagenic"].rewrites


@pytest.mark.parametrize(
    ("words", "told", "untold"),
    [
        ("one sparse", 'a = local(x, within=along(e), message="linear")', "a = local(x)"),
        ("softmax", 'a = local(x, within=along(e), message="attention")', "a = local(x)"),
        ("aggregated once", "a = local(x, within=everywhere(a))", "a = local(x, within=along(e))"),
        ("third elements", "a = local(x, within=along(e), order=2)", "a = local(x)"),
        ("Clenshaw", "a = local(x, within=spectrum(e))", "a = local(x, within=along(e))"),
        ("poles", 'a = linear(x, within=spectrum(e, filter="rational"))', "a = linear(x)"),
        ("in a table", "a = local(c)", "a = local(x)"),
        ("scaled down", "a = local(x, lipschitz=2)", "a = local(x)"),
        ("is averaged", 'a = local(x, v, method="average")', 'a = local(x, method="average")'),
        ("residual is part", "G = local(u, within=window(G, 3))", "G = local(u)"),
        (
            "dilated",
            "G = refine(local(coarsen(u, by=2), within=window(G, 3)))",
            "G = local(u, within=window(G, 3))",
        ),
    ],
)
def test_a_choice_is_told_where_it_is_made(words, told, untold):
    found = stages(f"{DOMAINS}output y: scalar on {told}\noutput z: scalar on {untold}")
    telling = [name for name, s in found.items() if any(words in each for each in s.rewrites)]
    assert [name[0] for name in telling] == ["y"]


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
