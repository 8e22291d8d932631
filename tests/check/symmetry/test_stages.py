"""A failure names the first stage that breaks."""

import pytest
import torch
from torch import nn

from gdldsl.verify import check_model
from tests.check.symmetry.support import spec

CHAIN = """
domain items = set()
domain legs = labels(3)
domain plane = space(2)
symmetry shift(legs) & rotate(plane, order=3)
input v: vector(plane) on items, legs
stage first = local(v)
stage train = local(first)
output last: vector(plane) on items, legs = local(train)
"""

FAULTS = {
    "features": lambda h: h.relu(),
    "axes": lambda h: h * torch.arange(3.0)[:, None],
    "rows": lambda h: h.cumsum(0),
    "leak": lambda h: h / (1 + h.square().sum().sqrt()),
    "nan": lambda h: h / h.norm(dim=-1, keepdim=True),
}


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, h):
        return self.function(h)


def radial(h):
    return h * (1 + h.square().sum(-1, keepdim=True)).rsqrt()


class Chain(nn.Module):
    def __init__(self, first=radial, train=radial, last=radial):
        super().__init__()
        self.first, self._stage_train, self.last = Step(first), Step(train), Step(last)

    def forward(self, v, **_):
        return self.last(self._stage_train(self.first(v)))


@pytest.mark.parametrize("stage", ["first", "train", "last"])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_first_broken_stage_is_named(stage, fault):
    report = check_model(spec(CHAIN), lambda: Chain(**{stage: FAULTS[fault]}))
    assert {finding.stage for finding in report.failures} == {stage}
    assert f"stage `{stage}`" in report.summary()
    assert "no earlier stage" not in report.render()


def test_hidden_features_may_turn_in_any_way():
    def flipped(h):
        return h.flip(-1)

    assert check_model(spec(CHAIN), lambda: Chain(first=flipped, last=flipped)).passed
    report = check_model(spec(CHAIN), lambda: Chain(first=flipped, last=FAULTS["features"]))
    assert report.failures[0].stage == "last"


def test_a_wrong_orientation_is_put_down_to_the_last_stage():
    report = check_model(spec(CHAIN), lambda: Chain(last=lambda h: h.flip(-1)))
    assert report.failures[0].stage == "last"
    assert "no earlier stage" in report.summary()


def test_vectors_under_an_oblique_matrix_are_not_judged_by_their_norm():
    body = """domain legs = labels(2) domain s = space(2) symmetry matrix(s, [[0, -1], [1, -1]])
    input v: vector(s) on legs
    stage both = pool(v, over=legs)
    stage last = local(both)
    output y: scalar = last"""

    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.both, self.last = Step(lambda v: v.sum(1)), Step(lambda h: h[:, :1])

        def forward(self, v):
            return self.last(self.both(v))[:, 0]

    assert check_model(spec(body), Pooled).failures[0].stage == "last"
