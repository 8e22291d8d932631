import numpy as np
import pytest
import torch

from gdldsl import GdlError
from gdldsl.compiler import analyse_text, compile_text, model_of
from gdldsl.data.reading import read_dataset
from gdldsl.verify import check_model
from tests.support import build, randn, spec, undirected

BODY = """
domain nodes = set()
domain links = edges(nodes, undirected=true)
input x: scalar[2] on nodes
input w: scalar on links
output y: scalar on links = local(x, w, within=along(links), depth=1, width=8)
"""
DIRECTED = BODY.replace(", undirected=true", "")


def test_an_output_is_the_mean_over_both_orders_also_of_parallel_edges():
    given = {"x": randn(3, 2), "w": randn(4).repeat(2)}
    given["links"] = undirected([[0, 1], [1, 0], [1, 2], [2, 2]])
    forth, back = build(DIRECTED)(**given).chunk(2)
    assert not torch.allclose(forth, back)
    torch.testing.assert_close(build(BODY)(**given), ((forth + back) / 2).repeat(2))


def test_parallel_edges_find_their_reverses_also_where_an_input_is_absent():
    body = BODY.replace("w: scalar", "w: scalar(missing=true)[2]")
    w = torch.tensor([[torch.nan, 1], [torch.nan, 2]], dtype=torch.float64)[[0, 1, 1, 0]]
    given = {"x": randn(2, 2), "w": w, "links": undirected([[0, 1], [0, 1]])}
    ordered = build(body.replace(", undirected=true", ""))(**given)
    torch.testing.assert_close(build(body)(**given), (ordered + ordered.flip(0)) / 2)


def test_forward_refuses_an_edge_without_its_reverse():
    ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
    with pytest.raises(ValueError, match=r"links: .* both directions"):
        build(BODY)(x=randn(3, 2), w=randn(3), links=ring)


def test_the_check_fails_a_model_that_tells_the_ends_apart():
    blueprint = analyse_text(spec(BODY))
    assert check_model(blueprint, model_of(blueprint)).passed
    report = check_model(blueprint, compile_text(spec(DIRECTED)).model_class())
    assert "reversal of links" in report.failures[0].title()


def test_edges_between_two_sets_have_a_direction():
    with pytest.raises(GdlError, match="cannot be reversed"):
        analyse_text(
            spec("domain a = set() domain b = set() domain e = edges(a, b, undirected=true)")
        )


def read(folder, rows):
    table = np.array(rows, dtype=float)
    arrays = {"links": table[:, :2].T.astype(int), "w": table[:, 2], "y": np.ones(len(rows))}
    np.savez(folder / "graph.npz", x=np.zeros((3, 2)), **arrays)
    data = read_dataset(folder / "graph.npz", analyse_text(spec(BODY)))
    listed = zip(*data.dense("links").tolist(), data.dense("w").tolist(), strict=True)
    return list(listed), data


def test_a_file_may_list_each_edge_once_or_both_ways(tmp_path):
    rows = [(0, 1, 5), (1, 0, 5), (0, 1, 5), (0, 1, 6), (2, 1, 7), (2, 2, 8)]
    listed, data = read(tmp_path, rows)
    assert listed == [*rows, (1, 0, 5), (1, 0, 6), (1, 2, 7)]
    assert data.labelled["y"].tolist() == [True] * 6 + [False] * 3 and not data.notes
    assert read(tmp_path, listed)[0] == listed


def test_opposite_rows_must_agree_up_to_rounding(tmp_path):
    assert len(read(tmp_path, [(0, 1, 1), (1, 0, 1 + 1e-7)])[0]) == 2
    with pytest.raises(GdlError, match=r"edges 1 and 2 of `links` .* differ in `w`"):
        read(tmp_path, [(1, 2, 1), (1, 0, 1), (0, 1, 2)])
