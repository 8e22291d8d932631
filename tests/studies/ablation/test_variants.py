"""The twin lacks the symmetry, and moved data and averaging give it back."""

from collections import Counter

import networkx as nx
import numpy as np
import pytest
import torch

from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import compile_text
from gdldsl.diagnostics import GdlError, Span
from gdldsl.studies.ablation.moves import Moves
from gdldsl.studies.ablation.splitting import shuffled, split_for_bound, subset
from gdldsl.studies.ablation.twin import twin_of
from gdldsl.studies.ablation.variants import Averaged, MovedFeed
from gdldsl.training.feed import Feed
from tests.check.orbits.support import dataset, final_boards, find_orbits, graphs
from tests.support import spec

CPU = torch.device("cpu")
BOARD = """domain b = grid(3, 3) symmetry rotate(b) symmetry mirror(b) locality w = everywhere(b)
input x: category(3) on b output y: category(b, extra=["pass"]) = local(x, within=w, width=8)"""
CLOUD = """domain a = set() domain s = space(3) symmetry rotate(s) symmetry translate(s)
input x: point(s) on a output y: vector(s) on a = local(within=radius(x, 3.0), width=4, depth=1)"""
RANDOM = np.random.default_rng(0)
CASES = {
    "board": (BOARD, {"x": RANDOM.integers(3, size=(16, 3, 3)), "y": np.arange(16) % 11 - 1}),
    "torus": (
        """domain g = grid(4, 4, wrap=true) symmetry shift(g) symmetry rotate(g)
        input x: scalar on g output y: vector(g) on g = local(x, within=window(g, 3), width=8)""",
        {"x": RANDOM.normal(size=(16, 4, 4)), "y": np.ones((16, 2, 4, 4))},
    ),
    "any size": (
        """domain g = grid(dims=2) symmetry rotate(g)
        input x: scalar on g output y: scalar on g = local(x, within=window(g, 3), width=8)""",
        {"x": np.random.default_rng(1).normal(size=(16, 4, 4)), "y": np.ones((16, 4, 4))},
    ),
    "signs": (
        """domain d = labels(6) symmetry shift(d) symmetry negate(x, y, at=[0])
        input x: scalar on d output y: scalar on d = linear(x)""",
        {"x": RANDOM.normal(size=(16, 6)), "y": np.ones((16, 6))},
    ),
    "even": (
        """domain d = labels(5) symmetry shift(d) symmetry cycle(d, [0, 1, 2])
        input x: scalar on d output y: scalar on d = linear(x, within=everywhere(d))""",
        {"x": RANDOM.normal(size=(16, 5)), "y": np.ones((16, 5))},
    ),
    "lattice": (
        """domain s = space(2) symmetry translate(s, by=[1, 0]) symmetry rotate(s, order=4)
        input x: point(s) output y: point(s) = local(x, width=8)""",
        {"x": 3 * RANDOM.normal(size=(16, 2)), "y": np.ones((16, 2))},
    ),
    "cloud": (
        CLOUD,
        {"x": RANDOM.normal(size=(64, 3)), "y": np.ones((64, 3)), "a_batch": np.arange(64) // 4},
    ),
    "graph": (
        """domain nodes = set() domain links = edges(nodes)
        output y: scalar on nodes = local(within=along(links), width=8)""",
        {"y": np.ones(80), **graphs([nx.gnm_random_graph(5, 5, seed) for seed in range(16)])},
    ),
}


def prepared(folder, case):
    body, arrays = CASES[case]
    compiled, data = compile_text(spec(body)), dataset(folder, body, **arrays)
    twin = twin_of(compiled, (), [data], Span("spec"))
    torch.manual_seed(0)
    return compiled.model_class()().eval(), twin, data, Moves(data, twin.places)


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_the_model_is_its_own_average_and_the_twin_is_not(tmp_path, case):
    model, twin, data, moves = prepared(tmp_path, case)
    everything = np.arange(16)
    batch = Feed(data, CPU).batch(everything)
    averaged = Averaged(model, Moves(data, {}), 6, seed=0).eval()
    assert torch.allclose(batch.results(averaged)["y"], batch.results(model)["y"], atol=1e-4)
    batch, free = Feed(twin.data(data), CPU).batch(everything), twin.build().eval()
    for weight in free.parameters():
        weight.normal_(std=0.3)
    averaged = Averaged(free, moves, 6, seed=0).eval()
    assert not torch.allclose(batch.results(averaged)["y"], batch.results(free)["y"], atol=1e-2)


@torch.no_grad()
def test_the_average_over_a_small_group_is_exact(tmp_path):
    _, twin, data, moves = prepared(tmp_path, "board")
    averaged, x = Averaged(twin.build(), moves, 16, seed=0), torch.tensor(data.arrays["x"]).long()
    y, turned = averaged(x=x), averaged(x=x.rot90(1, (1, 2)))
    cells = y[:, :9].unflatten(1, (3, 3)).rot90(1, (1, 2)).flatten(1)
    assert torch.allclose(turned, torch.cat([cells, y[:, 9:]], 1), atol=1e-5)


def test_moved_targets_stay_on_their_cells_and_missing_ones_missing(tmp_path):
    _, _, data, moves = prepared(tmp_path, "board")
    source = subset(data, np.arange(16))
    before, after = (
        f.batch(np.arange(16)) for f in (Feed(source, CPU), MovedFeed(source, CPU, moves, 0))
    )

    def marks(batch):
        boards, cells = batch.arguments["x"].flatten(1).tolist(), batch.targets["y"].tolist()
        return [b[c] if 0 <= c < 9 else -c - 9 for b, c in zip(boards, cells, strict=True)]

    assert marks(before) == marks(after) and (before.targets["y"] != after.targets["y"]).any()


def test_draws_are_uniform(tmp_path):
    random = np.random.default_rng(0)
    _, _, data, moves = prepared(tmp_path, "even")
    field, x = data.blueprint.inputs[0], torch.arange(5)[None]
    counts = Counter(
        tuple(moves.on_field(moves.draw(random), field, x)[0].tolist()) for _ in range(1200)
    )
    assert len(counts) == 60 and max(counts.values()) < 40
    _, _, data, moves = prepared(tmp_path, "cloud")
    field, axes = data.blueprint.outputs[0], torch.eye(3)
    turns = torch.stack([moves.on_field(moves.draw(random), field, axes) for _ in range(600)])
    assert turns.mean(0).abs().max() < 0.1 and (turns.square().mean(0) - 1 / 3).abs().max() < 0.05


def test_a_spec_without_symmetry_has_no_twin():
    with pytest.raises(GdlError, match="no symmetry to take away"):
        twin_of(compile_text(spec("input x: scalar output y: scalar")), (), [], Span("spec"))


def test_no_board_has_an_image_in_another_role(tmp_path):
    boards, won = final_boards()
    data, random = (
        dataset(tmp_path, BOARD, x=boards, y=won),
        np.random.default_rng(0),
    )
    orbit_of = find_orbits(data).orbit_of
    split = shuffled(split_data(data)[0][0], True, random)
    seen, unseen = split_for_bound(split.train, orbit_of, random)

    def least(board):
        return min(np.rot90(each, k).tobytes() for each in (board, board.T) for k in range(4))

    roles = [{least(boards[i]) for i in role} for role in (seen, unseen, split.valid, split.test)]
    assert sum(map(len, roles)) == len(set.union(*roles)) == 138 and len(roles[1]) == len(unseen)
    assert 180 < len(split.test) < 205
