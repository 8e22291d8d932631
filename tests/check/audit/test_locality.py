"""Locality and task separation."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gdldsl.blueprint.sums import Combination
from gdldsl.blueprint.wiring import Broadcast, Wiring
from gdldsl.check.audit.auditor import examine
from tests.check.audit.support import found, generated, neighbours, verdicts
from tests.check.symmetry.support import total

NODES = "domain a = set() domain e = edges(a) input x: scalar on a output y: scalar on a"
TWO_HOPS = f"{NODES} = local(x, within=along(e), depth=2)"
DEFAULT_HOPS = f"{NODES} locality near = along(e)"
IMAGE = "domain G = grid(dims=2) input x: scalar on G output y: scalar on G"
HOLDS = {"outside the reach": "holds", "inside the reach": "holds"}
STAGES = """domain a = set() domain e = edges(a) input x: scalar on a input c: category(3) on a
stage near = local(x, within=along(e), depth=1, width=4) stage own = local(c, depth=1, width=4)
output y: scalar = local(pool(near + own, over=a), width=4)"""


def hops(body, count, extra=lambda x, batch: 0, turn=lambda e: e):
    def forward(m, x, e, a_batch, **_):
        state = x
        for _ in range(count):
            state = (state + neighbours(state, turn(e)) / 2).sin()
        return state + extra(x, a_batch)

    return found("locality", body, forward)


def whole(x, batch):
    return 1e-6 * total(x.detach(), batch, len(batch))[batch]


def test_the_declared_hops_hold_and_no_others():
    assert verdicts(hops(TWO_HOPS, 2)) == HOLDS
    assert hops(TWO_HOPS, 3).verdict == "fails"
    assert hops(TWO_HOPS, 2, turn=lambda e: e.flip(0)).verdict == "fails"
    assert verdicts(hops(TWO_HOPS, 1)) == HOLDS | {"inside the reach": "warning"}


def test_a_depth_that_the_spec_leaves_open_only_warns_but_a_leak_fails():
    assert hops(DEFAULT_HOPS, 3).verdict == "holds"
    assert hops(DEFAULT_HOPS, 5).verdict == "warning"
    assert hops(f"{NODES} = local(x, within=along(e))", 3).verdict == "warning"
    leak = hops(DEFAULT_HOPS, 3, whole)
    assert (leak.verdict, "no locality connects" in leak.figure) == ("fails", True)


def test_a_spec_of_symmetries_alone_does_not_fail_locality():
    assert hops(NODES, 2).verdict == "warning"
    assert hops(f"{NODES} = local(x)", 1).verdict == "fails"


def test_a_statistic_of_the_whole_graph_is_not_local():
    def forward(m, x, e, a_batch, **_):
        degrees = neighbours(torch.ones_like(x), e)
        return x + neighbours(x, e) / total(degrees.square(), a_batch, len(x))[a_batch]

    assert "where `e` changed" in found("locality", TWO_HOPS, forward).figure


@pytest.mark.parametrize(
    ("options", "count", "verdict"),
    [("degree=3", 3, "holds"), ("degree=3", 4, "fails"), ('filter="rational"', 9, "holds")],
)
def test_the_reach_of_a_spectrum(options, count, verdict):
    body = f"{NODES} = local(x, within=spectrum(e, {options}), depth=1)"
    assert hops(body, count)["outside the reach"].verdict == verdict
    assert hops(body, count, whole).verdict == "fails"


@pytest.mark.parametrize(
    ("layer", "verdict"),
    [
        (nn.Conv2d(1, 1, 5, padding=2), "holds"),
        (nn.Conv2d(1, 1, 5, padding=2, padding_mode="circular"), "holds"),
        (nn.Conv2d(1, 1, 7, padding=3), "fails"),
        (nn.Conv2d(1, 1, 3, padding=1), "warning"),
        (nn.Sequential(nn.Conv2d(1, 1, 5, padding=2), nn.GroupNorm(1, 1)), "fails"),
    ],
)
def test_windows(layer, verdict):
    body = f"{IMAGE} = local(x, within=window(G, 3), depth=2)"
    assert (
        found("locality", body, lambda m, x, **_: m.f(x[:, None])[:, 0], f=layer).verdict == verdict
    )


def test_a_u_net_may_resample_in_its_own_way():
    def u_net(window):
        def forward(m, x, **_):
            coarse = F.avg_pool2d(F.max_pool2d(x[:, None], 2), window, 1, window // 2)
            return F.interpolate(coarse, x.shape[1:], mode="bilinear")[:, 0]

        body = f"{IMAGE} = refine(local(coarsen(x, by=2), within=window(G, 3), depth=1))"
        return found("locality", body, forward)["outside the reach"].verdict

    assert (u_net(3), u_net(9)) == ("holds", "fails")


def test_categories_on_a_graph_of_labels():
    body = """domain L = labels(5) input x: category(2) on L
    output y: category(L) = local(x, within=along(L, [[0, 1], [1, 2], [2, 3], [3, 4]]), depth=1)"""

    def sums(width):
        return found(
            "locality", body, lambda m, x, **_: F.avg_pool1d(x.double(), width, 1, width // 2)
        )

    assert (sums(3).verdict, sums(5).verdict) == ("holds", "fails")


def test_forces_reach_twice_as_far_as_energies_and_no_farther():
    body = """domain a = set() domain S = space(2) input p: point(S) on a
    output energy: scalar = pool(local(within=radius(p, 2), depth=1), over=a)
    output force: vector(S) on a = -gradient(energy, p)"""

    def potential(r):
        def forward(m, p, a_batch, num_samples):
            with torch.enable_grad():
                p.requires_grad_()
                near = (r**2 - (p[:, None] - p).square().sum(2)).relu() ** 3
                terms = (near * (a_batch[:, None] == a_batch)).sum(1).log()
                return total(terms, a_batch, num_samples), -torch.autograd.grad(terms.sum(), p)[0]

        return found("locality", body, forward).verdict

    assert (potential(2), potential(3.5)) == ("holds", "fails")


def test_a_pooled_output_shows_nothing():
    def forward(m, x, a_batch, num_samples, **_):
        return total(x, a_batch, num_samples)

    assert found("locality", STAGES, forward).verdict == "inconclusive"


def test_a_leak_in_a_stage_is_found_behind_a_pool():
    def tamper(model):
        model.near.register_forward_hook(
            lambda module, _, result: result + 1e-5 * result.roll(3, 0)
        )

    assert verdicts(examine(generated(STAGES), "locality", 0)) == HOLDS
    assert examine(generated(STAGES, tamper), "locality", 0).figure.startswith("stage `near` moved")


def reversed_edges(wiring):
    wiring.relations = [replace(relation, backwards=True) for relation in wiring.relations]


def wider_windows(wiring):
    wiring.windows = {grid: (range(-2, 3),) * len(box) for grid, box in wiring.windows.items()}


def centred_windows(wiring):
    wiring.windows = {grid: (range(-1, 2), *box[1:]) for grid, box in wiring.windows.items()}


def whole_samples(wiring):
    wiring.broadcasts_into = lambda site: [Broadcast("a", None)] if site.rows == "a" else []


@pytest.mark.parametrize(
    ("mistake", "body"),
    [
        (reversed_edges, f"{NODES} = local(x, within=along(e), depth=2, width=4)"),
        (wider_windows, f"{IMAGE} = local(x, within=window(G, 3), depth=1, width=4)"),
        (
            centred_windows,
            "domain G = grid(8) input x: scalar on G "
            "output y: scalar on G = local(x, within=past(G, 3), depth=1, width=4)",
        ),
        (
            whole_samples,
            """domain p = set() domain a = set(within=p) input x: scalar on a
            output y: scalar on a = local(x, within=everywhere(a, within=p), depth=1, width=4)""",
        ),
    ],
)
def test_a_mistake_in_the_compilers_wiring_fails_the_audit(monkeypatch, mistake, body):
    assert examine(generated(body), "locality", 0)["outside the reach"].verdict == "holds"
    right = Wiring.__init__

    def wrong(wiring, *arguments, **keywords):
        right(wiring, *arguments, **keywords)
        mistake(wiring)

    monkeypatch.setattr(Wiring, "__init__", wrong)
    assert examine(generated(body), "locality", 0)["outside the reach"].verdict == "fails"


def test_a_wild_function_of_a_cell_is_unstable_under_deformation():
    def verdict(frequency):
        finding = found("locality", f"{IMAGE} = local(x)", lambda m, x, **_: (frequency * x).sin())
        return finding["deformation"].verdict

    assert (verdict(0.3), verdict(300)) == ("holds", "warning")


def test_an_output_that_reads_another_input_or_not_its_own():
    body = """input u: scalar input c: category(3)
    output y: scalar = local(u) output z: scalar = local(c)"""

    def separation(function):
        return found("task separation", body, lambda m, u, c, **_: function(u, c.double()))

    assert separation(lambda u, c: (u, c)).verdict == "holds"
    assert separation(lambda u, c: (u + 1e-6 * c, c)).figure == "output `y` also depends on `c`"
    assert separation(lambda u, c: (u, 0 * c)).figure == "output `z` does not depend on `c`"


def test_a_shortcut_between_stages():
    def tamper(model):
        seen = []
        model.near.register_forward_hook(lambda module, _, result: seen.append(result))
        model.own.register_forward_hook(lambda module, _, result: result + seen[-1])

    assert examine(generated(STAGES), "task separation", 0).verdict == "holds"
    finding = examine(generated(STAGES, tamper), "task separation", 0)
    assert finding["outputs"].verdict == "holds"
    assert "stage `own` also depends on" in finding["stages"].figure


def test_an_operation_may_read_the_domains_that_it_mixes(monkeypatch):
    body = f"{NODES} = 2 * x"

    def centred(m, x, a_batch, **_):
        return x - 1e5 * whole(x, a_batch)

    assert found("locality", body, centred).verdict == "fails"
    monkeypatch.setattr(Combination, "mixes", lambda self, part: ("a",))
    assert found("locality", body, centred).verdict == "holds"
