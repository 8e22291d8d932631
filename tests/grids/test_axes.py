"""Each axis of a grid by itself: what holds along it, and the moves that are refused."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from gdldsl import GdlError
from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import check_model
from tests.support import build, parameters, randn, spec

SCALARS = "input x: scalar on G  output y: scalar on G"


def read_cells(model, shape, cell):
    """The cells of the input that one cell of the output depends on."""
    x = randn(1, *shape).requires_grad_()
    (gradient,) = torch.autograd.grad(model(x)[0][cell], x)
    return {tuple(each) for each in gradient[0].nonzero().tolist()}


@pytest.mark.parametrize("shift", ["", "symmetry shift(G)"])
def test_a_window_reads_its_offsets_and_wraps_along_one_axis(shift):
    model = build(
        f"domain G = grid(6, 7, wrap=[false, true])  {shift}  "
        f"{SCALARS} = linear(x, within=window(G, [3, 5], dilation=[2, 1]))"
    )
    assert read_cells(model, (6, 7), (1, 0)) == set(itertools.product([1, 3], [5, 6, 0, 1, 2]))


def test_a_kernel_has_a_weight_for_each_orbit_of_its_offsets():
    model = build(
        "domain G = grid(dims=2)  symmetry shift(G)  symmetry mirror(G, axis=1)  "
        f"{SCALARS} = linear(x, within=window(G, [2, 5]), bias=false)"
    )
    assert parameters(model) == 2 * 3


@pytest.mark.parametrize("wrap", ["true", "false"])
def test_linear_has_a_kernel_for_each_row_that_the_shift_keeps(wrap):
    model = build(
        f"domain G = grid(4, 6, wrap=[false, {wrap}])  symmetry shift(G, axis=1)  "
        f"symmetry mirror(G, axis=0)  {SCALARS} = linear(x, within=window(G, 3))"
    )
    assert parameters(model) == (2 + 3) * 3 + 2  # for a row at the wall, and for one within
    jacobian = torch.autograd.functional.jacobian(model, randn(1, 4, 6)).view(4, 6, 4, 6)
    assert len(jacobian[jacobian != 0].unique()) == 15
    assert torch.equal(jacobian, jacobian.flip(0, 2))
    assert torch.equal(jacobian[:, 1:, :, 1:], jacobian[:, :-1, :, :-1])
    assert jacobian[:, 0, :, 5].any() == (wrap == "true")


@pytest.mark.parametrize("grid", ["grid(5, 6, wrap=true)", "grid(dims=2, wrap=true)"])
def test_position_enters_along_the_axis_that_does_not_shift(grid):
    model = build(
        f"domain G = {grid}  symmetry shift(G, axis=1)  symmetry mirror(G, axis=0)  "
        f"{SCALARS} = local(x, within=window(G, 3), depth=1, width=8)"
    )
    y = model(torch.ones(1, 5, 6, dtype=torch.float64))[0]
    torch.testing.assert_close(y, y[:, :1].expand(5, 6))
    torch.testing.assert_close(y, y.flip(0))
    assert y[:3, 0].diff().abs().min() > 1e-4


def test_blocks_have_a_width_for_each_axis():
    model = build(f"domain G = grid(dims=3)  {SCALARS} = coarsen(x, by=[1, 2, 3])")
    x = randn(2, 3, 4, 6)
    means = F.avg_pool3d(x, (1, 2, 3))
    torch.testing.assert_close(model(x), means.repeat_interleave(2, 2).repeat_interleave(3, 3))


def test_only_the_axis_that_shifts_round_needs_whole_blocks():
    model = build(
        "domain G = grid(dims=2, wrap=[false, true])  symmetry shift(G, by=2)  "
        f"{SCALARS} = coarsen(x, by=2)"
    )
    assert model(randn(1, 5, 6)).shape == (1, 5, 6)
    with pytest.raises(ValueError, match="a side of 5 cells cannot work"):
        model(randn(1, 6, 5))


@pytest.mark.parametrize(
    "body",
    [
        "domain G = grid(5, 4, wrap=[false, true])  symmetry shift(G, axis=0)  symmetry mirror(G)  "
        f"{SCALARS} = local(x, within=window(G, [2, 3]), depth=1, width=4)",
        "domain G = grid(3, 6, wrap=[false, true])  symmetry shift(G, axis=1) & mirror(G, axis=0)  "
        f"{SCALARS} = local(x, within=window(G, 3), depth=1, width=4)",
        f"domain G = grid(4, 4)  symmetry mirror(G)  {SCALARS} = "
        "local(coarsen(x, by=[1, 2]), depth=1, width=4) + local(coarsen(x, by=[2, 1]), depth=1)",
        "domain G = grid(2, 2, 2)  symmetry shift(G, axis=0)  symmetry rotate(G, plane=[1, 2])  "
        f'{SCALARS} = local(x, depth=1, width=4, method="average")',
    ],
    ids=["an open axis", "a glide", "two shapes of one size", "an average"],
)
def test_what_is_declared_holds(body):
    compiled = compile_text(spec(body))
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    assert report.passed and not report.inconclusive, report.render()


@pytest.mark.parametrize(
    ("grid", "moves", "value", "reason"),
    [
        ("4, 4, wrap=[false, true]", ["rotate(G)"], "x", "differ in `wrap`"),
        ("4, 4", ["shift(G, axis=0)", "transpose(G)"], "x", "differ in their shifts"),
        ("4, 4", ["rotate(G)"], "local(x, within=window(G, [3, 5]))", "differ in this window"),
        (
            "dims=2",
            ["approx(rotate(G, order=6))"],
            "local(x, within=window(G, 3, dilation=[1, 2]))",
            "differ in this window",
        ),
        ("4, 4", ["transpose(G)"], "coarsen(x, by=[1, 2])", "differ in these blocks"),
        ("4, 4", ["mirror(G, axis=0)"], "local(x, within=window(G, [2, 3]))", "even width 2"),
        ("4, 4", ["shift(G, axis=1) & mirror(G)"], "x", "depends on their order"),
        ("4, 4", ["shift(G, axis=0) & shift(G, axis=1)"], "x", "along one axis only"),
        ("4, 4", ["approx(shift(G, axis=2))"], "x", "has no axis 2"),
        ("dims=2", ["shift(G, axis=0)"], "linear(x)", "along some of its axes only"),
        ("4, 4, wrap=[true]", [], "x", "`wrap` lists 1 value, for a 2-D grid"),
        ("4, 4", [], "local(x, within=window(G, [3, 3, 3]))", "`size` lists 3 values"),
        ("4, 4", [], "coarsen(x, by=[])", "`by` lists 0 values"),
        ("4, 4", [], "coarsen(x, by=[1, 1])", "coarsen nothing"),
        ("4, 4", [], "local(x, within=window(G, 3, dilation=9999))", "spans at most"),
        ("4, 4", [], "local(x, within=[window(G, [1, 3]), window(G, [3, 1])])", "reads one box"),
    ],
)
def test_what_does_not_fit_the_axes_is_refused(grid, moves, value, reason):
    lines = "".join(f"symmetry {move}  " for move in moves)
    with pytest.raises(GdlError, match=rf"^<spec>:2:\d+: error.*{reason}"):
        compile_text(spec(f"domain G = grid({grid})  {lines}{SCALARS} = {value}"))
