import pytest
import torch

from gdldsl import GdlError
from gdldsl.compiler import analyse_text, compile_text, model_of
from gdldsl.verify import check_model
from tests.support import build, randn, spec, undirected

GRAPH = """
domain nodes = set()
domain links = edges(nodes, undirected=true)
domain asked = queries(links)
input x: scalar[2] on nodes
stage h = local(x, within=along(links), depth=1, width=8)
"""
ORDERED = GRAPH + "output y: scalar on asked = local(source(h, asked), depth=1, width=8)"
DIRECTED = ORDERED.replace(", undirected=true", "")
GIVEN = {"x": randn(4, 2), "links": undirected([[0, 1], [1, 2], [2, 3]])}
PAIRS = torch.tensor([[0, 3, 1], [2, 1, 1]])


def test_an_undirected_query_gets_the_mean_over_both_orders():
    forth, back = (build(DIRECTED)(**GIVEN, asked=pairs) for pairs in (PAIRS, PAIRS.flip(0)))
    assert not torch.allclose(forth, back)
    torch.testing.assert_close(build(ORDERED)(**GIVEN, asked=PAIRS), (forth + back) / 2)


def test_queries_carry_no_messages():
    model = build(ORDERED)
    alone = [model(**GIVEN, asked=pairs) for pairs in PAIRS.split([1, 0, 2], 1)]
    torch.testing.assert_close(model(**GIVEN, asked=PAIRS), torch.cat(alone))


@pytest.mark.parametrize(
    ("other", "is_doubled"), [("target(h, asked)", False), ("target(-h, asked)", True)]
)
def test_a_symmetric_decoder_runs_once(other, is_doubled):
    text = spec(f"{GRAPH} output y: scalar on asked = dot(source(h, asked), {other})")
    assert ("in_both_orders" in compile_text(text).code) == is_doubled


def test_the_check_fails_a_model_that_tells_the_ends_apart():
    blueprint = analyse_text(spec(ORDERED))
    assert check_model(blueprint, model_of(blueprint)).passed
    report = check_model(blueprint, compile_text(spec(DIRECTED)).model_class())
    assert "reversal of asked" in report.failures[0].title()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("input t: scalar on asked", "may be any pair"),
        ("stage g = local(x, within=along(asked))", "`queries` domain"),
        ("output z: scalar = pool(y, over=asked)", "`queries` domain"),
        ("output z: scalar[2] on nodes = gradient(y, x)", "which pairs are asked"),
        ("domain again = queries(asked)", "`queries` domain"),
    ],
)
def test_nothing_may_depend_on_which_pairs_are_asked(line, cause):
    with pytest.raises(GdlError, match=cause):
        analyse_text(spec(f"{ORDERED}\n{line}"))
