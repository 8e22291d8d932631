"""The Triton kernels of programs: in the interpreter, and built for sm_90."""

import math

import pytest
import torch

from tests.kernels.interpreter import interpreted, without_the_gate  # isort: skip

from gdldsl.kernels.cuda import launch
from gdldsl.kernels.cuda.layout import Layout
from gdldsl.kernels.programs.builder import Builder, total_of
from gdldsl.kernels.programs.program import OWN, SHARED, Matrix, Place
from gdldsl.kernels.programs.reference import evaluate
from gdldsl.kernels.programs.rows import SOURCE, TARGET, Rows
from gdldsl.kernels.running import run
from gdldsl.runtime.segments import Segments
from tests.kernels.drawn_programs import derivatives, draw_operands, draw_program, draw_rows


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    torch.manual_seed(0)
    # A number that a kernel forgets to write then shows.
    monkeypatch.setattr(torch.Tensor, "new_empty", _poisoned, raising=False)


def _poisoned(like, *shape, **options):
    return like.new_zeros(*shape, **options).fill_(math.nan if like.is_floating_point() else -1)


def assert_as_the_reference(program, rows, orders=0, dtype=torch.float64, error=1e-10):
    operands = draw_operands(program, rows, dtype)
    with without_the_gate():
        found = derivatives(lambda xs: run(program, xs, rows), operands, orders)
    expected = derivatives(lambda xs: evaluate(program, xs, rows), operands, orders)
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape and (a - b).norm() <= error * (1 + b.norm())


@pytest.mark.parametrize("seed", range(8))
def test_a_kernel_computes_what_a_drawn_program_means(seed):
    dtype, error = (torch.float32, 1e-5) if seed % 4 == 3 else (torch.float64, 1e-10)
    program = draw_program(seed, steps=9)
    assert_as_the_reference(program, draw_rows(13, 4, 3), 2 if seed < 4 else 1, dtype, error)
    assert_as_the_reference(program, draw_rows(0), 1)


def test_a_pass_that_is_slow_to_build_is_split(monkeypatch):
    builder = Builder()
    for index in (SHARED, OWN, TARGET, TARGET):
        x = builder.load(Place(builder.operand((3,), SOURCE)), 3)
        builder.add_to(Place(builder.result((3,), index)), x * x)
    program = builder.finish()
    monkeypatch.setattr(Layout, "build_seconds", lambda layout: len(layout.program.nodes) ** 2)
    assert [each.layout.owner for each in launch.kernel_of(program, 8).passes] == [0, 0, 2, 2]
    assert_as_the_reference(program, draw_rows(13))


def sums(width=3, start=0.0):
    """out_i = start + the sum over the edges j -> i of x_j, and a number that nothing writes."""
    builder = Builder()
    x = builder.load(Place(builder.operand((width,), SOURCE)), width)
    builder.add_to(Place(builder.result((width + 1,), TARGET, start)), x)
    return builder.finish()


@pytest.mark.parametrize(("width", "start"), [(3, 0), (130, 2)])
def test_the_runs_of_hubs_add_up_wherever_they_begin(width, start):
    sizes = torch.tensor([0, 1, 4, 5, 0, 7, 8, 9, 3, 31, 0])
    owners = torch.arange(len(sizes)).repeat_interleave(sizes)[torch.randperm(68)]
    rows = Rows(68, Segments(torch.randint(7, (68,)), 7), Segments(owners, len(sizes)))
    assert_as_the_reference(sums(width, start), rows)


def running_mean():
    """A fold in which the order matters, and whose state is taken apart and put together."""
    builder = Builder()
    x = builder.load(Place(builder.operand((5,), SOURCE)), 5)
    state = builder.current(Place(builder.result((5,), TARGET, start=1)), 5)
    builder.set(state, builder.join([state.part(2, 3), state.part(0, 1), x.part(0, 1)]) * 0.5 + x)
    builder.add_to(Place(builder.result((5,))), state)
    return builder.finish()


def test_a_fold_takes_the_rows_of_an_owner_in_their_order():
    program, rows = running_mean(), draw_rows(20)
    operands = [x.detach() for x in draw_operands(program, rows)]
    with interpreted():
        found = launch.launch(program, operands, rows)
    torch.testing.assert_close(found, list(evaluate(program, operands, rows)))


def test_writes_that_overlap_all_count():
    builder = Builder()
    x = builder.load(Place(builder.operand((5,))), 5)
    for index in (SHARED, OWN, TARGET):
        result = builder.result((9,), index, start=3)
        for place in (Place(result), Place(result, 2), Place(result, 0, 2), Place(result, 8, 0)):
            builder.add_to(place, x)
    builder.outer_to(Matrix(builder.result((9,), SHARED), 0, 1, 1), x, x)
    assert_as_the_reference(builder.finish(), draw_rows(13), 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_tanh_keeps_its_digits(dtype):
    builder = Builder()
    x = builder.load(Place(builder.operand((404,))), 404)
    builder.add_to(Place(builder.result((404,))), x.apply("tanh"))
    sizes = torch.cat([torch.logspace(-20, 3, 50), torch.linspace(0, 1, 150)])
    x = torch.cat([sizes, -sizes, torch.tensor([math.inf, -math.inf, math.nan, 1e30])]).to(dtype)
    with interpreted():
        (found,) = launch.launch(builder.finish(), [x[None]], Rows(1))
    error = 16 * torch.finfo(dtype).eps
    torch.testing.assert_close(found[0], x.tanh(), rtol=error, atol=0, equal_nan=True)


def test_any_number_picks_a_row_within_the_table():
    builder = Builder()
    row = builder.row(builder.load(Place(builder.operand((1,))), 1), 3)
    found = builder.load(Place(builder.operand((3,), SHARED), stride=1), 1, row)
    builder.add_to(Place(builder.result((1,))), found)
    x = torch.tensor([math.nan, -math.inf, -1, 1.9, 3, 1e30, math.inf])[:, None]
    with interpreted():
        (found,) = launch.launch(builder.finish(), [x, torch.tensor([5.0, 6, 7])], Rows(7))
    assert found.flatten().tolist() == [5, 5, 5, 6, 7, 7, 7]


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("bad", [-1, 3, 2**32])
def test_a_bad_index_is_an_error_before_any_launch(end, bad, monkeypatch):
    monkeypatch.setattr(launch.Function, "__call__", None)
    ends = torch.tensor([[0, 1], [2, 2]])
    ends[end, 1] = bad
    with pytest.raises(IndexError):
        launch.launch(sums(), [torch.ones(3, 3)], Rows(2, *(Segments(x, 3) for x in ends)))


def test_the_host_reads_no_value(monkeypatch):
    """The meta device has none."""
    monkeypatch.setattr(launch.Function, "__call__", lambda *_: None)
    program = everything()
    indices = [Segments(torch.empty(99, dtype=torch.int64, device="meta"), 9) for _ in range(2)]
    rows = Rows(99, *indices)
    operands = [torch.empty(rows.shape_of(x), device="meta") for x in program.operands]
    found = launch.launch(program, operands, rows)
    assert [x.shape for x in found] == list(map(rows.shape_of, program.results))


def test_a_kernel_that_would_take_long_to_build_is_refused_unbuilt():
    builder = Builder()
    x = builder.operand((2000,))
    terms = (builder.load(Place(x, k), 1).apply("exp") for k in range(2000))
    builder.add_to(Place(builder.result((1,))), total_of(terms))
    with pytest.raises(ValueError, match="too long to build"):
        launch.kernel_of(builder.finish(), 4)


def everything():
    """Each kind of line that a kernel without a fold can have."""
    builder = Builder()
    x = builder.load(Place(builder.operand((19,), SOURCE)), 19)
    weight = builder.operand((19 * 5,), SHARED)
    y = builder.dense(x, Matrix(weight, 0, 5, 1), 5).apply("tanh")
    y = builder.dense(y, Matrix(weight, 0, 1, 5), 5).apply("erf").apply("sigmoid")
    z = builder.dense(y, Matrix(weight, 0, 1, 1), 1).apply("sqrt") / y.total()
    row = builder.row(z, 4)
    y = builder.if_less(y, math.inf, -y, builder.load(Place(weight, stride=5), 5, row))
    builder.add_to(Place(builder.result((20,), SHARED), stride=5), y, row)
    builder.outer_to(Matrix(builder.result((25,), SHARED), 0, 5, 1), y, y)
    for index, start in ((SHARED, 0), (OWN, 1), (TARGET, 0)):
        builder.add_to(Place(builder.result((5,), index, start)), y)
    return builder.finish()


@pytest.mark.parametrize(
    ("program", "itemsize"), [(everything, 4), (everything, 8), (running_mean, 4)]
)
def test_kernels_build_for_sm_90(program, itemsize):
    for each in launch.kernel_of(program(), itemsize).passes:
        for function in each.functions:
            built = function.built_for(90).asm
            assert built["cubin"].startswith(b"\x7fELF") and ".target sm_90" in built["ptx"]
            assert "tf32" not in built["ptx"]
