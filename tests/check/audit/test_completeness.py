import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gdldsl.check.audit.auditor import examine
from tests.check.audit.support import found, generated, neighbours
from tests.check.symmetry.support import mlp, total

ITEMS = "domain a = set() input x: scalar[3] on a output y: scalar"
GRAPH = """domain a = set() domain e = edges(a) input x: scalar on a output y: scalar
locality near = along(e)"""
CLOUD = """domain a = set() domain S = space(3) symmetry translate(S) symmetry rotate(S)
input p: point(S) on a output y: scalar locality near = radius(p, 3)"""
BOARD = "domain G = grid(9, 9) input x: scalar on G output y: scalar on G"


def completeness(*arguments, **layers):
    return found("completeness", *arguments, **layers)


def deep_set(before=lambda x: x, pool=total):
    def forward(m, x, a_batch, num_samples):
        return m.whole(pool(m.element(before(x)), a_batch, num_samples))[:, 0]

    return completeness(ITEMS, forward, element=mlp(3, 4), whole=mlp(4, 1))


def test_a_deep_set_is_complete():
    assert deep_set().verdict == "holds"


@pytest.mark.parametrize(
    ("before", "move"),
    [
        (torch.abs, "negate(x)"),
        (lambda x: F.normalize(x, dim=1), "scaling `x`"),
        (lambda x: x - x.mean(1, keepdim=True), "adding to `x`"),
    ],
)
def test_undeclared_symmetries_of_values(before, move):
    assert deep_set(before)["undeclared symmetries"].figure == f"it also has {move}"


def test_a_network_without_biases_is_odd_or_homogeneous():
    def further(activation):
        layers = nn.Sequential(nn.Linear(3, 8, bias=False), activation, nn.Linear(8, 3, bias=False))
        finding = completeness(
            "input x: scalar[3] output y: scalar[3]", lambda m, x, **_: m.f(x), f=layers
        )
        return finding["undeclared symmetries"].figure

    assert further(nn.Tanh()) == "it also has negate(x, y)"
    assert further(nn.ReLU()) == "it also has scaling `x` with the outputs"


def test_distances_alone_miss_handedness_and_angles():
    def forward(m, p, a_batch, num_samples):
        near = (9 - (p[:, None] - p).square().sum(2)).relu() * (a_batch[:, None] == a_batch)
        return total(m.f(near.sum(1, keepdim=True) / 30)[:, 0], a_batch, num_samples)

    finding = completeness(CLOUD, forward, f=mlp(1, 1))
    assert finding["undeclared symmetries"].figure == "it also has mirror(S)"
    assert finding["different orbits"].figure == "it confuses angles between the same distances"
    mirrored = completeness(f"{CLOUD} symmetry mirror(S)", forward, f=mlp(1, 1))
    assert mirrored["undeclared symmetries"].verdict == "holds"
    unturned = CLOUD.replace("symmetry translate(S) symmetry rotate(S)", "symmetry mirror(S)")
    figure = completeness(unturned, forward, f=mlp(1, 1))["undeclared symmetries"].figure
    assert figure == "it also has translate(S), rotate(S)"


def test_a_convolution_cannot_tell_where_it_is():
    def forward(m, x, **_):
        return m.f(x[:, None])[:, 0].tanh()

    check = completeness(BOARD, forward, f=nn.Conv2d(1, 1, 3, padding=1))["undeclared symmetries"]
    assert check.figure == "it also has shift(G)"


def test_moves_that_the_declared_ones_imply_are_not_undeclared():
    def further(lines):
        def forward(m, x, **_):
            return (F.avg_pool2d(x, 3, 1, 1) + 1).tanh()

        return completeness(f"{BOARD} symmetry shift(G) {lines}", forward)["undeclared symmetries"]

    assert further("symmetry rotate(G) symmetry mirror(G)").verdict == "holds"
    assert "transpose(G)" in further("symmetry rotate(G)").figure
    assert "rotate" not in further("symmetry rotate(G)").figure


def test_labels_and_classes_that_are_treated_alike():
    body = "domain L = labels(4) symmetry shift(L) input x: scalar on L output y: scalar"
    figure = completeness(body, lambda m, x, **_: (x + 1).tanh().sum(1))[
        "undeclared symmetries"
    ].figure
    assert "cycle(L, [0, 1])" in figure and "shift" not in figure
    body = 'domain L = labels(6) input x: category(["x", "o"]) on L output y: scalar'
    finding = completeness(
        body, lambda m, x, **_: (x.diff().abs() * torch.arange(1, 6)).sum(1).double()
    )
    assert "swapping" in finding["undeclared symmetries"].figure


def test_summing_first_confuses_sets_with_the_same_sum():
    def forward(m, x, a_batch, num_samples):
        return m.f(total(x, a_batch, num_samples) / 5)[:, 0]

    assert (
        "with the same sum" in completeness(ITEMS, forward, f=mlp(3, 1))["different orbits"].figure
    )


def test_pooling_each_channel_alone_loses_their_pairing():
    def forward(m, x, a_batch, num_samples):
        return m.f(total((x + 1).tanh(), a_batch, num_samples) / 5)[:, 0]

    figure = completeness(ITEMS, forward, f=mlp(3, 1))["different orbits"].figure
    assert figure == "it confuses the same values of `x` paired differently"


def test_a_mean_cannot_count():
    def mean(values, owners, count):
        return total(values, owners, count) / torch.bincount(owners, minlength=count)[:, None]

    assert deep_set(pool=mean).figure == "it confuses a sample and two copies of it"


def test_ignored_channels_inputs_and_edges():
    unused = torch.tensor([1.0, 0.0, 1.0])
    assert deep_set(lambda x: x * unused)["ignored inputs"].figure == "it ignores channel 1 of `x`"
    assert deep_set(torch.floor)["ignored inputs"].verdict == "holds"

    def forward(m, x, a_batch, num_samples, **_):
        return total(x.tanh(), a_batch, num_samples)

    figure = completeness(f"{GRAPH} input kind: category(3) on a", forward)["ignored inputs"].figure
    assert figure == "it ignores `kind`, the ends of `e`"


def test_message_passing_is_named_as_weisfeiler_lehman():
    def forward(m, x, e, a_batch, num_samples):
        both = torch.cat([e, e.flip(0)], 1)
        return total((x + 1 + neighbours(x, both) / 4).tanh(), a_batch, num_samples)

    finding = completeness(GRAPH, forward)
    assert "1-WL" in finding["graphs on `e`"].figure
    assert "reversing `e`" in finding["undeclared symmetries"].figure


def test_pairs_stop_at_3_wl_and_counting_cliques_goes_beyond():
    body = """domain a = set() domain e = edges(a)
    output y: scalar = pool(local(within=along(e), order=2, width=8), over=a)"""
    assert "3-WL test, but tells a 6-cycle" in examine(generated(body), "completeness", 0).figure

    def forward(m, x, e, a_batch, num_samples):
        a = x.new_zeros(len(x), len(x)).index_put(tuple(e), x.new_ones(()))
        cliques = torch.einsum("ij,ik,jk,il,jl,kl->i", *[a] * 6) if num_samples == 1 else 0
        return total(x + (a @ a @ a).diag() + cliques, a_batch, num_samples)

    assert completeness(GRAPH, forward)["graphs on `e`"].verdict == "holds"
