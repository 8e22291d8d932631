"""The model is the one that was written: each operand counts, and each output can be learned."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import gdldsl
from tests.faults.support import gdlc, refusal, train

ATOMS = """model Atoms {
  domain atoms = set()
  domain bonds = edges(atoms)
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  input species: category(2) on atoms
  input positions: point(world) on atoms
  input speed: vector(world) on atoms
  input origin: point(world)
  input order: scalar on bonds
  output y: %s
}"""
# `@` stands before what is refused, and then follows a neighbour that reads it.
UNREAD = {
    "points of a block": (
        'scalar on atoms = external("zbl", species, @positions)',
        'scalar on atoms = external("zbl", species, local(within=radius(positions, 3), degree=0))',
    ),
    "points that another stage reads": (
        "scalar on atoms = local(local(within=radius(positions, 3)), @positions)",
        "scalar on atoms = local(species, positions, within=radius(positions, 3))",
    ),
    "the only point": (
        "scalar on atoms = local(species, @origin, within=along(bonds))",
        "scalar on atoms = local(species, origin, positions)",
    ),
    "points of no predicted point": (
        "vector(world) on atoms = local(speed, @positions)",
        "point(world) on atoms = local(speed, positions)",
    ),
    "edge fields of a block": (
        'scalar on atoms = external("block", species, @order)',
        'scalar on bonds = external("block", order)',
    ),
    "edge fields beside a spectrum": (
        "scalar on atoms = local(species, @order, within=spectrum(bonds))",
        "scalar on atoms = local(species, order, within=spectrum(bonds, weights=order))",
    ),
    "a part that pooling drops": (
        "scalar = pool(local(species, @order), over=atoms)",
        "scalar = local(pool(local(species, order), over=[atoms, bonds]))",
    ),
    "a part that a sum drops": (
        "scalar on atoms = local(local(species, @order, width=4) + local(speed, width=4))",
        "scalar on atoms = local(species, order, within=along(bonds)) + local(speed)",
    ),
    "a set beside its sum": (
        "scalar = local(pool(speed, over=atoms), @species)",
        "scalar on atoms = local(pool(speed, over=atoms), species)",
    ),
    "no linear map": (
        "scalar on atoms = linear(species, @speed)",
        "scalar on atoms = local(species, speed)",
    ),
    "no readout": ("scalar on atoms = local(species) + @speed", "vector(world) on atoms = speed"),
    "a locality after pooling": (
        "scalar = local(pool(species, over=atoms), within=@along(bonds))",
        "scalar = local(pool(local(species, within=along(bonds)), over=atoms))",
    ),
}


@pytest.mark.filterwarnings("ignore:.*warning.W00")
@pytest.mark.parametrize("case", UNREAD)
def test_an_operand_that_cannot_reach_the_result_is_refused_where_it_stands(case):
    marked, neighbour = (ATOMS % output for output in UNREAD[case])
    text = refusal(gdldsl.compile, marked.replace("@", ""), check=False)
    column = marked.splitlines()[11].index("@") + 1
    assert text.startswith(f"<spec>:12:{column}: error[E205]") and "help:" in text
    assert "class Atoms" in gdldsl.compile(neighbour, check=False)


def test_a_field_that_is_too_many_layers_away_is_refused():
    spec = """model Far {
      const depth = 1
      domain a = set()  domain b = set()  domain c = set()
      domain near = edges(a, b)  domain far = edges(b, c)
      input x: scalar on c
      output y: scalar on a = local(x, within=along(near, far), depth=depth)
    }"""
    assert "enough `depth`" in refusal(gdldsl.compile, spec, check=False)
    assert "class Far" in gdldsl.compile(spec, {"depth": 2}, check=False)


@pytest.fixture
def random():
    return np.random.default_rng(0)


# Each swap of two labels negates `y`, so it is zero where two of them have one value.
ODD = """model Odd {
  domain l = labels(7)
  symmetry cycle(l, [0, 1]) %s
  symmetry shift(l)
  input x: scalar on l
  output y: scalar = local(pool(local(x, within=everywhere(l), depth=3, width=120), over=l))
}"""


def test_an_output_that_is_zero_but_for_rounding_is_not_trained(random):
    np.savez("data.npz", x=random.normal(size=(20, 6))[:, [0, *range(6)]], y=random.normal(size=20))
    text = refusal(train, ODD % "& negate(y)", "data.npz")
    assert "`y` is the same for all training samples" in text
    assert not Path("run/weights.safetensors").exists()
    assert train(ODD % "", "data.npz", "even").metrics["test"]


def test_forces_are_refused_without_neighbours_and_not_for_cancelling(random, capsys):
    spec = """model Rings {
      const cutoff = 3
      domain atoms = set()  domain plane = space(2)
      symmetry translate(plane)  symmetry rotate(plane)
      input positions: point(plane) on atoms
      input cell: vector(plane)[2]
      locality near = radius(positions, cutoff, cell=cell)
      output energy: scalar = pool(local(within=near, depth=1, width=4), over=atoms)
      output forces: vector(plane) on atoms = -gradient(energy, positions)
    }"""
    sides = np.linspace(2, 2.8, 12)  # of square lattices, with a second atom at the centre
    np.savez(
        "data.npz",
        positions=(sides[:, None, None] * [[0, 0], [0.5, 0.5]]).reshape(24, 2),
        atoms_batch=np.arange(24) // 2,
        cell=sides[:, None, None] * np.eye(2),
        energy=(sides - 2.3) ** 2,
        forces=1e-5 * random.normal(size=(24, 2)),
    )
    assert "finds no neighbours" in refusal(train, spec, "data.npz", settings={"cutoff": 0.3})
    assert train(spec, "data.npz", "crystals").metrics["test"]
    assert "`forces` is the same for all" in capsys.readouterr().err


def skip_links(random, skip, nodes=11):
    ends = torch.arange(nodes)
    edges = torch.cat([torch.stack([ends, (ends + step) % nodes]) for step in (1, skip)], 1)
    return torch.from_numpy(random.permutation(nodes))[torch.cat([edges, edges.flip(0)], 1)]


@pytest.mark.parametrize("order", [1, 2])
def test_graphs_that_messages_cannot_tell_apart_still_train(order, random, capsys):
    spec = f"""model Regular {{
      domain nodes = set()  domain links = edges(nodes)
      stage h = local(within=along(links), order={order}, width=8)
      output y: category(2) = local(pool(h, over=nodes), width=8)
    }}"""
    graphs = [
        {"links": skip_links(random, 2 + i % 2), "num_nodes": 11, "y": i % 2} for i in range(20)
    ]
    assert "accuracy" in train(spec, graphs).metrics["test"]["y"]
    assert ("is the same for all training samples" in capsys.readouterr().err) == (order == 1)


def test_a_block_that_starts_at_zero_is_not_taken_for_a_constant(random):
    spec = """model Head { input x: scalar[2]  output y: scalar = external("head", x) }"""
    head, x = torch.nn.Linear(2, 1, bias=False), random.normal(size=(20, 2))
    torch.nn.init.zeros_(head.weight)
    np.savez("data.npz", x=x, y=x.sum(1))
    model = train(spec, "data.npz", blocks={"head": head}, epochs=3).model
    assert model(torch.tensor([[1.0, 1.0]])) > model(torch.tensor([[-1.0, -1.0]]))


def test_an_input_that_few_rows_have_is_found(random):
    spec = """model Rare {
      domain l = labels(3)  symmetry permute(l)
      input x: scalar on l
      output y: scalar = pool(local(x, width=4), over=l)
    }"""
    x = np.eye(3)[np.arange(60) % 3]  # turns of one sample, and others only at the end
    x[50:] = random.normal(size=(10, 3))
    np.savez(
        "data.npz",
        x=x,
        y=x.sum(1),
        train_mask=np.arange(60) % 5 > 1,
        test_mask=np.arange(60) % 5 == 0,
    )
    assert train(spec, "data.npz").metrics["test"]


MOVES = """model Moves {
  domain places = labels(3)
  input height: scalar on places
  input legal: scalar on places
  output move: category(places, mask=legal) = local(height, width=4)
}"""


def games(random, name, final_move):
    """Only one move is ever legal, and in every fourth position none."""
    moves, is_over = random.integers(3, size=24), np.arange(24) % 4 == 3
    legal, moves = np.eye(3)[moves] * ~is_over[:, None], np.where(is_over, final_move, moves)
    np.savez(name, height=random.normal(size=(24, 3)), legal=legal, move=moves)
    return name


def test_a_mask_of_zeros_gives_no_class(random):
    run = train(MOVES, games(random, "data.npz", -1))
    assert run.metrics["test"]["move"]["accuracy"] == 1
    is_over = torch.arange(24) % 4 == 3
    assert torch.equal(run.predict("data.npz")["move"].isnan().all(1), is_over)
    assert gdlc("gdlc predict run --data data.npz -o p.npz")[0] == 0
    assert np.array_equal(np.load("p.npz")["move"], np.load("data.npz")["move"])
    assert gdlc("gdlc predict run --data data.npz -o p.csv")[0] == 0
    rows = Path("p.csv").read_text().splitlines()[1:]
    assert [not re.search(r"\d", row) for row in rows] == is_over.tolist()


@pytest.mark.parametrize("role", ["valid", "test"])
def test_a_held_out_target_under_a_mask_of_zeros_is_no_hit(role, random):
    text = refusal(
        train, MOVES, games(random, "data.npz", -1), **{role: games(random, "held.npz", 0)}
    )
    assert "held.npz" in text and "row 3" in text and "its mask rules out" in text
