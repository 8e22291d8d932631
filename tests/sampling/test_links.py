"""`fanout` with `queries`."""

from collections import Counter

import numpy as np
import pytest
import torch

from gdldsl.compiler import compile_text
from gdldsl.training.batching import LinkBatching
from gdldsl.training.feed import Feed
from gdldsl.training.sampling import layerwise
from gdldsl.training.streaming import feed_of, training_feed
from tests.links import graphs
from tests.support import CPU, spec

OPTIONS = 'train { fanout = "all"  batch_size = 2 }'


@pytest.fixture(params=["undirected", "ratings"])
def case(request, tmp_path, monkeypatch):
    monkeypatch.setenv("GDLC_KERNELS", "0")
    body, arrays = graphs.LINKS, graphs.random_graph()
    if request.param == "ratings":
        body, arrays = graphs.RATINGS, graphs.random_ratings()
    np.savez(tmp_path / "graph.npz", **arrays)
    fold, task, _ = graphs.task_of(body + OPTIONS, tmp_path / "graph.npz")
    return compile_text(spec(body + OPTIONS)).model_class()(), fold, task


def batching_of(fold, task):
    return LinkBatching(training_feed(task.posed(fold).train, CPU, torch.float32), task, seed=0)


def test_an_epoch_scores_each_link_once_and_no_step_sees_what_it_is_asked(case):
    _, fold, task = case
    batching, scored, feeds = batching_of(fold, task), Counter(), []
    epoch, data = batching.epoch(np.random.default_rng(0)), fold.train.dataset
    (edges,) = data.blueprint.queries.values()
    both_ways = graphs.either_way if edges == "links" else graphs.pairs
    held_out = both_ways(np.hstack([graphs.rows_of(fold.valid), graphs.rows_of(fold.test)]))
    for number in range(len(epoch)):
        feed, samples = batching.step(epoch, number)
        ((name, rows),) = feed.batch(samples).rows.items()
        linked = rows[feed.dataset.dense(name)[rows] != 0]
        asked = graphs.pairs(feed.dataset.dense("asked")[:, linked])
        assert not both_ways(feed.dataset.dense(edges)) & (asked | held_out)
        scored.update(map(tuple, feed.dataset.dense("asked")[:, linked].T.tolist()))
        feeds.append(feed)
    assert scored == Counter(map(tuple, graphs.rows_of(fold.train).T.tolist()))
    assert len(set(feeds)) < len(epoch) / 2

    resumed, own = batching_of(fold, task).step(epoch, number)
    assert (resumed.dataset.dense("asked")[:, own] == feed.dataset.dense("asked")[:, samples]).all()


def test_steps_and_pieces_give_what_the_whole_graph_does(case, monkeypatch):
    model, fold, task = case
    monkeypatch.setattr(layerwise, "PIECE_ELEMENTS", 30)
    batching = batching_of(fold, task)
    feed, samples = batching.step(batching.epoch(np.random.default_rng(0)), 1)
    valid = feed_of(task.posed(fold).valid, CPU)
    for source, batch in ((feed, feed.batch(samples)), (valid, next(valid.in_order()))):
        (whole,) = Feed(source.dataset, CPU).in_order()
        expected = {name: y[batch.rows[name]] for name, y in whole.results(model).items()}
        assert batch.run
        torch.testing.assert_close(batch.results(model), expected)
