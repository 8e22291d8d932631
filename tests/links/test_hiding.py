"""Each test plants a way in which an answer could reach the model."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from gdldsl import GdlError
from gdldsl.data.links.non_edges import NonEdges
from tests.links.graphs import (
    DIRECTED,
    LINKS,
    RATINGS,
    either_way,
    pairs,
    random_graph,
    random_ratings,
    rows_of,
    steps_of,
    task_of,
    watched,
    write_folder,
    write_pairs,
)
from tests.support import spec

BOTH = pytest.mark.parametrize("body", [LINKS, DIRECTED], ids=["undirected", "directed"])


@BOTH
def test_no_step_gets_a_held_out_or_scored_edge_its_reverse_or_its_twin(body):
    graph = random_graph()
    fold, task, _ = task_of(body, graph)
    held_out = either_way(rows_of(fold.valid)) | either_way(rows_of(fold.test))
    listed = either_way(graph["links"]) if body is LINKS else pairs(graph["links"])
    posed, steps = task.posed(fold), steps_of(task)
    for subset in (*steps, *posed.roles.values()):
        shown = pairs(subset.dataset.dense("links"))
        assert shown == listed - held_out - either_way(rows_of(subset, 1))
    scored = np.hstack([rows_of(step, 1) for step in steps])
    assert sorted(scored.T.tolist()) == sorted(rows_of(fold.train).T.tolist())


@BOTH
def test_negatives_avoid_the_training_edges_alone_and_held_out_ones_all(body):
    graph = random_graph(nodes=16)
    fold, task, _ = task_of(body + "train { negatives = 20 }", graph)
    ways = either_way if body is LINKS else pairs
    steps = steps_of(task)
    assert all(rows_of(step, 0).shape == rows_of(step, 1).shape for step in steps)
    assert sum(rows_of(step, 0).size for step in steps) == 20 * rows_of(fold.train).size
    others = set(itertools.permutations(range(16), 2))
    drawn = ways(np.hstack([rows_of(step, 0) for step in steps]))
    assert drawn == others - ways(rows_of(fold.train))
    links = task.shuffled(np.random.default_rng(0))[:3]
    assert pairs(rows_of(task.step(links, 0), 0)) != pairs(rows_of(task.step(links, 1), 0))
    test, again = task.posed(fold).test, type(task)(fold.train, seed=1).posed(fold).test
    assert rows_of(test, 0).shape == rows_of(test, 1).shape == rows_of(fold.test).shape
    assert pairs(rows_of(test, 0)) <= others - ways(graph["links"])
    assert (rows_of(test) == rows_of(again)).all()


def test_a_negative_has_its_edges_source_so_that_a_hidden_key_does_not_show():
    graph = random_graph() | {"links": np.stack([np.arange(1, 30), np.arange(29) // 4])}
    fold, task, _ = task_of(DIRECTED, graph)
    for subset in (*steps_of(task), task.posed(fold).test):
        assert rows_of(subset, 0)[0].tolist() == rows_of(subset, 1)[0].tolist()


def test_training_gives_the_model_no_held_out_rating_and_none_shapes_a_weight(tmp_path):
    role = np.arange(100) % 5
    ratings = random_ratings() | {"rated_test_mask": role == 0, "rated_valid_mask": role == 1}
    # Fewer test edges, with ratings that would show in any scaling.
    other = ratings | {"stars": np.where(role == 0, 1e3, ratings["stars"])}
    other = {name: x[..., 1:] if x.shape[-1] == 100 else x for name, x in other.items()}
    with watched() as batches:
        runs = [
            gdldsl.train(spec(RATINGS), data, tmp_path / name, epochs=2, device="cpu")
            for name, data in (("a", ratings), ("b", other))
        ]
    torch.testing.assert_close(*(run.model.state_dict() for run in runs), rtol=0, atol=0)
    assert runs[0].metrics["test"] != runs[1].metrics["test"]
    training = set(ratings["stars"][role > 1].astype("f4").tolist())
    assert len(batches) > 40
    for batch in batches:
        given = set(batch.arguments["given"].float().tolist())
        assert given <= training and given.isdisjoint(batch.targets["stars"].float().tolist())


def test_stated_roles_that_part_twins_leave_them_to_the_later_role(tmp_path):
    ring = np.stack([np.arange(30), (np.arange(30) + 1) % 30])
    links = np.hstack([ring, [[1, 3, 2], [0, 2, 3]]])
    split = ["train"] * 27 + ["valid"] * 3 + ["test", "valid", "test"]
    folder = write_folder(tmp_path, random_graph() | {"links": links}, split=split)
    (folder / "test.index").write_text("n5 n6")
    fold, _, notes = task_of(DIRECTED, folder)
    assert pairs(rows_of(fold.test)) == {(1, 0), (2, 3)} and not fold.unseen
    assert pairs(rows_of(fold.valid)) == pairs(ring[:, 27:])
    assert pairs(rows_of(fold.train)) == pairs(ring[:, :27]) - {(0, 1), (2, 3)}
    assert any("leave out 3 rows" in note for note in notes)


def test_other_edges_that_list_the_same_links_are_hidden_too():
    ratings = random_ratings()
    viewed = np.hstack([ratings["rated"], random_ratings(1)["rated"]])
    body = RATINGS.replace("along(rated)", "along(rated, back, viewed)")
    body += "domain back = edges(films, users)  domain viewed = edges(users, films)"
    fold, task, notes = task_of(body, ratings | {"back": ratings["rated"][::-1], "viewed": viewed})
    shown = task.posed(fold).test.dataset
    assert pairs(shown.dense("back")[::-1]) == pairs(rows_of(fold.train))
    assert (shown.dense("viewed") == viewed).all()
    assert any("`back` lists pairs of `rated`" in note for note in notes)


def test_a_copy_is_hidden_where_only_the_test_file_has_its_links():
    ratings = random_ratings()
    body = (
        RATINGS.replace("along(rated)", "along(rated, back)") + "domain back = edges(films, users)"
    )
    early, late = (
        {n: ratings[n][..., part] for n in ("rated", "stars")} for part in np.s_[:70, 70:]
    )
    fold, task, _ = task_of(body, ratings | early | {"back": ratings["rated"][::-1]}, test=late)
    assert pairs(task.posed(fold).test.dataset.dense("back")[::-1]) == pairs(rows_of(fold.train))


@pytest.mark.parametrize("form", ["file", "frame", "array"])
def test_a_test_file_lists_further_rows_which_are_hidden_where_the_data_has_them(form, tmp_path):
    graph = random_graph()
    tested = np.hstack([graph["links"][::-1, :5], [[0], [0]]])
    path = write_pairs(tmp_path / "test.csv", tested)
    test = {"file": path, "frame": pd.read_csv(path), "array": torch.tensor(tested)}[form]
    fold, task, _ = task_of(LINKS, write_folder(tmp_path / "graph", graph), test=test)
    assert (rows_of(fold.test) == tested).all()
    for subset in task.posed(fold).roles.values():
        assert pairs(subset.dataset.dense("links")).isdisjoint(either_way(tested))


def test_a_test_file_with_an_unknown_id_is_refused_at_its_row(tmp_path):
    test = write_pairs(tmp_path / "test.csv", [[1, 2], [3, 99]])
    with pytest.raises(GdlError, match=r"test.csv:3.*n99"):
        task_of(LINKS, write_folder(tmp_path / "graph", random_graph()), test=test)


def test_an_order_holds_out_the_latest_edges(tmp_path):
    ring = np.stack([np.arange(30), (np.arange(30) + 1) % 30])
    folder = write_folder(tmp_path, random_graph() | {"links": ring}, day=range(30, 0, -1))
    fold, _, _ = task_of(LINKS + 'train { order_by = "day" }', folder)
    assert pairs(rows_of(fold.test)) == pairs(ring[:, :6])


def test_each_of_several_graphs_holds_out_some_edges_and_negatives_stay_within_one():
    graphs = [random_graph(nodes, seed=nodes) for nodes in (20, 25, 30)]
    fold, task, _ = task_of(LINKS, graphs)
    assert all(len(subset.samples()) == 3 for subset in fold.roles.values())
    for step in steps_of(task):
        source, target = step.dataset.sample_of["nodes"][rows_of(step)]
        assert (source == target).all()


def test_the_non_edges_are_all_other_pairs_within_a_sample(tmp_path):
    sets = {"users_batch": [2, 0, 0, 2, 1], "films_batch": [0, 2, 0, 2, 2], "age": np.arange(5.0)}
    rated = np.array([[1, 0, 3, 3, 2, 0], [0, 1, 4, 1, 2, 3]])
    np.savez(tmp_path / "a.npz", **sets, year=np.arange(5.0), rated=rated, stars=np.arange(6.0))
    data = task_of(RATINGS, tmp_path / "a.npz")[0].train.dataset
    blocks = list(NonEdges(data, "asked", rated[:, :3]).in_blocks(2))
    expected = [[1, 2], [2, 0], [2, 2], [0, 3], [0, 4], [3, 1], [3, 3]]
    assert np.hstack(blocks).T.tolist() == expected
    assert sum(len(set(block[0])) for block in blocks) == 4 and len(blocks) > 2


def test_a_column_of_its_name_is_the_target_and_nodes_masks_do_not_apply(tmp_path):
    graph = random_graph()
    signs = (graph["links"].sum(0) % 2).tolist()
    fold, task, _ = task_of(DIRECTED, write_folder(tmp_path, graph, linked=signs))
    assert fold.train.dataset.dense("linked").tolist() == signs
    assert (rows_of(task.posed(fold).test) == rows_of(fold.test)).all()
    masked = graph | {"y": np.arange(30), "test_mask": np.arange(30) < 9}
    np.savez(tmp_path / "masked.npz", **masked)
    plain = rows_of(task_of(LINKS, graph)[0].test)
    for data in (masked, tmp_path / "masked.npz"):
        assert (rows_of(task_of(LINKS, data)[0].test) == plain).all()


@pytest.mark.parametrize(
    ("body", "data", "cause"),
    [
        (LINKS + "train { batch_size = 1000 }", random_graph(), "hides the edges that it scores"),
        (RATINGS + "train { negatives = 2 }", random_ratings(), "has a value for each output"),
        (RATINGS + "output z: scalar on rated", random_ratings() | {"z": np.ones(100)}, "hidden"),
    ],
    ids=["batch", "negatives", "output"],
)
def test_what_cannot_be_trained_is_refused(body, data, cause):
    with pytest.raises(GdlError, match=cause):
        task_of(body, data)
