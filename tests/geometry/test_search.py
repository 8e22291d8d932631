"""The neighbour searches, against brute force and ASE."""

import itertools

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from gdldsl.kernels import with_kernel
from gdldsl.kernels.geometry import batched, boxes, candidates, kd_tree, search
from gdldsl.kernels.geometry.skin import NeighbourLists
from gdldsl.kernels.paths import recorded
from gdldsl.runtime.geometry import search as plain
from gdldsl.runtime.segments import Segments, segment_sum

F64 = torch.float64
SEARCHES = {
    name: with_kernel(getattr(plain, name))
    for name in ("within_radius", "within_periodic_radius", "nearest_points")
}


def within_radius(field, points, owners, r, cell=None):
    if cell is None:
        return SEARCHES["within_radius"](field, points, owners, r)
    return SEARCHES["within_periodic_radius"](field, points, owners, r, cell)


def nearest_points(*given):
    return SEARCHES["nearest_points"](*given)


def without_kernels(monkeypatch):
    for name in SEARCHES:
        monkeypatch.setitem(SEARCHES, name, getattr(plain, name))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def by_torch(monkeypatch):
    monkeypatch.setattr(search, "obstacle", lambda x: "the test wants so")


@pytest.fixture(params=["plain", "native", "all pairs", "in pieces"])
def every_path(request, monkeypatch):
    def cheap(found):
        return request.param == "all pairs" or len(found.centres) == 0

    if request.param == "plain":
        without_kernels(monkeypatch)
    elif request.param != "native":
        by_torch(monkeypatch)
        monkeypatch.setattr(batched, "_all_pairs_are_cheap", cheap)
    if request.param == "in pieces":
        for module in (candidates, kd_tree):
            monkeypatch.setattr(module, "search_budget", lambda like: 300)


@pytest.fixture(params=["plain", "kernels"])
def both_ways(request, monkeypatch):
    if request.param == "plain":
        without_kernels(monkeypatch)


def alone(points):
    return Segments(torch.zeros(len(points), dtype=torch.int64), 1)


def turn(dims):
    return torch.linalg.qr(torch.randn(dims, dims, dtype=F64))[0]


def edges(found):
    """The source, target, step and fade of the real edges, once the layout is checked."""
    source, target = found.graph.source.index, found.graph.target.index
    assert found.fade.shape == (len(source), 1) and len(found.steps) == len(source)
    assert (target.diff() >= 0).all()
    runs = target.view(-1, found.block)
    assert (runs == runs[:, :1]).all()
    real = (source != target) | found.steps.any(1)
    assert not found.fade[~real].any()
    assert real.view(-1, found.block)[:, 0].all()
    assert len(real) <= 1.3 * real.sum() or SEARCHES["within_radius"] is plain.within_radius
    return source[real], target[real], found.steps[real], found.fade[real, 0]


def assert_same_edges(found, source, target, steps, atol=1e-10):
    direction = torch.randn(steps.shape[1], dtype=F64)

    def ordered(source, target, steps):
        order = (steps.double() @ direction).argsort()
        order = order[(target * 10**6 + source)[order].argsort(stable=True)]
        return source[order], target[order], steps[order].double()

    ours = ordered(*edges(found)[:3])
    torch.testing.assert_close(ours, ordered(source, target, steps), atol=atol, rtol=0)


def distances(points, owners):
    apart = (owners.index[:, None] != owners.index) | torch.eye(len(points), dtype=torch.bool)
    return (points - points[:, None]).norm(dim=2).masked_fill(apart, torch.inf)


def scattered(dims):
    """Shuffled samples, some empty or tiny, with a tight cluster, repeats and far outliers."""
    points = torch.randn(200, dims, dtype=F64)
    points[:40] *= 1e-3
    points[40:45] = points[45]
    points[50:53] += 1e9
    points[53] = -1e30
    index = torch.tensor([1] * 150 + [3] * 46 + [4] * 3 + [5])
    order = torch.randperm(200)
    return points[order], Segments(index[order], 7)


@pytest.mark.parametrize("dims", [1, 2, 3, 5, 16])
def test_radius_matches_brute_force(every_path, dims):
    points, owners = scattered(dims)
    r = 0.25 * dims
    target, source = (distances(points, owners) < r).nonzero().T
    found = within_radius("x", points, owners, r)
    assert_same_edges(found, source, target, points[source] - points[target], atol=0)


@pytest.mark.parametrize(("dims", "k"), [(1, 2), (2, 1), (3, 3), (3, 20), (5, 4), (16, 6)])
def test_nearest_matches_brute_force(every_path, dims, k):
    points, owners = scattered(dims)
    apart = distances(points, owners)
    kth = apart.sort().values[:, k - 1, None]
    target, source = ((apart <= kth * (1 + 1e-4)) & apart.isfinite()).nonzero().T
    found = nearest_points("x", points, owners, k)
    assert_same_edges(found, source, target, points[source] - points[target], atol=0)
    source, target, _, fade = edges(found)
    assert (fade[(apart <= kth)[target, source]] > 1 - 1e-14).all()
    assert ((fade >= 0) & (fade < 1 + 1e-14)).all()


CELLS = [
    [[6, 0, 0], [0, 7, 0], [0, 0, 8]],
    [[1.1, 0, 0], [0.2, 1.3, 0], [0.1, 0.4, 1.7]],
    [[0, 3, 0], [3.1, 0, 0], [0.3, 0, 4]],
    [[3, 0, 0], [8.7, 2, 0], [-5, 7.1, 2.2]],
    [[3, 0, 0], [-1.5, 2.6, 0], [-1.5, -2.6, 0.7]],
    [[2, 0, 1], [0, 0, 0], [7, 3, 0]],
    [[0, 0, 0], [0, 0, 0], [1, 1, 0.5]],
    [[0, 0, 0], [0, 0, 0], [0, 0, 0]],
]


@pytest.mark.parametrize(
    "cells", [CELLS, [*CELLS[:3], [[2, 0, 1], [0, 0, 0], [2, 3, 0]], *CELLS[6:]]]
)
def test_a_batch_of_different_cells_matches_ase(every_path, cells):
    ase = pytest.importorskip("ase")
    neighbor_list = pytest.importorskip("ase.neighborlist").neighbor_list
    cells = torch.tensor(cells, dtype=F64) @ turn(3)
    index = torch.randperm(6 * len(cells)) % len(cells)
    points = 3 * torch.randn(len(index), 3, dtype=F64)
    expected = []
    for sample, cell in enumerate(cells):
        (rows,) = (index == sample).nonzero().T
        atoms = ase.Atoms(
            positions=points[rows].numpy(), cell=cell.numpy(), pbc=cell.any(1).numpy()
        )
        target, source, steps = map(torch.tensor, neighbor_list("ijD", atoms, 3.27))
        expected.append((rows[source], rows[target], steps))
    found = within_radius("x", points, Segments(index, len(cells)), 3.27, cells.flatten(1))
    assert_same_edges(found, *map(torch.cat, zip(*expected, strict=True)))


@pytest.mark.parametrize("dims", [1, 2, 3, 4])
@pytest.mark.parametrize("shears", [0, 3])
def test_any_basis_of_a_lattice_matches_brute_force(every_path, dims, shears):
    cell = (torch.eye(dims) + 0.05 * torch.randn(dims, dims, dtype=F64)) @ turn(dims)
    points = torch.rand(5, dims, dtype=F64) @ cell
    shifts = torch.tensor(list(itertools.product(range(-3, 4), repeat=dims)), dtype=F64) @ cell
    steps = (points - points[:, None])[:, :, None] + shifts
    near = (steps.norm(dim=3) < 1.3) & steps.any(3)
    target, source, _ = near.nonzero().T
    for i in range(shears * (dims > 1)):
        cell[i % dims] += (17 + i) * cell[(i - 1) % dims]
    found = within_radius("x", points, alone(points), 1.3, cell.view(1, -1))
    assert_same_edges(found, source, target, steps[near], atol=1e-8)


def test_a_skewed_basis_needs_no_more_images_even_in_16_dimensions(both_ways):
    points, cell = torch.randn(3, 16, dtype=F64), 2 * turn(16)
    cell[5:] = 0
    straight = within_radius("x", points, alone(points), 2.5, cell.reshape(1, -1))
    for i in range(10):
        cell[i % 5] += 3 * cell[(i - 1) % 5]
    skewed = within_radius("x", points, alone(points), 2.5, cell.flip(0).reshape(1, -1))
    assert len(straight.steps) > 0
    assert_same_edges(skewed, *edges(straight)[:3], atol=1e-8)


def test_there_is_no_cap(monkeypatch):
    points = torch.rand(boxes._ROOM + 30, 3, dtype=F64)
    target, source = distances(points, alone(points)).isfinite().nonzero().T
    found = within_radius("x", points, alone(points), 2.0)
    assert_same_edges(found, source, target, points[source] - points[target], atol=0)
    assert found.block == 1
    by_torch(monkeypatch)
    found = within_radius("x", points, alone(points), 2.0)
    assert len(found.steps) == len(source) and found.block == len(points) - 1


@pytest.mark.parametrize("r", [1, 2**0.5, 3**0.5, 2.0, 5**0.5])
def test_a_pair_at_the_radius_is_left_out_as_by_the_plain_formula(r):
    points = torch.cartesian_prod(*[torch.arange(5, dtype=F64)] * 3)
    expected = plain.within_radius("x", points, alone(points), r)
    pairs = expected.graph.source.index != expected.graph.target.index
    assert len(within_radius("x", points, alone(points), r).steps) == pairs.sum()


@pytest.mark.parametrize("layout", ["even", "sorted", "coincident", "overflowing"])
def test_a_deep_search_matches_brute_force_in_an_order_that_no_other_sample_changes(layout):
    points = torch.rand(600, 3, dtype=F64) * 6
    if layout == "sorted":
        points = points.sort(0).values
    elif layout == "coincident":
        points = points.round() % 2
    elif layout == "overflowing":
        points[:50] = (points[:50] - 3) * 5e307
    target, source = (distances(points, alone(points)) < 0.9).nonzero().T
    found = within_radius("x", points, alone(points), 0.9)
    assert_same_edges(found, source, target, points[source] - points[target], atol=0)
    twice = Segments(torch.tensor([1, 0]).repeat(600), 2)
    both = within_radius("x", points.repeat_interleave(2, 0), twice, 0.9).graph
    assert torch.equal(both.source.index[both.target.index % 2 == 0] // 2, found.graph.source.index)


@pytest.mark.parametrize("k", [1, 7, 40, 10**20])
def test_a_deep_search_for_the_nearest_matches_brute_force(k):
    points = torch.randn(300, 3, dtype=F64) * torch.randn(300, 1, dtype=F64).mul(2).exp()
    apart = distances(points, alone(points))
    kth = apart.sort().values[:, min(k, 299) - 1, None]
    target, source = (apart <= kth * (1 + 1e-4)).nonzero().T
    found = nearest_points("x", points, alone(points), k)
    assert_same_edges(found, source, target, points[source] - points[target], atol=0)


def test_the_path_is_noted():
    points = torch.rand(5, 3)
    with recorded() as paths:
        within_radius("x", points, alone(points), 1.0, torch.eye(3, dtype=F64).view(1, 9))
        with torch.autocast("cpu"):
            nearest_points("x", points, alone(points), 2)
    assert paths == [
        ("within_periodic_radius", "generated", ""),
        ("nearest_points", "torch", "autocast is on"),
    ]


@pytest.mark.parametrize(
    ("index", "cells", "error"),
    [
        ([0, 2], 2, IndexError),
        ([-1, 0], 2, IndexError),
        ([0], 2, ValueError),
        ([0, 1], 1, ValueError),
    ],
)
def test_samples_that_do_not_fit_are_refused(index, cells, error):
    cell = torch.eye(3).view(1, 9).repeat(cells, 1)
    with pytest.raises(error, match="position: "):
        within_radius("position", torch.rand(2, 3), Segments(torch.tensor(index), 2), 1.0, cell)


def test_one_atom_sees_its_own_images_and_doubling_the_cell_doubles_them():
    points = torch.tensor([[0.3, 0.1, 0.2], [2.3, 0.1, 0.2]], dtype=F64)
    cells = torch.tensor([[2.0, 2, 2], [4, 2, 2]], dtype=F64).diag_embed().flatten(1)
    one = within_radius("x", points[:1], alone(points[:1]), 5.0, cells[:1])
    two = within_radius("x", points, alone(points), 5.0, cells[1:])
    assert len(edges(one)[0]) == 80
    torch.testing.assert_close(two.fade.sum(), 2 * one.fade.sum(), atol=1e-12, rtol=0)


def test_moving_an_atom_by_three_cells_changes_nothing():
    points, cell = torch.rand(4, 3, dtype=F64), torch.tensor(CELLS[1], dtype=F64)
    before = within_radius("x", points, alone(points), 2.0, cell.view(1, 9))
    points[2] += 3 * cell[1]
    after = within_radius("x", points, alone(points), 2.0, cell.view(1, 9))
    assert_same_edges(after, *edges(before)[:3])


@pytest.mark.parametrize("cell", [None, torch.tensor(CELLS[2]).view(1, 9)])
def test_float32_far_from_the_origin_loses_only_its_own_rounding(every_path, cell):
    points = 3 * torch.rand(20, 3) + 1000
    points[0] -= 2000.3
    found = within_radius("x", points, alone(points), 2.0, cell)
    exact = within_radius("x", points.double(), alone(points), 2.0, cell)
    assert found.steps.dtype == found.fade.dtype == torch.float32
    assert_same_edges(found, *edges(exact)[:3], atol=2e-7)


def fade_and_derivatives(find, points):
    """The total fade into point 0, and two derivatives by the last point's coordinate."""
    points = torch.tensor(points, dtype=F64)[:, None].requires_grad_()
    found = find(points, alone(points))
    values = [segment_sum(found.fade, found.graph.target)[0, 0]]
    for _ in range(2):
        values.append(torch.autograd.grad(values[-1], points, create_graph=True)[0][-1, 0])
    return torch.stack(values).tolist()


def test_the_radius_fades_smoothly():
    def at(x):
        return fade_and_derivatives(lambda *given: within_radius("x", *given, 2.0), [0, x])

    assert at(0) == [1, 0, 0]
    assert at(1.6)[0] > 0.4
    assert at(2 - 1e-9) == pytest.approx([0, 0, 0], abs=1e-6)


def test_nearest_fades_smoothly():
    def at(x):
        return fade_and_derivatives(lambda *given: nearest_points("x", *given, 1), [0, -1e4, x])

    assert at(1e4 + 1e-9) == pytest.approx([2, 0, 0], abs=1e-6)
    assert at(1e4 + 0.5)[0] == pytest.approx(1.5, abs=1e-3)
    assert at(1e4 + 1 - 1e-9) == pytest.approx([1, 0, 0], abs=1e-6)


def test_ties_on_a_lattice_survive_rotation_and_reordering(every_path):
    lattice = torch.cartesian_prod(*[torch.arange(3, dtype=F64)] * 2)
    for _ in range(5):
        order = torch.randperm(9)
        points = lattice[order] @ turn(2) + 10 * torch.randn(2, dtype=F64)
        _, target, _, fade = edges(nearest_points("x", points, alone(points), 3))
        assert order[target].bincount().tolist() == [3, 3, 3, 3, 4, 3, 3, 3, 3]
        assert (fade - 1).abs().max() < 1e-14


def summary(found):
    """A function of the edges that does not depend on their order."""
    return segment_sum(found.fade * (found.steps + 0.3).sin(), found.graph.target)


def assert_differentiable_twice(function, *inputs):
    inputs = [x.requires_grad_() for x in inputs]
    assert gradcheck(function, inputs, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("cell", [None, CELLS[1], CELLS[3]])
def test_radius_is_differentiable_twice_even_at_coincident_points(both_ways, cell):
    points = torch.randn(5, 3, dtype=F64)
    points[1] = points[0]
    cells = [] if cell is None else [torch.tensor(cell, dtype=F64).view(1, 9)]
    assert_differentiable_twice(
        lambda x, *cell: summary(within_radius("x", x, alone(x), 2.1, *cell)), points, *cells
    )


def test_nearest_is_differentiable_twice_where_it_fades(both_ways):
    points = torch.tensor([[0, 0], [1e4, 0], [0, 1e4 + 0.4], [-3e4, 5]], dtype=F64)
    fade = nearest_points("x", points, alone(points), 1).fade
    assert ((fade > 0.1) & (fade < 0.9)).any()
    assert_differentiable_twice(lambda x: summary(nearest_points("x", x, alone(x), 1)), points)


def test_nearest_has_finite_derivatives_at_coincident_points():
    points = torch.tensor([[1.0, 2]] * 4 + [[0, 0]], requires_grad=True)
    found = nearest_points("x", points, alone(points), 2)
    assert edges(found)[3].tolist() == [1] * 16
    (first,) = torch.autograd.grad(summary(found).sum(), points, create_graph=True)
    (second,) = torch.autograd.grad(first.square().sum(), points)
    assert first.isfinite().all() and second.isfinite().all()


def test_one_compiled_graph_serves_any_number_of_neighbours():
    def total(x, cell):
        found = (within_radius("x", x, alone(x), 2.0, each) for each in (None, cell))
        return sum(summary(near) for near in (*found, nearest_points("x", x, alone(x), 2)))

    compiled = torch.compile(total, backend="eager", fullgraph=True, dynamic=True)
    for count, spread in ((6, 1), (7, 50), (40, 2)):
        given = spread * torch.randn(count, 3), 4.0 * spread * torch.eye(3).view(1, 9)
        with torch.compiler.set_stance("default" if count == 6 else "fail_on_recompile"):
            torch.testing.assert_close(compiled(*given), total(*given))


@pytest.mark.parametrize(("count", "samples"), [(0, 0), (0, 2), (1, 1), (2, 3)])
def test_nothing_to_find(every_path, count, samples):
    points, owners = (
        torch.randn(count, 3, requires_grad=True),
        Segments(torch.arange(count), samples),
    )
    for found in (
        within_radius("x", points, owners, 1.0),
        within_radius("x", points, owners, 1.0, 5 * torch.eye(3).view(1, 9).repeat(samples, 1)),
        nearest_points("x", points, owners, 3),
    ):
        assert (found.steps.shape, found.fade.shape) == ((0, 3), (0, 1))
        assert found.graph.source.total == found.graph.target.total == count
        assert not torch.autograd.grad(found.fade.sum(), points)[0].any()


@pytest.mark.parametrize("layout", ["even", "outliers", "clusters", "samples", "sheet in 8-D"])
def test_the_pairs_tested_grow_linearly(layout, monkeypatch):
    count = 4000
    points = torch.rand(count, 3, dtype=F64) * count ** (1 / 3)
    owners = alone(points)
    if layout == "outliers":
        points[:20] *= torch.logspace(1, 20, 20, dtype=F64)[:, None]
    elif layout == "clusters":
        points += 1e7 * torch.randn(5, 3, dtype=F64).repeat(count // 5, 1)
    elif layout == "samples":
        points, owners = points / 10, Segments(torch.arange(count) % 400, 400)
    elif layout == "sheet in 8-D":
        points = torch.cat([0.01 * torch.rand(count, 6), 60 * torch.rand(count, 2)], 1)
    tested = []

    def counting(columns, piece):
        tested.append(int(piece.counts.sum()))
        return candidates.measured_pairs(columns, piece)

    by_torch(monkeypatch)
    monkeypatch.setattr(batched, "measured_pairs", counting)
    within_radius("x", points, owners, 1.0)
    assert 0 < sum(tested) < 25 * count
    nearest_points("x", points, owners, 4)
    assert sum(tested) < 250 * count


def test_the_plain_search_divides_a_large_sample(monkeypatch):
    points = torch.rand(4000, 3, dtype=F64) * 16
    points[:20] *= torch.logspace(1, 20, 20, dtype=F64)[:, None]
    expected = edges(within_radius("x", points, alone(points), 1.0))
    tables, marked = [], plain._marked_pairs

    def counting(centres, others, is_near):
        tables.append(is_near.numel())
        return marked(centres, others, is_near)

    monkeypatch.setattr(plain, "_marked_pairs", counting)
    without_kernels(monkeypatch)
    assert_same_edges(within_radius("x", points, alone(points), 1.0), *expected[:3])
    assert sum(tables) < 500 * len(points)
    nearest_points("x", points, alone(points), 4)
    assert max(tables) < 140 * len(points)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_points_must_be_finite(both_ways, value):
    points = torch.tensor([[0, value]])
    with pytest.raises(ValueError, match=r"position: .* not finite"):
        within_radius("position", points, alone(points), 1.0)
    with pytest.raises(ValueError, match=r"position: .* not finite"):
        nearest_points("position", points, alone(points), 1)


@pytest.mark.parametrize(
    ("cell", "count", "message"),
    [
        ([[1, 0, 0], [0, torch.nan, 0], [0, 0, 1]], 1, "not finite"),
        ([[1, 2, 3], [0, 0, 0], [-2, -4, -6]], 1, "sample 0 are linearly dependent"),
        ([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]], 1, "linearly dependent"),
        ([[1e-3, 0, 0], [0, 1e-3, 0], [0, 0, 1e-3]], 1, "too small .* images"),
        ([[1e-30, 0, 0], [0, 0, 0], [0, 0, 1]], 1, "too small .* images"),
        ([[2, 0, 0], [0, 2, 0], [0, 0, 2]], 1000, "too small .* pairs"),
    ],
)
def test_bad_cells_are_refused(cell, count, message):
    points, cell = 2 * torch.rand(count, 3), torch.tensor(cell, dtype=torch.float32).view(1, 9)
    with pytest.raises(ValueError, match=f"position: .*{message}"):
        within_radius("position", points, alone(points), 5.0, cell)


@pytest.mark.parametrize("is_native", [True, False])
@pytest.mark.parametrize("closed", [0, 2, 3])
def test_a_list_with_a_skin_follows_points_that_drift_jump_and_are_strained(
    monkeypatch, is_native, closed
):
    if not is_native:
        by_torch(monkeypatch)
    points, owners = 3 * torch.rand(12, 3, dtype=F64), Segments(torch.zeros(12).long(), 1)
    cell = (3 * torch.eye(3) + torch.rand(3, 3)).double() * (torch.arange(3) < closed)[:, None]
    lists, made = NeighbourLists(0.4), set()

    def fades():
        near = within_radius("x", points, owners, 2.0, cell.view(1, 9) if closed else None)
        return near.fade[near.fade > 0].sort().values, len(near.fade)

    for _ in range(20):
        strain = 0.985 * torch.eye(3, dtype=F64) + 0.005 * torch.randn(3, 3)
        cell, jumps = cell @ strain, torch.randint(-1, 2, (12, 3)).double()
        points = points @ strain + 0.015 * torch.randn(12, 3) + jumps @ cell
        with lists.in_use():
            found, edges = fades()
        torch.testing.assert_close(found, fades()[0])
        assert edges == len(found) or not is_native
        made |= set(lists.lists.values())
    assert 1 < len(made) < 10
