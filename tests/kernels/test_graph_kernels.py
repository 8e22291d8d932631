"""Each set and graph kernel, on each path and as a plain formula, against a loop."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from gdldsl.kernels import paths
from gdldsl.kernels.graph import segments, softmax
from gdldsl.kernels.spectral.undirected import check_undirected
from gdldsl.runtime.segments import (
    Segments,
    gather,
    segment_max,
    segment_mean,
    segment_softmax,
    segment_sum,
)
from tests.kernels.support import linked

NAMES = "Dense", "GraphCache", "mean_neighbours", "max_neighbours", "mlp_messages"
NAMES += "attention_messages", "set_attention", "leaky", "ChebyshevFilter", "segment_mean"
TUNED, PLAIN = linked(*NAMES), linked(*NAMES, kernels=False)
Graph = TUNED.Graph
SEGMENT = {"sum": segment_sum, "mean": segment_mean, "max": segment_max}
WIDTH, HEADS = 6, 2
REDUCE = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["tuned", "plain"])
def module(request):
    return PLAIN if request.param == "plain" else TUNED


def awkward_edges():
    """From 7 to 9 nodes: a hub, duplicates, self-loops, isolated nodes."""
    pairs = [(j, 3) for j in (0, 1, 2, 3, 4, 5, 1, 1)]
    pairs += [(0, 1), (1, 1), (2, 2), (2, 2), (4, 5), (0, 5), (3, 6), (5, 6), (1, 7), (0, 4)]
    return torch.tensor(pairs)[torch.randperm(len(pairs))].T, 7, 9


GRAPHS = {
    "awkward": awkward_edges,
    "no edges": lambda: (torch.zeros(2, 0, dtype=torch.int64), 3, 2),
    "no nodes": lambda: (torch.zeros(2, 0, dtype=torch.int64), 0, 0),
}


def draw(*shape):
    """A float64 tensor that is not contiguous."""
    return torch.randn(*shape, 2, dtype=torch.float64)[..., 0].requires_grad_()


def derivatives(function, inputs):
    """The value, the gradients without and with a graph, and second derivatives."""
    wanted = [x for x in inputs if x.requires_grad]
    value = function(*inputs)
    # The zero term connects every input, even where there is nothing to compute.
    value = value + 0 * sum(x.square().sum() for x in wanted)
    steps = torch.arange(2 * value.numel(), dtype=value.dtype).cos()
    probe = steps.view(*value.shape, 2)[..., 0]
    first = torch.autograd.grad(value, wanted, probe, retain_graph=True)
    recorded = torch.autograd.grad(value.sin(), wanted, probe, create_graph=True)
    second = torch.autograd.grad(sum(g.square().sum() for g in recorded), wanted)
    return value, first, recorded, second


def assert_same(kernel, naive, *inputs, error=1e-10):
    found, expected = derivatives(kernel, inputs), derivatives(naive, inputs)
    torch.testing.assert_close(found, expected, rtol=error, atol=error)


def by_owner(rows, index, total, reduce):
    result = rows.new_zeros(total, *rows.shape[1:])
    for owner in index.unique().tolist():
        result[owner] = reduce(rows[index == owner], 0)
    return result


def edge_inputs(kind, count, middle):
    return {
        "none": [],
        "mapped": [draw(count, 3), draw(WIDTH, 3)],
        "direct": [draw(count, *middle, WIDTH)],
    }[kind]


def naive_heard(source, edges, edge=None, edge_weight=None):
    heard = source[edges[0]]
    if edge_weight is not None:
        return (heard.movedim(0, -2) + edge @ edge_weight.T).movedim(-2, 0)
    return heard if edge is None else heard + edge


def naive_mlp(edges, activation, aggregate, source, target, *edge):
    messages = activation(naive_heard(source, edges, *edge) + target[edges[1]])
    return by_owner(messages, edges[1], len(target), REDUCE[aggregate])


def naive_gat(edges, source, target, score, *edge, activation=F.silu):
    heard, result = naive_heard(source, edges, *edge), torch.zeros_like(target)
    for node in edges[1].unique().tolist():
        values = heard[edges[1] == node]
        terms = score * activation(values + target[node])
        for head in torch.arange(WIDTH).chunk(HEADS):
            shares = terms[..., head].sum(-1, keepdim=True).softmax(0)
            result[node][..., head] = (shares * values[..., head]).sum(0)
    return result


def naive_set_attention(receivers, senders, query, key, value):
    result = torch.zeros_like(query)
    for owner in senders.unique().tolist():
        q, k, v = query[receivers == owner], key[senders == owner], value[senders == owner]
        parts = []
        for head in torch.arange(WIDTH).chunk(HEADS):
            logits = (q[:, None, ..., head] * k[..., head]).sum(-1, keepdim=True) / len(head) ** 0.5
            parts.append((logits.softmax(1) * v[..., head]).sum(1))
        result[receivers == owner] = torch.cat(parts, -1)
    return result


@pytest.mark.parametrize("shape", [(), (2, 3)])
@pytest.mark.parametrize("owners", [[4, 0, 4, 2, 0, 4], []])
@pytest.mark.parametrize("name", REDUCE)
def test_segment_reductions(module, name, owners, shape, monkeypatch):
    monkeypatch.setattr(segments, "_SUMS_FROM_ROWS", 0)
    monkeypatch.setattr(segments, "_MAXIMA_FROM_NUMBERS", 0)
    kernel = getattr(module, f"segment_{name}")
    index = torch.tensor(owners, dtype=torch.int64)
    assert_same(
        lambda x: kernel(x, Segments(index, 6)),
        lambda x: by_owner(x, index, 6, REDUCE[name]),
        draw(len(index), *shape),
    )


def test_ties_at_zero_share_the_whole_gradient():
    x = torch.tensor([0.0, -1.0, 0.0], requires_grad=True)
    segment_max(x, Segments(torch.tensor([1, 1, 1]), 2)).sum().backward()
    assert x.grad.tolist() == [0.5, 0.0, 0.5]


def test_segment_softmax_survives_large_logits():
    index = torch.tensor([2, 0, 2, 2, 0])
    offsets = torch.tensor([-1e4, 0, 1e4])

    def naive(x):
        return x.exp() / by_owner(x.exp(), index, 3, torch.sum)[index]

    owners = Segments(index, 3)
    assert_same(
        lambda x: segment_softmax(x + gather(offsets, owners)[:, None], owners),
        naive,
        draw(5, 2),
    )


@pytest.mark.parametrize(("case", "shape"), [("awkward", ()), *((x, (2, 3)) for x in GRAPHS)])
@pytest.mark.parametrize("name", REDUCE)
def test_neighbours(module, name, case, shape):
    kernel = getattr(module, f"{name}_neighbours")
    edges, sources, targets = GRAPHS[case]()
    assert_same(
        lambda x: kernel(x, Graph(edges, sources, targets)),
        lambda x: by_owner(x[edges[0]], edges[1], targets, REDUCE[name]),
        draw(sources, *shape),
    )


def with_map(edge=None, weight=None):
    """The edges' features and a bare layer with that very `weight`, which a kernel can fuse."""
    if weight is None:
        return edge, None
    layer = TUNED.Dense(3, WIDTH, bias=False)
    del layer.weight
    layer.weight = weight
    return edge, layer


def check_mlp(
    case="awkward",
    activation=F.silu,
    aggregate="sum",
    edge="none",
    middle=(),
    only=None,
    module=TUNED,
):
    edges, sources, targets = GRAPHS[case]()
    graph = Graph(edges, sources, targets)
    inputs = [draw(sources, *middle, WIDTH), draw(targets, *middle, WIDTH)]
    inputs += edge_inputs(edge, edges.shape[1], middle)
    assert_same(
        lambda s, t, *e: module.mlp_messages(
            s, t, graph, activation, SEGMENT[aggregate], *with_map(*e)
        ),
        lambda *x: naive_mlp(edges, activation, aggregate, *x),
        *[x if only in (None, i) else x.detach() for i, x in enumerate(inputs)],
    )


@pytest.mark.parametrize(
    ("aggregate", "activation", "edge", "middle"),
    [
        ("sum", F.silu, "none", (2,)),
        ("sum", F.silu, "mapped", ()),
        ("sum", F.gelu, "direct", (2,)),
        ("mean", torch.tanh, "mapped", (2,)),
        ("mean", TUNED.leaky, "none", ()),
        ("max", F.relu, "none", ()),
        ("max", F.silu, "mapped", (2,)),
    ],
)
def test_mlp_messages(module, aggregate, activation, edge, middle):
    with paths.recorded() as taken:
        check_mlp("awkward", activation, aggregate, edge, middle, module=module)
    assert [path.by for path in taken] == ["generated"] * (module is TUNED)


def test_another_activation_takes_the_formula():
    with paths.recorded() as taken:
        check_mlp(activation=torch.sin, edge="mapped")
    assert "activation" in taken[0].reason


@pytest.mark.parametrize("aggregate", ["sum", "max"])
@pytest.mark.parametrize("case", ["no edges", "no nodes"])
def test_mlp_messages_with_nothing_there(case, aggregate):
    check_mlp(case, aggregate=aggregate, edge="mapped")


@pytest.mark.parametrize("only", [1, 3])
def test_mlp_messages_where_one_input_needs_a_gradient(only):
    check_mlp(edge="mapped", only=only)


def test_one_tensor_at_both_ends_counts_once():
    edges, _, nodes = awkward_edges()
    assert_same(
        lambda x: TUNED.mlp_messages(x, x, Graph(edges, nodes, nodes), F.silu),
        lambda x: naive_mlp(edges, F.silu, "sum", x, x),
        draw(nodes, WIDTH),
    )


@pytest.mark.parametrize(
    ("case", "edge", "middle"), [("awkward", "mapped", (2,)), *((x, "none", ()) for x in GRAPHS)]
)
def test_attention_messages(module, case, edge, middle):
    edges, sources, targets = GRAPHS[case]()
    graph = Graph(edges, sources, targets)
    assert_same(
        lambda s, t, a, *e: module.attention_messages(s, t, graph, F.silu, a, HEADS, *with_map(*e)),
        lambda *x: naive_gat(edges, *x),
        draw(sources, *middle, WIDTH),
        draw(targets, *middle, WIDTH),
        draw(WIDTH),
        *edge_inputs(edge, edges.shape[1], middle),
    )


@pytest.mark.parametrize("longest", [1, 100], ids=["as for hubs", "in one pass"])
def test_attention_with_logits_whose_exponentials_overflow(monkeypatch, longest):
    monkeypatch.setattr(softmax, "_LONGEST_FOLD", longest)
    edges, sources, targets = awkward_edges()
    graph, score = Graph(edges, sources, targets), 1e3 * draw(WIDTH).detach()
    assert_same(
        lambda s, t: TUNED.attention_messages(s, t, graph, F.silu, score, HEADS),
        lambda s, t: naive_gat(edges, s, t, score),
        draw(sources, WIDTH),
        draw(targets, WIDTH),
        error=1e-7,  # second derivatives have the square of the score
    )


@pytest.mark.parametrize("place", range(3))
def test_a_maximum_keeps_a_nan(place):
    x, graph = torch.ones(3), Graph(torch.tensor([[0, 1, 2], [0, 0, 0]]), 3, 1)
    x[place] = torch.nan
    assert TUNED.max_neighbours(x, graph).isnan().all()


@pytest.mark.parametrize(
    ("count", "learns_entries"), [(2, False), (3, False), (5, False), (3, True)]
)
def test_a_chebyshev_filter_is_its_polynomial(count, learns_entries):
    edges, _, nodes = awkward_edges()
    graph, prior = Graph(edges, nodes, nodes), (0.5, -1, 2, 0.25, 1)[:count]
    layer = TUNED.ChebyshevFilter([], (3,), prior=prior)

    def filtered(x, weights, values):
        layer.maps = torch.nn.ModuleList(with_map(x, each)[1] for each in weights)
        return layer._sum(x, TUNED._Sparse(graph, values))

    def naive(x, weights, values):
        a = x.new_zeros(nodes, nodes).index_put(tuple(edges.flip(0)), values / 2, accumulate=True)
        p = [a.matrix_power(k) for k in range(5)]
        polynomials = p[0], p[1], 2 * p[2] - p[0], 4 * p[3] - 3 * p[1], 8 * p[4] - 8 * p[2] + p[0]
        terms = zip(polynomials, prior, weights, strict=False)
        return sum(term @ (c * x + x @ weight.T / count) for term, c, weight in terms)

    values = (0.3 * draw(edges.shape[1])).detach().requires_grad_(learns_entries)
    inputs = draw(nodes, 3), draw(count, 3, 3), values
    assert_same(filtered, naive, *inputs)
    found, expected = (
        torch.autograd.functional.jacobian(
            lambda x, f=f: f(x, *inputs[1:]), inputs[0], vectorize=True
        )
        for f in (filtered, naive)
    )
    torch.testing.assert_close(found, expected)


def test_only_directed_edges_reach_the_formula_that_names_them():
    """Edges may be repeated, and then their weights add up."""
    verdicts = []
    for _ in range(60):
        edges, weights = torch.randint(3, (2, 4)), torch.randint(3, (4, 1)).double()
        edges = torch.cat([edges, edges.flip(0)], 1)
        weights = torch.cat(
            [weights, weights[torch.randperm(4)] if torch.rand(()) < 0.7 else weights]
        )
        matrix = weights.new_zeros(3, 3).index_put(tuple(edges), weights[:, 0], accumulate=True)
        formula = mock.Mock()
        check_undirected(formula, "links", Graph(edges, 3, 3), weights[:, 0])
        verdicts.append(formula.called)
        assert formula.called != torch.equal(matrix, matrix.T)
    assert 10 < sum(verdicts) < 50


@pytest.mark.parametrize("threads", [1, 2])
def test_hubs_are_accurate_in_float32(threads):
    """Summed one after another, these terms are off by 1e-4 or more."""
    sizes = torch.tensor([3, 100_000, 200, 0, 50_001, 1])
    hubs = torch.repeat_interleave(sizes)
    graph = Graph(torch.stack([hubs.flip(0), hubs]), 6, 6)

    def results(dtype):
        x = (torch.linspace(0.1, 0.7, 6 * WIDTH).view(6, WIDTH)).to(dtype).requires_grad_()
        total = TUNED.mlp_messages(x, x, graph, F.silu)
        attended = TUNED.attention_messages(x, x, graph, F.silu, x[0], HEADS)
        return total, attended, *torch.autograd.grad(total.sum(), x)

    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        found = results(torch.float32)
    finally:
        torch.set_num_threads(before)
    torch.testing.assert_close(found, results(torch.float64), rtol=3e-6, atol=0, check_dtype=False)
    degrees = TUNED.sum_neighbours(torch.ones(6, dtype=torch.float64), graph)
    assert degrees.tolist() == sizes.tolist()


def test_a_gradient_that_has_no_memory_is_not_read():
    x, graph = draw(7, WIDTH), Graph(*awkward_edges())
    assert not torch.autograd.grad(TUNED.sum_neighbours(x, graph).sgn().sum(), x)[0].any()


@pytest.mark.parametrize("bad", [-1, 3, 2**40])
@pytest.mark.parametrize("end", [0, 1])
def test_a_graph_made_by_hand_is_checked(end, bad):
    edges = torch.tensor([[0, 1], [1, 2]])
    edges[end, 1] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of range for 3"):
        TUNED.sum_neighbours(draw(3, WIDTH), Graph(edges, 3, 3))


def shuffled_owners(sizes):
    index = torch.repeat_interleave(torch.tensor(sizes))
    return Segments(index[torch.randperm(len(index))], len(sizes))


@pytest.mark.parametrize("middle", [(), (2,)])
@pytest.mark.parametrize(
    ("asking", "telling"),
    [
        ([3, 0, 40, 1, 5, 37, 2, 0], [2, 4, 19, 1, 0, 21, 30, 0]),
        ([4], [4]),
        ([2, 0], [0, 3]),
        ([2], [0]),
        ([0], [2]),
    ],
)
@pytest.mark.parametrize("way", ["tuned", "at once", "tiles"])
def test_set_attention(asking, telling, middle, way, monkeypatch):
    module = TUNED if way == "tuned" else PLAIN
    if way == "tiles":
        monkeypatch.setattr(PLAIN, "_has_few", lambda _: False)
        monkeypatch.setattr(PLAIN, "_ATTENTION_TILE", 4)
    receivers, senders = shuffled_owners(asking), shuffled_owners(telling)
    assert_same(
        lambda *x: module.set_attention(*x, receivers, senders, HEADS),
        lambda *x: naive_set_attention(receivers.index, senders.index, *x),
        *[draw(sum(sizes), *middle, WIDTH) for sizes in (asking, telling, telling)],
    )


def numbers_saved(function):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), lambda x: x):
        function()
    return sum(sizes)


def test_set_attention_keeps_neither_scores_nor_much_padding():
    sets = shuffled_owners([500] + [17] * 50)
    x = draw(len(sets.index), WIDTH)
    assert numbers_saved(lambda: TUNED.set_attention(x, x, x, sets, sets, HEADS)) < 15 * x.numel()


def test_no_message_is_kept():
    graph, x = Graph(torch.randint(10, (2, 300)), 10, 10), draw(10, WIDTH)
    assert numbers_saved(lambda: TUNED.mlp_messages(x, x, graph, F.silu)) < 300
    saved = numbers_saved(lambda: TUNED.attention_messages(x, x, graph, F.silu, x[0], HEADS))
    assert saved < 600
    assert numbers_saved(lambda: TUNED.sum_neighbours(x, graph)) < 300


CACHE, PLAIN_CACHE = TUNED.GraphCache("links"), PLAIN.GraphCache("links")


def every_kernel(x, edges, owners, module=TUNED):
    cache = CACHE if module is TUNED else PLAIN_CACHE
    graph, sets = cache(edges, x.shape[0], x.shape[0]), Segments(owners, 4)
    pooled = segment_max(x, sets) + segment_mean(x, sets)
    return (
        module.mean_neighbours(x, graph.reversed())
        + module.max_neighbours(x, graph)
        + module.mlp_messages(x, x.cos(), graph, F.silu, segment_mean, gather(x, graph.source))
        + module.attention_messages(x, x.cos(), graph, F.silu, x[0], HEADS)
        # The shifted owners leave some receivers without senders.
        + module.set_attention(x, x.cos(), x.sin(), sets, Segments(owners // 2, 4), HEADS)
        + gather(module.sum_neighbours(pooled, graph.coarsened(sets, sets)), sets)
    )


@pytest.fixture
def sample():
    return draw(9, WIDTH), awkward_edges()[0], shuffled_owners([4, 0, 3, 2]).index


def test_the_meta_device_shows_that_no_value_reaches_the_host(sample):
    x, edges, owners = [t.detach().to("meta") for t in sample]
    every_kernel(x.requires_grad_(), edges, owners).sum().backward()
    assert x.grad.shape == x.shape


@pytest.mark.parametrize(
    "trace",
    [
        lambda sample: torch.compile(every_kernel, backend="eager", fullgraph=True),
        lambda sample: make_fx(lambda *given: every_kernel(*given))(*sample),
    ],
    ids=["compile", "make_fx"],
)
def test_a_trace_holds_for_other_edges(sample, trace):
    traced = trace(sample)
    traced(*sample)
    x, edges, owners = sample[0], sample[1].flip(0), sample[2].flip(0)
    assert_same(lambda x: traced(x, edges, owners), lambda x: every_kernel(x, edges, owners), x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:There is a performance drop")
@pytest.mark.parametrize("module", [TUNED, PLAIN], ids=["tuned", "plain"])
def test_function_transforms(module, sample):
    x, edges, owners = sample

    def function(x):
        return every_kernel(x, edges, owners, module)

    def first_row(x):
        return function(x)[1]

    expected = torch.autograd.functional.jacobian(first_row, x)
    torch.testing.assert_close(torch.func.jacrev(first_row)(x), expected)
    torch.testing.assert_close(torch.func.jacfwd(first_row)(x), expected)
    batched = torch.autograd.functional.jacobian(first_row, x, vectorize=True)
    torch.testing.assert_close(batched, expected)
    stack = torch.stack([x, -x])
    torch.testing.assert_close(torch.vmap(function)(stack), torch.stack([*map(function, stack)]))


def test_float32_agrees_with_float64(sample):
    x, edges, owners = sample
    narrow = derivatives(lambda x: every_kernel(x.float(), edges, owners).double(), [x])
    wide = derivatives(lambda x: every_kernel(x, edges, owners), [x])
    torch.testing.assert_close(narrow[:2], wide[:2], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_training_after_evaluation(module, sample, mode):
    x, edges, owners = sample
    CACHE(edges[:, :1], 9, 9)
    with mode():
        every_kernel(x, edges, owners, module)
    after = derivatives(lambda x: every_kernel(x, edges, owners, module), [x])
    fresh = derivatives(lambda x: every_kernel(x, Graph(edges, 9, 9), owners), [x])
    torch.testing.assert_close(after, fresh)
