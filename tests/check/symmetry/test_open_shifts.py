"""Shifts of open grids, which hold for content on a uniform background."""

import pytest
import torch
from torch import nn

from gdldsl.verify import assert_symmetric, check_model
from tests.check.convolutions import POOLS, Isotropic, Stack, centred_halved, ramp
from tests.check.symmetry.support import Formula, check_formula, failed, spec

SHIFT = "symmetry: shift(g)"


def shifted(shape="dims=2", pool=None, depth=2):
    hidden = f"local(x, within=window(g, 3), depth={depth})"
    output = f"= local(pool({hidden}, over=g, by={pool!r}))" if pool else f"on g = {hidden}"
    head = f"domain g = grid({shape}) symmetry shift(g) input x: scalar[1] on g"
    return spec(f"{head} output y: scalar[3] {output}".replace("'", '"'))


def network(*between, pool=None):
    return Stack(Isotropic(1, 3), *between, Isotropic(3, 3), *([POOLS[pool]] if pool else []))


@pytest.mark.parametrize(
    ("shape", "pool"),
    [
        *(("16, 17", pool) for pool in [None, *POOLS]),
        *((shape, pool) for shape in ("dims=2", "5, 5") for pool in (None, "max")),
    ],
)
def test_zero_padding_passes_and_a_position_bias_fails(shape, pool):
    report = check_model(shifted(shape, pool), lambda: network(pool=pool))
    assert report.passed and report.canvases and not report.inconclusive, report.render()
    assert (report.canvases == ("16 x 17",)) == (shape == "16, 17")
    assert failed(check_model(shifted(shape, pool), lambda: network(ramp, pool=pool))) == {SHIFT}


@pytest.mark.parametrize("by", [1, 2])
def test_subsampling_keeps_only_the_multiples_of_its_stride(by):
    body = f"""domain g = grid(dims=2) symmetry shift(g, by={by}) symmetry rotate(g)
    input x: scalar[1] on g
    stage fine = local(x, within=window(g, 3), depth=1)
    output y: scalar[3] = local(pool(local(coarsen(fine, by=2), within=window(g, 3)), over=g))"""
    report = check_model(spec(body), lambda: network(centred_halved, pool="sum"))
    assert report.passed == (by == 2) == (SHIFT not in failed(report))


def test_a_module_may_reach_farther_than_its_spec():
    def build():
        return network(Isotropic(3, 3, dilation=3), pool="sum")

    report = check_model(shifted(pool="sum", depth=1), build)
    assert report.passed and "reaches farther" in report.render()
    assert not check_model(shifted(pool="sum", depth=1), build, resize=lambda _: build).passed


class Fixed(nn.Module):
    """Takes one shape only, as a generated model on a fixed grid does."""

    def __init__(self, shape=(5, 5), between=()):
        super().__init__()
        self.shape, self.network = shape, network(*between)

    def forward(self, x):
        if x.shape[2:] != self.shape:
            raise ValueError(f"the grid must be {self.shape}")
        return self.network(x)


def test_without_room_the_verdict_is_inconclusive():
    report = check_model(shifted("5, 5"), Fixed)
    assert report.passed and not report.canvases
    assert "inconclusive on shift(g)" in report.summary()
    assert "the grid must be (5, 5)" in report.inconclusive[0].reason
    assert SHIFT not in {finding.title() for finding in report.findings}
    with pytest.warns(UserWarning, match="inconclusive"):
        assert_symmetric(Fixed(), shifted("5, 5"))


@pytest.mark.parametrize("between", [(), (ramp,)])
def test_a_model_is_rebuilt_for_a_larger_canvas(between):
    def resize(blueprint):
        return lambda: Fixed(blueprint.lookup.grid("g").shape, between)

    report = check_model(shifted("5, 5"), resize(shifted("5, 5")), resize=resize)
    assert not report.inconclusive
    assert failed(report) == ({SHIFT} if between else set())


def test_the_rebuilt_model_has_the_weights_under_test():
    class Biased(Fixed):
        def __init__(self, shape=(5, 5)):
            super().__init__(shape)
            self.slope = nn.Parameter(torch.zeros(()))

        def forward(self, x):
            return super().forward(x) + self.slope * torch.arange(x.shape[-1])

    def check(**changed):
        return check_model(
            shifted("5, 5"),
            Biased,
            weights=Biased().state_dict() | changed,
            resize=lambda blueprint: lambda: Biased(blueprint.lookup.grid("g").shape),
        )

    assert check().passed
    assert failed(check(slope=torch.ones(()))) == {SHIFT}


def test_a_model_that_cannot_be_rebuilt_is_inconclusive():
    report = check_model(shifted("5, 5"), Fixed, resize=lambda _: nn.Identity)
    assert "cannot be rebuilt" in report.inconclusive[0].reason


def test_a_maximum_that_the_content_never_reaches_is_no_pass():
    def pooled(slope):
        def function(x, **_):
            return (x.tanh() + slope * torch.arange(x.shape[-1])).amax((2, 3)).expand(-1, 3)

        return check_model(shifted(pool="max"), lambda: Formula(function))

    assert "has no effect on `y`" in pooled(10).inconclusive[0].reason
    assert failed(pooled(0.05)) == {SHIFT}  # though a far larger canvas hides it


def test_cells_as_classes_move_with_the_content():
    body = """domain g = grid(dims=1) symmetry shift(g) input x: scalar on g input at: category(g)
    output best: category(g) = local(x, at, within=window(g, 3))"""

    def right(x, at, **_):
        return x + (torch.arange(x.shape[1]) == at[:, None])

    assert check_formula(body, right).passed
    assert failed(check_formula(body, lambda x, at, **_: right(x, at // 2))) == {SHIFT}


def test_a_shift_joined_to_another_move():
    body = """domain g = grid(dims=1) symmetry shift(g) & negate(x)
    input x: scalar on g output y: scalar on g = local(x, within=window(g, 3))"""
    assert check_formula(body, lambda x, **_: x * x.roll(1, 1)).passed
    assert not check_formula(body, lambda x, **_: x).passed
