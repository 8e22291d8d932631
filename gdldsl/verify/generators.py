"""The group elements to test with, read off the declared moves."""

import itertools
import json
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gdldsl.blueprint import moves
from gdldsl.blueprint.domains import Grid, Labels, Space
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Move, Negate
from gdldsl.diagnostics import Code, Span, error
from gdldsl.verify.actions import Action, Motion, Rows, Step
from gdldsl.verify.batches import Batch

PRODUCT = "products of the moves"


def generators(batch: Batch) -> list[Action]:
    """A shuffle of each set and edge list, and elements that generate each `symmetry` line."""
    blueprint = batch.blueprint
    actions = [Action(f"permute({name})", (_shuffle(batch, name),)) for name in blueprint.sets]
    actions += [Action(f"order of {name}", (_shuffle(batch, name),)) for name in blueprint.edges]
    for symmetry in blueprint.symmetries:
        name = " & ".join(map(_spelling, symmetry.moves))
        signs = [move for move in symmetry.moves if isinstance(move, Negate)]
        families = [_motions(blueprint, m) for m in symmetry.moves if not isinstance(m, Negate)]
        if signs or any(families):
            choices = itertools.product(*filter(None, families))
            actions += [Action(name, (*signs, *motions)) for motions in choices]
    return actions


def random_product(actions: Sequence[Action]) -> Action:
    """Every one of `actions` and a few of them again, in a random order."""
    count = len(actions)
    word = torch.cat([torch.arange(count), torch.randint(count, (int(torch.randint(2, 8, ())),))])
    chosen = word[torch.randperm(len(word))].tolist()
    steps: list[Step] = [step for index in chosen for step in actions[index].steps]
    return Action(PRODUCT, tuple(steps))


def _shuffle(batch: Batch, rows: str) -> Rows:
    """A random order within each sample."""
    order = torch.randperm(batch.count(rows))
    return Rows({rows: order[batch.sample_of(rows)[order].argsort(stable=True)]})


def _spelling(move: Move) -> str:
    """The move as a spec writes it."""
    arguments: list[str] = []
    for key, value in move.model_dump(exclude={"call"}, exclude_defaults=True).items():
        if key in ("domain", "fields"):
            arguments += [value] if key == "domain" else value
        elif key in ("cycles", "rows"):
            arguments += map(_literal, value if key == "cycles" else [value])
        else:
            arguments.append(f"{key}={_literal(value)}")
    return f"{move.call}({', '.join(arguments)})"


def _literal(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 40 else "[...]"


def _motions(blueprint: Blueprint, move: Move) -> list[Motion]:
    """Generators of a move's family; none for a set, which is shuffled whether declared or not."""
    assert not isinstance(move, Negate)
    domain = blueprint.domains[move.domain]
    if isinstance(domain, Labels):
        return [Motion(move.domain, source) for source in _on_labels(domain, move)]
    if isinstance(domain, Grid):
        if isinstance(move, moves.Shift) and not domain.wrap:
            message = f"the check of `shift` needs `{move.domain}` to have `wrap=true`"
            raise error(Code.NOT_SUPPORTED, message, Span(blueprint.name))
        return [Motion(move.domain, c.flatten(), matrix) for c, matrix in _on_grid(domain, move)]
    if isinstance(move, moves.Translate):
        by = move.by or torch.randn(blueprint.lookup.dimensions(move.domain)).tolist()
        return [Motion(move.domain, offset=torch.tensor(by, dtype=torch.float64))]
    if isinstance(domain, Space):
        return [Motion(move.domain, matrix=matrix) for matrix in _on_space(domain, move)]
    return []


def _on_labels(domain: Labels, move: Move) -> list[Tensor]:
    identity = torch.arange(domain.size)
    if isinstance(move, moves.Shift):
        return [identity.roll(move.by)]
    if isinstance(move, moves.Cycle):
        position = {label: index for index, label in enumerate(domain.labels)}
        source = identity.clone()
        for cycle in move.cycles:
            visited = torch.tensor([position[label] for label in cycle], dtype=torch.int64)
            source[visited] = source[visited.roll(1)]
        return [source]
    # One swap and one full cycle generate every permutation.
    swap = torch.cat([identity[:2].flip(0), identity[2:]])
    return [swap, identity.roll(1)] if domain.size > 2 else [swap]


def _on_grid(domain: Grid, move: Move) -> list[tuple[Tensor, Tensor | None]]:
    """For each generator, the moved array of cell numbers and the matrix on vectors."""
    cells, n = torch.arange(domain.size).reshape(domain.shape), domain.dimensions
    if isinstance(move, moves.Shift):
        return [(cells.roll(move.by, axis), None) for axis in range(n)]
    if isinstance(move, moves.Mirror):
        return [(cells.flip(move.axis), _reflection(n, move.axis))]
    if isinstance(move, moves.Transpose):
        return [(cells.mT, torch.eye(n, dtype=torch.float64)[[*range(n - 2), n - 1, n - 2]])]
    assert isinstance(move, moves.Rotate)
    return [(cells.rot90(1, p), _rotation(n, p, math.pi / 2).round()) for p in _planes(n, move)]


def _on_space(domain: Space, move: Move) -> list[Tensor]:
    n = domain.dimensions
    if isinstance(move, moves.Mirror):
        return [_reflection(n, move.axis)]
    if isinstance(move, moves.Matrix):
        return [torch.tensor(move.rows, dtype=torch.float64)]
    assert isinstance(move, moves.Rotate)
    angle = math.tau / move.order if move.order else math.tau * float(torch.rand(()))
    return [_rotation(n, plane, angle) for plane in _planes(n, move)]


def _planes(dimensions: int, move: moves.Rotate) -> list[tuple[int, int]]:
    """Turns in the planes of neighbouring axes generate all rotations."""
    if move.plane or move.order:
        return [move.plane or (0, 1)]
    return list(itertools.pairwise(range(dimensions)))


def _rotation(dimensions: int, plane: tuple[int, int], angle: float) -> Tensor:
    """Takes `e_i` to `cos(angle) e_i + sin(angle) e_j`."""
    matrix, (i, j) = torch.eye(dimensions, dtype=torch.float64), plane
    matrix[i, i] = matrix[j, j] = math.cos(angle)
    matrix[j, i], matrix[i, j] = math.sin(angle), -math.sin(angle)
    return matrix


def _reflection(dimensions: int, axis: int) -> Tensor:
    matrix = torch.eye(dimensions, dtype=torch.float64)
    matrix[axis, axis] = -1
    return matrix
