"""`coarsen` and `refine` on grids."""

import pytest
import torch
import torch.nn.functional as F

from gdldsl import GdlError
from gdldsl.compiler import compile_file, compile_text
from gdldsl.runtime.grid.resampling import Blocks, CausalBlocks, coarser, refine_cells
from tests.kernels.support import linked
from tests.support import SPECS, build, randn, spec

SIZES = [*((n, n) for n in range(8, 18)), (8, 9)]


def column(*values):
    return torch.tensor(values, dtype=torch.float64)[None, :, None]


@pytest.fixture(scope="module")
def segment():
    torch.manual_seed(0)
    model = compile_file(SPECS / "segment.gdl").model_class()().double()
    for parameter in model.parameters():
        parameter.data.normal_(std=0.2)
    return model


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_a_u_net_turns_and_mirrors_exactly_on_every_size(segment, size):
    x = randn(2, 3, *size)
    y = segment(x)
    assert y.shape == (2, 4, *size) and y.std((2, 3)).min() > 0.01
    for move in (lambda z: z.rot90(1, (2, 3)), lambda z: z.flip(3)):
        assert (segment(move(x)) - move(y)).abs().max() < 1e-12 * y.abs().max()


def test_on_whole_blocks_it_is_ordinary_pooling():
    x = randn(2, 3, 6, 9)
    cells, blocks = x.flatten(2).mT, Blocks((2, 3), (2, 3))
    torch.testing.assert_close(blocks.mean(cells, (6, 9)), F.avg_pool2d(x, (2, 3)).flatten(2).mT)
    torch.testing.assert_close(blocks.max(cells, (6, 9)), F.max_pool2d(x, (2, 3)).flatten(2).mT)


def test_on_an_odd_size_blocks_end_within_cells():
    x = column(4, 8, 0, 16, 12)
    # The blocks are centred on the cells 0, 2 and 4, and the border is repeated.
    torch.testing.assert_close(Blocks((2,), (2,)).mean(x, (5,)), column(5, 6, 13))
    torch.testing.assert_close(Blocks((2,), (2,), wrap=(0,)).mean(x, (5,)), column(7, 6, 11))
    torch.testing.assert_close(Blocks((2,), (2,)).max(x, (5,)), column(8, 16, 16))
    torch.testing.assert_close(refine_cells(column(2, 4, 10), (5,), (2,)), column(2, 3, 4, 7, 10))


@pytest.mark.parametrize("stride", [2, 3, 4, 7])
def test_each_step_commutes_with_a_mirror(stride):
    for size in range(1, 3 * stride):
        x, y, blocks = (
            randn(1, size, 1),
            randn(1, *coarser((size,), (stride,)), 1),
            Blocks((stride,), (stride,)),
        )
        for method in (blocks.mean, blocks.max):
            torch.testing.assert_close(method(x.flip(1), (size,)), method(x, (size,)).flip(1))
        fine = refine_cells(y, (size,), (stride,))
        torch.testing.assert_close(refine_cells(y.flip(1), (size,), (stride,)), fine.flip(1))


@pytest.mark.parametrize(
    ("widths", "strides", "causal", "wrap"),
    [
        ((2, 2, 2), (2, 2, 2), (), ()),
        ((3, 1, 2), (3, 1, 2), (), (0, 2)),
        ((4, 4, 3), (2, 2, 3), (0,), ()),
        ((2, 3, 2), (1, 3, 1), (1,), (0,)),
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(7,), (6, 5), (2, 3, 4)], ids=str)
def test_the_kernels_for_known_sizes_give_the_formulas(widths, strides, causal, wrap, shape):
    tuned = linked("CausalBlocks", "refine_cells")
    x, widths, strides = (
        randn(2, *shape, 3).flatten(1, -2),
        widths[: len(shape)],
        strides[: len(shape)],
    )
    both = [kind(widths, strides, causal, wrap) for kind in (tuned.CausalBlocks, CausalBlocks)]
    for method in ("members", "max", "mean"):
        found, y = (getattr(blocks, method)(x, shape) for blocks in both)
        torch.testing.assert_close(found, y)
    expected = refine_cells(y, shape, strides)
    torch.testing.assert_close(tuned.refine_cells(y, shape, strides), expected)


def test_a_maximum_of_vectors_keeps_the_longest_and_averages_ties():
    model = build(
        "domain G = grid(2, 4)  symmetry mirror(G)  input v: vector(G) on G  "
        'output y: vector(G) on G = refine(coarsen(v, by=2, aggregate="max"))'
    )
    v = torch.zeros(1, 2, 2, 4, dtype=torch.float64)
    v[0, :, 0, 0], v[0, :, 1, 1] = torch.tensor([-3.0, 0]), torch.tensor([1.0, 2])
    v[0, 0, 0, 2] = v[0, 1, 1, 3] = 1
    assert model(v)[0, :, 0].T.tolist() == [[-3, 0], [-3, 0], [0.5, 0.5], [0.5, 0.5]]


U_NET = (
    "input x: scalar on G  "
    "stage low = local(coarsen(x, by=2), within=window(G, 3), depth=1, width=4)  "
    "output y: scalar on G = local(x, refine(low), width=4)"
)


def test_a_shift_by_one_dilates_and_says_what_that_costs():
    body = "domain G = grid(8, 8, wrap=true)  symmetry shift(G)  " + U_NET
    (warning,) = compile_text(spec(body)).warnings
    assert "4 times the cost" in warning.message and "shift(G, by=2)" in warning.remedy
    model, x = build(body), randn(1, 8, 8)
    torch.testing.assert_close(model(x.roll(1, 2)), model(x).roll(1, 2))


def test_a_shift_by_the_factor_subsamples():
    body = "domain G = grid(8, 8, wrap=true)  symmetry shift(G, by=2)  " + U_NET
    assert not compile_text(spec(body)).warnings
    model, x, held = build(body), randn(1, 8, 8), []
    model.low.register_forward_hook(lambda _, __, y: held.append(y.shape[1]))
    torch.testing.assert_close(model(x.roll(2, 2)), model(x).roll(2, 2))
    assert held == [16, 16]


def test_a_size_that_cannot_work_names_the_field_and_those_that_would():
    model = build("domain G = grid(dims=2, wrap=true)  symmetry shift(G, by=2)  " + U_NET)
    with pytest.raises(ValueError, match=r"x: a side of 7 cells .* such as 6 or 8"):
        model(randn(1, 8, 7))
    with pytest.raises(ValueError, match="x: expected 3 axes"):
        model(randn(8, 8))


def test_fields_on_one_grid_must_have_one_size():
    model = build(
        "domain G = grid(dims=1)  input a: scalar on G  input b: scalar on G  output y: scalar"
    )
    with pytest.raises(ValueError, match=r"b: expected the shape \[2, 5\]"):
        model(randn(2, 5), randn(2, 6))


def test_the_finest_scale_cannot_be_refined():
    with pytest.raises(GdlError, match="finest scale already"):
        build("domain G = grid(4)  input x: scalar on G  output y: scalar on G = refine(x)")
