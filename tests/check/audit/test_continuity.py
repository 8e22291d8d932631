"""Trainability, continuity and tunability."""

import pytest
import torch
from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

from gdldsl.check.audit.auditor import examine
from tests.check.audit.support import found, generated, verdicts
from tests.check.symmetry.support import mlp, total

PLAIN = "input x: scalar[3] output y: scalar[3]"
ITEMS = "domain a = set() input x: scalar[3] on a output y: scalar[3]"
POINTS = "domain a = set() domain S = space(3) input p: point(S) on a output y: scalar on a"
CAPPED = "input x: scalar[3] output y: scalar[3] = local(x, lipschitz=2)"
CAPPED_GRAPH = """domain a = set() domain e = edges(a) input x: scalar[2] on a
stage h = local(x, within=along(e), depth=1, width=4, lipschitz=2)
output y: scalar = pool(h, over=a)"""


def test_parameters_without_a_gradient_are_named():
    def forward(m, x, **_):
        return m.used(x) + m.cut(x).detach()

    layers = {name: nn.Linear(3, 3) for name in ("used", "cut")}
    finding = found("trainability", PLAIN, forward, **layers)
    assert finding.verdict == "warning"
    assert finding.figure == "`cut.weight`, `cut.bias` got none"
    assert found("trainability", PLAIN, lambda m, x, **_: m.f(x), f=mlp(3, 3)).verdict == "holds"


def test_a_bias_that_a_softmax_cancels_has_no_gradient():
    def forward(m, x, **_):
        return m.f(x[..., None])[..., 0].softmax(1)

    assert "`f.bias` got none" in found("trainability", PLAIN, forward, f=nn.Linear(1, 1)).figure


def test_weights_that_read_only_an_absence_get_their_gradient():
    body = "input x: scalar(missing=true)  input k: category(3, missing=true)  output y: scalar"
    finding = examine(generated(body), "trainability", 0)
    assert verdicts(finding) == {"non-zero gradients": "holds", "finite gradients": "holds"}


def test_a_gradient_that_is_not_finite_at_zero():
    def forward(m, x, **_):
        return m.f(x).square().sum(1, keepdim=True).sqrt() + x

    finding = found("trainability", PLAIN, forward, f=nn.Linear(3, 3, bias=False))
    assert verdicts(finding) == {"non-zero gradients": "holds", "finite gradients": "warning"}
    assert "zeros" in finding.figure


def test_both_bounds_meet_at_the_norm_of_a_linear_map():
    gains = torch.tensor([7.0, -2.0, 0.5], dtype=torch.float64)
    finding = found("continuity", PLAIN, lambda m, x, **_: x @ gains.diag())
    assert finding["lower bound"].value == pytest.approx(7, rel=1e-5)
    assert finding["upper bound"].value == pytest.approx(7)
    assert finding.verdict == "holds"


def test_ascent_finds_a_steeper_place_than_any_start():
    body = "input x: scalar[400] output y: scalar"
    # Its slope is the input's length, which is about 20 for a drawn one.
    finding = found("continuity", body, lambda m, x, **_: x.square().sum(1) / 2)
    assert finding["lower bound"].value > 30
    assert "multiplies" in finding["upper bound"].figure
    assert finding.verdict == "holds"


def test_a_slope_as_steep_as_a_jump_is_a_warning():
    finding = found("continuity", PLAIN, lambda m, x, **_: (1e5 * x).sin())
    assert finding["lower bound"].verdict == "warning"


def test_a_hard_cutoff_jumps_and_a_faded_one_does_not():
    def model(fade):
        def forward(m, p, a_batch, **_):
            distances = ((p[:, None] - p).square().sum(2) + 1e-30).sqrt()
            return (fade(distances) * (a_batch[:, None] == a_batch)).sum(1)

        return found("continuity", f"{POINTS} locality near = radius(p, 40)", forward)["jumps"]

    hard = model(lambda d: (1 - d / 40.01) * (d < 40))
    assert (hard.verdict, hard.value > 1e-5) == ("warning", True)
    assert "cutoff" in hard.figure
    assert model(lambda d: (1 - d / 40).relu()).verdict == "holds"


def test_a_tie_for_the_last_neighbour_jumps():
    def forward(m, p, a_batch, **_):
        distances = torch.cdist(p, p).where(a_batch[:, None] == a_batch, 1e9)
        return p[distances.topk(3, largest=False).indices].sum((1, 2))

    jumps = found("continuity", f"{POINTS} locality near = nearest(p, 2)", forward)["jumps"]
    assert "at a tie for the last of the 2 nearest" in jumps.figure


def test_picking_by_a_maximum_jumps_and_the_maximum_does_not():
    def model(reduce):
        def forward(m, x, a_batch, num_samples):
            return torch.stack([reduce(x[a_batch == i]) for i in range(num_samples)])

        return found("continuity", ITEMS, forward)["jumps"].verdict

    assert model(lambda x: x[x.norm(dim=1).argmax()]) == "warning"
    assert model(lambda x: x.amax(0)) == "holds"


def test_the_compilers_ties_are_steep_but_do_not_jump():
    body = """domain a = set() domain S = space(2) symmetry rotate(S) input p: point(S) on a
    stage h = local(p, within=nearest(p, 2), depth=1, width=4)
    output y: vector(S) = pool(h, over=a, by="max")"""
    assert examine(generated(body), "continuity", 0)["jumps"].verdict == "holds"


def test_weights_steer_the_constant_unless_they_are_normalized():
    assert found("tunability", PLAIN, lambda m, x, **_: m.f(x), f=mlp(3, 3)).verdict == "holds"

    def forward(m, x, **_):
        return x @ m.f.weight / m.f.weight.norm()

    assert found("tunability", PLAIN, forward, f=nn.Linear(3, 3)).verdict == "warning"
    assert found("tunability", PLAIN, lambda m, x, **_: x).verdict == "inconclusive"


def test_a_cap_must_hold_for_large_weights_too():
    def forward(m, x, **_):
        return 0.1 * m.f(x)

    check = found("continuity", CAPPED, forward, f=nn.Linear(3, 3))["cap of `y`"]
    assert check.verdict == "fails"
    assert "times 1000" in check.figure


def test_a_spectral_norm_keeps_its_cap():
    def model(gain):
        layer = spectral_norm(nn.Linear(3, 3))
        return found("continuity", CAPPED, lambda m, x, **_: gain * m.f(x), f=layer)["cap of `y`"]

    assert (model(1.99).verdict, model(2.05).verdict) == ("holds", "fails")


def test_a_cap_that_cannot_be_seen_is_inconclusive():
    def forward(m, x, a_batch, num_samples, **_):
        return total(x.sum(1), a_batch, num_samples)

    assert found("continuity", CAPPED_GRAPH, forward)["cap of `h`"].verdict == "inconclusive"


def test_the_compilers_cap_holds_and_steers():
    probe = generated(CAPPED_GRAPH)
    assert examine(probe, "continuity", 0)["cap of `h`"].verdict == "holds"
    assert examine(probe, "tunability", 0)["cap of `h`"].verdict == "holds"
    probe.module.h.register_forward_hook(lambda module, arguments, result: 50 * result)
    assert examine(probe, "continuity", 0)["cap of `h`"].verdict == "fails"


def test_a_cap_that_the_compiler_ignores_does_not_steer():
    probe = generated(CAPPED_GRAPH)
    probe.resize = lambda blueprint: type(probe.module)
    assert examine(probe, "tunability", 0)["cap of `h`"].verdict == "warning"
