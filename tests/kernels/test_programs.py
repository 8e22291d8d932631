"""Programs: their meaning, their derivatives, and their machine code."""

import math

import pytest
import torch

from gdldsl.kernels import running
from gdldsl.kernels.cpu import jit, launch
from gdldsl.kernels.cpu.assembly import Target
from gdldsl.kernels.programs.builder import Builder
from gdldsl.kernels.programs.program import OWN, SHARED, Matrix, Place
from gdldsl.kernels.programs.reference import evaluate
from gdldsl.kernels.programs.rows import SOURCE, TARGET, Rows
from gdldsl.kernels.running import run
from gdldsl.runtime.segments import Segments
from tests.kernels.drawn_programs import derivatives, draw_operands, draw_program, draw_rows


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def threads(monkeypatch):
    """Three shares of the rows, however few they are."""
    monkeypatch.setattr(launch.Pass, "parts", lambda _, rows: max(1, min(3, rows)))
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def messages():
    """out_i = the sum over the edges j -> i of tanh(W x_j) |x_j|^2."""
    builder = Builder()
    x = builder.load(Place(builder.operand((5,), SOURCE)), 5)
    y = builder.dense(x, Matrix(builder.operand((3, 5), SHARED), 0, 1, 5), 3)
    builder.add_to(Place(builder.result((3,), TARGET)), y.apply("tanh") * (x * x).total())
    return builder.finish()


def assert_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        assert (a - b).norm() <= 1e-10 * (1 + b.norm())


@pytest.mark.parametrize("way", [run, evaluate])
def test_a_program_is_its_formula_to_the_third_order(way):
    program, rows = messages(), draw_rows(40)
    source, target = (each.index for each in rows.indices)

    def formula(operands):
        x, weight = operands
        sent = (x @ weight.T).tanh() * x.square().sum(1, keepdim=True)
        return [x.new_zeros(5, 3).index_add(0, target, sent[source])]

    operands = draw_operands(program, rows)
    found = derivatives(lambda operands: way(program, operands, rows), operands, 3)
    assert_close(found, derivatives(formula, operands, 3))


def test_a_batch_of_gradients_passes_through():
    program, rows = messages(), draw_rows(9)
    operands = tuple(draw_operands(program, rows))
    jacobians = (
        torch.autograd.functional.jacobian(
            lambda *xs: run(program, xs, rows)[0], operands, vectorize=v
        )
        for v in (True, False)
    )
    assert_close(*jacobians)


@pytest.mark.parametrize("seed", range(9))
def test_machine_code_computes_what_a_drawn_program_means(seed, threads, monkeypatch):
    """Also with the narrower and fewer registers of other processors."""
    registers = [None, (32, 16), (16, 32)][seed % 3]
    if registers:
        monkeypatch.setattr(jit, "host", lambda itemsize: Target(itemsize, *registers))
    program = draw_program(100 + seed)
    for rows in map(draw_rows, (0, 1, 100)):
        operands = draw_operands(program, rows)
        found, expected = (
            derivatives(lambda operands, way=way, rows=rows: way(program, operands, rows), operands)
            for way in (run, evaluate)
        )
        assert_close(found, expected)


def test_results_repeat_bit_for_bit(threads):
    program, rows = messages(), draw_rows(30_000, 500, 500)
    operands = draw_operands(program, rows, torch.float32)
    first, *later = (derivatives(lambda xs: run(program, xs, rows), operands, 1) for _ in range(4))
    assert all(all(map(torch.equal, first, each)) for each in later)


def test_a_shared_sum_of_many_rows_keeps_its_digits():
    builder = Builder()
    builder.add_to(
        Place(builder.result((1,), SHARED)), builder.load(Place(builder.operand((1,))), 1)
    )
    (total,) = run(builder.finish(), [torch.full((2_000_000, 1), 0.1)], Rows(2_000_000))
    assert total.item() == pytest.approx(200_000, rel=1e-4)  # one running sum errs by 4 %


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_elementary_functions_are_right_to_a_few_roundings(dtype):
    names, builder = ["exp", "tanh", "sigmoid", "erf"], Builder()
    x = builder.load(Place(builder.operand((1,))), 1)
    for name in names:
        builder.add_to(Place(builder.result((1,))), x.apply(name))
    sizes = torch.cat(
        [torch.linspace(0, 80, 9999), torch.logspace(-30, 0, 999), torch.tensor([1e30])]
    )
    xs = torch.cat([sizes, -sizes, torch.tensor([math.inf, -math.inf, math.nan])]).to(dtype)[
        :, None
    ]
    eps = torch.finfo(dtype).eps
    for name, found in zip(names, run(builder.finish(), [xs], Rows(len(xs))), strict=True):
        expected = getattr(torch, name)(xs.double()).to(dtype)
        absolute = 40 * eps if name == "erf" else 0  # it is only ever added to 1
        torch.testing.assert_close(found, expected, rtol=4 * eps, atol=absolute, equal_nan=True)


@pytest.mark.parametrize("bad", [-1, 7, 2**32, -(2**63)])
@pytest.mark.parametrize("end", [0, 1])
def test_a_bad_index_is_an_error(bad, end):
    ends = torch.zeros(2, 20, dtype=torch.int64)
    ends[end, 13] = bad
    program, rows = messages(), Rows(20, Segments(ends[0], 7), Segments(ends[1], 7))
    with pytest.raises(IndexError, match=f"index {bad} is out of range for 7"):
        run(program, draw_operands(program, rows), rows)


def test_an_index_that_is_spoilt_later_is_not_followed():
    program, rows = messages(), draw_rows(20)
    operands = draw_operands(program, rows)
    (before,) = run(program, operands, rows)
    rows.indices[0].index[3] = 2**40
    assert torch.equal(run(program, operands, rows)[0], before)
    with pytest.raises(IndexError):
        before.sum().backward()


def test_an_operand_that_is_too_short_is_refused():
    program, rows = messages(), draw_rows(20)
    x, weight = draw_operands(program, rows)
    with pytest.raises(ValueError, match=r"expected .*\[7, 5\].* got .*\[6, 5\]"):
        run(program, [x[:6], weight], rows)


def test_a_table_is_read_within_its_rows_whatever_picks_them():
    builder = Builder()
    row = builder.row(builder.load(Place(builder.operand((1,))), 1), 3)
    picked = builder.load(Place(builder.operand((3, 1), SHARED), stride=1), 1, row)
    builder.add_to(Place(builder.result((1,))), picked)
    at = torch.tensor([[-1e30], [1.9], [1e30], [math.inf], [math.nan]])
    (found,) = run(builder.finish(), [at, torch.tensor([[5.0], [6.0], [7.0]])], Rows(5))
    assert found.flatten().tolist() == [5, 6, 7, 7, 5]


@pytest.mark.parametrize("place", [Place(0, 1), Place(0, -1), Place(0, 0, 2)])
def test_no_program_is_built_that_leaves_an_array(place):
    builder = Builder()
    builder.operand((4,), OWN)
    with pytest.raises(ValueError, match="not within the shape"):
        builder.load(place, 4)


def test_gradients_that_nobody_asks_for_are_not_computed(monkeypatch):
    program, rows, asked = messages(), draw_rows(9), []
    pullback = running.pullback
    monkeypatch.setattr(running, "pullback", lambda *xs: asked.append(xs[2]) or pullback(*xs))
    operands = draw_operands(program, rows)
    torch.autograd.grad(run(program, operands, rows)[0].sum(), operands[0])
    assert asked == [(True, False)]
