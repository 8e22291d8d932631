"""The orbits that are found, against counts and constructions that owe nothing to the search."""

import itertools

import networkx as nx
import numpy as np
import pytest
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from gdldsl.check.orbits import matching
from tests.check.orbits.support import as_partition, dataset, final_boards, find_orbits, graphs

GRAPH = """domain nodes = set() domain links = edges(nodes)
locality near = along(links) output y: scalar"""
CLOUD = """domain atoms = set() domain world = space(3)
input r: point(world) on atoms locality near = radius(r, 3.0) output y: scalar
symmetry translate(world) """


@pytest.fixture
def orbits(tmp_path):
    def found(body, count=None, **arrays):
        count = count or len(next(iter(arrays.values())))
        result = find_orbits(dataset(tmp_path, body + " ", y=np.zeros(count), **arrays))
        assert not result.undecided.any()
        return as_partition(result.orbit_of.tolist())

    return found


def words(letters, length):
    return np.array(list(itertools.product(range(letters), repeat=length)))


def test_tic_tac_toe_has_138_orbits(orbits):
    boards, _ = final_boards()
    body = """domain board = grid(3, 3) symmetry rotate(board) symmetry mirror(board)
    input mark: category(3) on board output y: scalar"""
    assert (len(boards), len(set(orbits(body, mark=boards)))) == (958, 138)


@pytest.mark.parametrize(
    ("domain", "lines", "shape", "count"),
    [
        ("labels(8)", "symmetry shift(d)", (8,), 36),  # necklaces
        ("labels(8)", "symmetry shift(d, by=2)", (8,), 70),
        ("labels(8)", "symmetry shift(d) symmetry cycle(d, [1, 7], [2, 6], [3, 5])", (8,), 30),
        ("labels(8)", "symmetry permute(d)", (8,), 9),
        ("labels(8)", "symmetry shift(d) symmetry cycle(d, [0, 1])", (8,), 9),
        ("grid(3, 3, wrap=true)", "symmetry shift(d)", (3, 3), 64),
        ("grid(3, 3, wrap=true)", "symmetry shift(d) symmetry rotate(d)", (3, 3), 28),
        ("grid(2, 2, 2)", "symmetry rotate(d)", (2, 2, 2), 23),
        ("labels(8)", "", (8,), 256),
    ],
)
@pytest.mark.parametrize("kind", ["category(2)", "scalar"])
def test_two_colourings_are_as_many_as_burnside_says(orbits, domain, lines, shape, count, kind):
    x = words(2, np.prod(shape)).reshape(-1, *shape)
    body = f"domain d = {domain} {lines} input x: {kind} on d output y: scalar"
    assert len(set(orbits(body, x=x))) == count


def test_even_permutations_keep_the_two_halves_of_all_orders_apart(orbits):
    body = """domain d = labels(5) symmetry shift(d) symmetry cycle(d, [0, 1, 2])
    input x: category(5) on d output y: scalar"""
    orders = np.array(list(itertools.permutations(range(5))))
    assert orbits(body, x=orders) == as_partition(np.linalg.det(np.eye(5)[orders]).round())


def test_hands_under_s5_times_s4(orbits):
    random = np.random.default_rng(0)
    suit, rank = random.integers(4, size=(400, 5)), random.integers(2, size=(400, 5))
    body = """domain cards = labels(5) domain suits = labels(4)
    symmetry permute(cards) symmetry permute(suits)
    input suit: category(suits) on cards input rank: category(2) on cards output y: scalar"""
    least = (
        min(
            tuple(sorted(zip(np.array(p)[s], r, strict=True)))
            for p in itertools.permutations(range(4))
        )
        for s, r in zip(suit, rank, strict=True)
    )
    assert orbits(body, suit=suit, rank=rank) == as_partition(least)


def test_matrices_under_s20(orbits):
    random = np.random.default_rng(0)
    regular = [nx.to_numpy_array(nx.random_regular_graph(3, 20, seed)) for seed in range(3)]
    x = [*regular, *random.normal(size=(3, 20, 20))]
    x += [each[np.ix_(p := random.permutation(20), p)] for each in x]
    body = "domain d = labels(20) symmetry permute(d) input x: scalar on d, d output y: scalar"
    assert orbits(body, x=np.array(x)) == [*range(6)] * 2


def test_signed_permutations(orbits):
    x = words(3, 3) - 1.0
    body = """domain d = labels(3) symmetry permute(d) symmetry negate(x, at=[0])
    input x: scalar on d output y: scalar"""
    assert orbits(body, x=x) == as_partition(np.abs(x).sum(1))


def test_graphs_are_joined_just_where_networkx_finds_an_isomorphism(orbits):
    random = np.random.default_rng(0)
    each = [nx.gnm_random_graph(6, 6, seed) for seed in range(60)]
    each += [nx.circulant_graph(11, [1, skip]) for skip in (2, 3, 4, 5)]  # alike to refinement
    each += [nx.cycle_graph(6), nx.disjoint_union(*[nx.cycle_graph(3)] * 2), nx.empty_graph(1)]
    each += [nx.relabel_nodes(g, dict(enumerate(random.permutation(len(g))))) for g in each]
    firsts = [next(i for i, h in enumerate(each) if nx.is_isomorphic(g, h)) for g in each]
    assert orbits(GRAPH, len(each), **graphs(each)) == firsts


def test_a_search_that_gives_up_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "BUDGETS", (2,))
    each = [nx.circulant_graph(11, [1, skip]) for skip in (2, 3)]
    assert find_orbits(dataset(tmp_path, GRAPH, y=np.zeros(2), **graphs(each))).undecided.any()


def test_sets_of_sets_keep_their_grouping(orbits):
    body = """domain bags = set() domain items = set(within=bags)
    input x: scalar on items output y: scalar"""
    x = np.array([1, 2, 3, 4, 4, 3, 1, 2, 1, 3, 2, 4.0])
    nesting = {"items_batch": np.arange(6).repeat(2), "bags_batch": np.arange(3).repeat(2)}
    assert orbits(body, 3, x=x, **nesting) == [0, 0, 2]


def clouds(each):
    owners = np.arange(len(each)).repeat([len(cloud) for cloud in each])
    return {"count": len(each), "r": np.concatenate(each), "atoms_batch": owners}


@pytest.mark.parametrize(
    ("lines", "copies"),
    [
        ("symmetry rotate(world) symmetry mirror(world)", [0, 0, 0, 0]),
        ("symmetry rotate(world)", [0, 0, 0, 3]),
        ("symmetry rotate(world, plane=[0, 1])", [0, 0, 2, 3]),
        ("", [0, 1, 2, 3]),
    ],
)
def test_clouds_under_continuous_groups(orbits, lines, copies):
    random = np.random.default_rng(0)
    turn = Rotation.random(random_state=1).as_matrix()
    matrices = [np.eye(3), np.diag([-1, -1, 1]), turn, -turn]
    each = [
        (random.permutation(cloud) @ matrix.T + random.normal(size=3)).round(6)
        for cloud in random.normal(size=(10, 7, 3))
        for matrix in matrices
    ]
    assert orbits(CLOUD + lines, **clouds(each)) == [4 * i + c for i in range(10) for c in copies]


def test_clouds_with_symmetries_of_their_own(orbits):
    random = np.random.default_rng(0)
    cube, line = words(2, 3) * 1.0, np.outer(np.arange(4), [1, 0, 0])
    ring = np.array([[np.cos(a), np.sin(a), 0] for a in np.arange(8) * np.pi / 4]) * 0.75**0.5
    each = [cube, ring, line, np.zeros((1, 3))]
    each += [Rotation.random(random_state=0).apply(random.permutation(c)) + 1 for c in each]
    assert orbits(CLOUD + "symmetry rotate(world)", **clouds(each)) == [0, 1, 2, 3] * 2


def test_massless_momenta_under_boosts(orbits):
    random = np.random.default_rng(0)
    p = random.normal(size=(8, 5, 3))
    p = np.concatenate([np.linalg.norm(p, axis=2, keepdims=True), p], 2)
    skew = random.normal(size=(4, 4)) / 2
    boost = expm(np.diag([1, -1, -1, -1]) @ (skew - skew.T))
    body = """domain atoms = set() domain s = space(1, 3) symmetry rotate(s) symmetry boost(s)
    input r: vector(s) on atoms locality all = everywhere(atoms) output y: scalar"""
    assert orbits(body, **clouds([*p, *p[:, ::-1] @ boost.T])) == [*range(8)] * 2


def test_tensors_under_rotations(orbits):
    t, turn = np.random.default_rng(0).normal(size=(6, 3, 3)), Rotation.random(random_state=0)
    body = "domain s = space(3) symmetry rotate(s) input t: tensor(s, 2) output y: scalar"
    both = np.concatenate([t, turn.as_matrix() @ t @ turn.as_matrix().T])
    assert orbits(body, t=both) == [*range(6)] * 2


def test_a_lattice_keeps_the_place_across_it(orbits):
    steps = np.random.default_rng(0).integers(-30, 30, size=(200, 2)) // [1, 20]
    body = """domain s = space(2) symmetry translate(s, by=[3, 0])
    input x: point(s) output y: scalar"""
    assert orbits(body, x=steps * 0.3) == as_partition((a % 10, b) for a, b in steps)


def test_an_open_grid_shifts_only_content_on_a_background(orbits):
    blob, images = np.random.default_rng(0).normal(size=(2, 3)), np.zeros((5, 10, 10))
    images[0, 1:3, 1:4] = images[1, 5:7, 3:6] = images[2, 2:4, 1:4] = blob
    images[3], images[4] = np.rot90(images[1]), np.roll(images[0], 8, 0)  # this wraps round
    body = """domain g = grid(10, 10) symmetry shift(g, by=2) symmetry rotate(g)
    input x: scalar on g locality w = window(g, 3) output y: scalar"""
    assert orbits(body, x=images) == [0, 0, 2, 0, 4]


def test_vectors_turn_with_a_torus(orbits):
    v = np.random.default_rng(0).normal(size=(2, 6, 6))
    turned = np.rot90(v, 1, (1, 2))
    fields = [v, np.roll(np.stack([-turned[1], turned[0]]), (2, 5), (1, 2)), turned]
    body = """domain g = grid(6, 6, wrap=true) symmetry shift(g) symmetry rotate(g)
    input v: vector(g) on g locality w = window(g, 3) output y: scalar"""
    assert orbits(body, v=np.array(fields)) == [0, 0, 2]
