import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import gdldsl
from gdldsl import GdlError
from gdldsl.training.runs import link_prediction
from tests.editor.pages import gdlc
from tests.links.graphs import (
    LINKS,
    RATINGS,
    either_way,
    pairs,
    random_graph,
    random_ratings,
    watched,
    write_folder,
    write_pairs,
)
from tests.support import spec

GRAPH, RATED = random_graph(), random_ratings()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("links")
    jobs = {"links": (LINKS, write_folder(folder / "graph", GRAPH)), "ratings": (RATINGS, RATED)}
    return {
        name: gdldsl.train(spec(body), data, folder / name, epochs=1, device="cpu")
        for name, (body, data) in jobs.items()
    }


def by_hand(run, rated, asked):
    """The ratings model on these rows of the edges."""
    floats = {"age": RATED["age"], "year": RATED["year"], "given": RATED["stars"][rated]}
    given = {name: torch.tensor(values).float() for name, values in floats.items()}
    with torch.no_grad():
        return run.model(
            **given, rated=torch.tensor(RATED["rated"][:, rated]), asked=torch.tensor(asked)
        )


def new_pairs():
    return np.array(sorted(set(itertools.product(range(20), range(15))) - pairs(RATED["rated"]))).T


def test_a_new_pair_is_scored_on_the_whole_graph_and_an_edge_without_itself(runs):
    run, asked = runs["ratings"], np.hstack([RATED["rated"][:, :1], new_pairs()[:, :2]])
    expected = [by_hand(run, slice(1, None), asked[:, :1]), by_hand(run, slice(None), asked[:, 1:])]
    torch.testing.assert_close(run.predict(RATED, queries=asked)["stars"], torch.cat(expected))


def test_each_row_of_the_edges_is_predicted_while_most_others_are_shown(runs):
    with watched() as batches:
        assert runs["ratings"].predict(RATED)["stars"].shape == (100,)
    for batch in batches:
        shown, asked = pairs(batch.arguments["rated"]), pairs(batch.arguments["asked"])
        assert len(shown) >= 90 and shown == pairs(RATED["rated"]) - asked


def test_top_finds_what_scoring_all_new_pairs_does_a_block_at_a_time(runs, monkeypatch):
    monkeypatch.setattr(link_prediction, "FEWEST_CANDIDATES", 1)
    with watched() as batches:
        found = runs["ratings"].table(RATED, top=3)
    assert max(batch.arguments["asked"].shape[1] for batch in batches) < 120
    asked = new_pairs()
    stars = by_hand(runs["ratings"], slice(None), asked)
    scored = pd.DataFrame({"source": asked[0], "target": asked[1], "stars": stars})
    best = (
        scored.sort_values(["source", "stars"], ascending=[True, False]).groupby("source").head(3)
    )
    np.testing.assert_allclose(found.astype(float), best, atol=1e-5)


def test_the_command_writes_ids_and_reads_its_own_table_as_queries(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = f"gdlc predict {runs['links'].folder} --data {write_folder(tmp_path / 'g', GRAPH)}"
    assert gdlc(f"{command} --top 2 -o top.csv")[0] == 0
    assert gdlc(f"{command} --queries top.csv -o again.csv")[0] == 0
    top = pd.read_csv("top.csv")
    pd.testing.assert_frame_equal(top, pd.read_csv("again.csv"), atol=1e-5)
    found = np.stack([top[end].str[1:].astype(int) for end in ("source", "target")])
    assert found[0].tolist() == np.arange(30).repeat(2).tolist() and (found[0] != found[1]).all()
    assert pairs(found).isdisjoint(either_way(GRAPH["links"]))
    listed = write_pairs(tmp_path / "listed.csv", [[1], [2]]).read_text()
    assert gdlc(f"{command} --queries listed.csv -o listed.csv --overwrite")[0] == 2
    assert (tmp_path / "listed.csv").read_text() == listed


def test_only_one_of_the_two_may_say_what_is_asked(runs):
    with pytest.raises(GdlError, match="both say"):
        runs["ratings"].table(RATED, queries=new_pairs(), top=1)
