"""Sets, edges and batches."""

import pytest
import torch
from torch import nn

from gdldsl.check.samples import draws
from gdldsl.verify import check_model
from tests.check.symmetry.support import SET, DeepSet, check_formula, failed, mlp, spec, total

GRAPH = """
domain nodes = set()
domain links = edges(nodes)
input x: scalar on nodes
input w: scalar on links
locality near = along(links)
output y: scalar on nodes
"""

TWO_LEVELS = """
domain bags = set()
domain items = set(within=bags)
domain tags = set()
domain marks = edges(items, tags)
input x: scalar on items
input t: scalar on tags
stage h = local(x, t, within=along(marks))
output per_bag: scalar on bags = local(pool(h, over=items))
output per_mark: scalar on marks = h
"""


def messages(x, w, links, **_):
    return total(x[links[0]].tanh() * w, links[1], len(x))


def two_levels(x, t, marks, items_batch, bags_batch, **_):
    return total(x.sin(), items_batch, len(bags_batch)), x[marks[0]] * t[marks[1]]


def test_right_models_pass():
    reports = [
        check_model(spec(SET), DeepSet),
        check_formula(GRAPH, messages),
        check_formula(TWO_LEVELS, two_levels),
    ]
    assert [report.render() for report in reports if not report.passed] == []
    assert [report.notes for report in reports] == [(), (), ()]


def test_dependence_on_the_order_of_elements():
    class Running(DeepSet):
        def pool(self, h, batch, samples):
            earlier = (batch[:, None] == batch).double().tril()
            return total(earlier @ h, batch, samples)

    assert "symmetry: permute(items)" in failed(check_model(spec(SET), Running))


def test_dependence_on_the_order_of_edges():
    def last_edge(x, w, links, **_):
        last = torch.full((len(x),), -1).scatter_reduce(0, links[1], torch.arange(len(w)), "amax")
        return torch.cat([w, w.new_zeros(1)])[last]

    titles = failed(check_formula(GRAPH, last_edge))
    assert "symmetry: order of links" in titles
    assert "symmetry: permute(nodes)" not in titles


def test_dependence_on_the_order_of_parents():
    def numbered(items_batch, bags_batch, x, **rest):
        place = (bags_batch[:, None] == bags_batch).tril().sum(1)
        per_bag, per_mark = two_levels(x, items_batch=items_batch, bags_batch=bags_batch, **rest)
        return per_bag * place, per_mark

    titles = failed(check_formula(TWO_LEVELS, numbered))
    assert "symmetry: permute(bags)" in titles
    assert "symmetry: permute(items)" not in titles


def test_a_tie_broken_by_order():
    def at_the_maximum(x, items_batch=None, num_samples=1):
        batch = x.new_zeros(len(x)).long() if items_batch is None else items_batch
        rows = (x[batch == sample] for sample in range(num_samples))
        return torch.stack([r[r[:, 0].argmax(), 1] if len(r) else r.sum() for r in rows])

    report = check_formula(SET, at_the_maximum)
    assert report.failures[0].title() == "symmetry: permute(items)"
    assert report.failures[0].sample == draws.TIES.name


def test_a_leak_between_samples():
    class Centred(DeepSet):
        def pool(self, h, batch, samples):
            return total(h - h.sum(0) / max(len(h), 1), batch, samples)

    report = check_model(spec(SET), Centred)
    assert "batch independence: a sample alone" in failed(report)
    assert {finding.property for finding in report.failures} == {"batch independence"}


def test_a_batch_vector_taken_to_be_sorted():
    class Sorted(DeepSet):
        def pool(self, h, batch, samples):
            return total(h, batch.sort().values, samples)

    titles = failed(check_model(spec(SET), Sorted))
    assert titles == {"batch independence: samples reordered and interleaved"}


def test_a_wrong_default_for_the_batch_vector():
    class Careless(DeepSet):
        def forward(self, x, items_batch=None, num_samples=1):
            scale = 2 if items_batch is None else 1
            return super().forward(scale * x, items_batch=items_batch, num_samples=num_samples)

    titles = failed(check_model(spec(SET), Careless))
    assert titles == {"batch independence: a sample without `_batch`"}


def test_an_empty_last_sample():
    class Short(DeepSet):
        def pool(self, h, batch, samples):
            return total(h, batch, int(batch.max()) + 1)

    (failure,) = check_model(spec(SET), Short).failures
    assert failure.sample == draws.EMPTY.name
    assert "has the shape [2], not [3]" in failure.detail


@pytest.mark.parametrize("model", ["mean", "degree", "parents"])
def test_division_by_a_count_of_zero(model):
    class Mean(DeepSet):
        def pool(self, h, batch, samples):
            return total(h, batch, samples) / batch.bincount(minlength=samples)[:, None]

    def by_degree(x, links, **rest):
        return messages(x, links=links, **rest) / links[1].bincount(minlength=len(x))

    def by_children(**arguments):
        per_bag, per_mark = two_levels(**arguments)
        return per_bag / arguments["items_batch"].bincount(minlength=len(per_bag)), per_mark

    report = {
        "mean": lambda: check_model(spec(SET), Mean),
        "degree": lambda: check_formula(GRAPH, by_degree),
        "parents": lambda: check_formula(TWO_LEVELS, by_children),
    }[model]()
    assert failed(report) == {"finite output"}


def test_a_stale_cache_of_the_graph():
    class Cached(nn.Module):
        links = None

        def forward(self, x, w, links, **_):
            if self.links is None or self.links.shape != links.shape:
                self.links = links
            return messages(x, w, self.links)

    assert "symmetry: permute(nodes)" in failed(check_model(spec(GRAPH), Cached))


@pytest.mark.parametrize("first", [False, True])
def test_a_module_for_one_sample_at_a_time(first):
    class Unbatched(nn.Module):
        def __init__(self):
            super().__init__()
            self.element = mlp(3, 1)

        def forward(self, x):
            return self.element(x[:1] if first else x).amax(0)

    report = check_model(spec(SET), Unbatched)
    assert report.passed != first
    assert "one non-empty sample a call" in report.render()


def test_a_module_that_counts_the_samples_itself():
    class Counting(DeepSet):
        def forward(self, x, items_batch):
            samples = int(items_batch.max()) + 1
            return super().forward(x, items_batch=items_batch, num_samples=samples)

    report = check_model(spec(SET), Counting)
    assert report.passed
    assert "no empty samples" in report.render()


def test_the_mixture_holds_the_awkward_graphs():
    torch.manual_seed(0)
    batch = draws.draw_mixture(spec(GRAPH), 4, empties=True)
    links, sample = batch.edges["links"], batch.parents["nodes"]
    sizes = sample.bincount(minlength=batch.count(None))
    assert torch.equal(sample[links[0]], sample[links[1]])
    assert (links[0] == links[1]).any()
    assert links.unique(dim=1).shape[1] < links.shape[1]
    assert len(links.unique()) < len(sample)
    assert sizes[-1] == 0 and 1 in sizes and sizes.max() > 32


def test_a_batch_splits_into_the_samples_that_it_gives_one_by_one():
    torch.manual_seed(0)
    batch = draws.draw_mixture(spec(TWO_LEVELS), 4, empties=True)
    batch = batch.take({rows: torch.randperm(batch.count(rows)) for rows in batch.row_domains})
    samples = batch.samples()
    assert tuple(sample.kinds[0] for sample in samples) == batch.kinds
    for index, sample in enumerate(samples):
        found, expected = ((b.parents, b.edges, b.fields) for b in (sample, batch.sample(index)))
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
