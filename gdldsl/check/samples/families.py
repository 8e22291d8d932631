"""Fresh random elements of the continuous families: a large one and a small one of each.

A generic element of a connected group shows a fault in any direction, so two are enough.
"""

import itertools
import math
from collections.abc import Iterable

import torch
from torch import Tensor

from gdldsl.blueprint import moves
from gdldsl.blueprint.domains import Space
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Move
from gdldsl.check.samples import geometry
from gdldsl.check.samples.actions import Motion

SIZES = ((0.5, 1.0), (0.01, 0.1))  # of the large and the small element, as parts of the greatest
MOST_STRETCH = 3.0  # invariants cancel terms of its square, and so lose one digit
FARTHEST = 6.0  # of a translation, in the spread of the points


def is_family(blueprint: Blueprint, move: Move) -> bool:
    if isinstance(move, moves.Translate):
        return move.by is None
    return moves.is_continuous(move, blueprint.domains)


def is_geometric(blueprint: Blueprint) -> bool:
    """Whether the model has a continuous symmetry, or searches for neighbours."""
    return any(is_family(blueprint, m) for m in blueprint.moves) or bool(blueprint.searches)


def elements(blueprint: Blueprint, move: Move) -> list[Motion]:
    assert isinstance(move, moves.Translate | moves.Rotate | moves.Boost | moves.Flow)
    space = blueprint.domains[move.domain]
    assert isinstance(space, Space)
    if isinstance(move, moves.Translate):
        reach = FARTHEST * geometry.spread_in(blueprint, move.domain)
        offsets = (reach * _signed(size) * _direction(space.dimensions) for size in SIZES)
        return [Motion(move.domain, offset=offset) for offset in offsets]
    if isinstance(move, moves.Rotate):
        matrices = [_turn(space, move, size) for size in SIZES]
    elif isinstance(move, moves.Boost):
        matrices = [_boost(space, math.log(MOST_STRETCH) * _signed(size)) for size in SIZES]
    else:
        generator = torch.tensor(move.rows, dtype=torch.float64)
        matrices = [_exp(_longest_time(generator) * _signed(size) * generator) for size in SIZES]
    return [Motion(move.domain, matrix=matrix, stretch=_stretch(matrix)) for matrix in matrices]


def rotation(dimensions: int, plane: tuple[int, int], angle: float) -> Tensor:
    """Takes `e_i` to `cos(angle) e_i + sin(angle) e_j`."""
    matrix, (i, j) = torch.eye(dimensions, dtype=torch.float64), plane
    matrix[i, i] = matrix[j, j] = math.cos(angle)
    matrix[j, i], matrix[i, j] = math.sin(angle), -math.sin(angle)
    return matrix


def _signed(size: tuple[float, float]) -> float:
    return float(torch.empty(()).uniform_(*size)) * (1 if torch.rand(()) < 0.5 else -1)


def _direction(dimensions: int) -> Tensor:
    return torch.nn.functional.normalize(torch.randn(dimensions, dtype=torch.float64), dim=0)


def _turn(space: Space, move: moves.Rotate, size: tuple[float, float]) -> Tensor:
    """By its own angle in each plane, in a random order."""
    n, signs = space.dimensions, space.signs
    pairs: Iterable[tuple[int, int]] = itertools.combinations(range(n), 2)
    planes = [move.plane] if move.plane else [(i, j) for i, j in pairs if signs[i] == signs[j]]
    matrix = torch.eye(n, dtype=torch.float64)
    for index in torch.randperm(len(planes)).tolist():
        # Short of a half turn, which commutes with more than a generic one does.
        matrix = rotation(n, planes[index], 0.95 * math.pi * _signed(size)) @ matrix
    return matrix


def _boost(space: Space, rapidity: float) -> Tensor:
    """Mixes a random direction among the plus axes with one among the minus axes."""
    pad = torch.nn.functional.pad
    time = pad(_direction(space.plus), (0, space.minus))
    along = pad(_direction(space.minus), (space.plus, 0))
    return (
        torch.eye(space.dimensions, dtype=torch.float64)
        + (math.cosh(rapidity) - 1) * (time.outer(time) + along.outer(along))
        + math.sinh(rapidity) * (time.outer(along) + along.outer(time))
    )


def _longest_time(generator: Tensor) -> float:
    """Nearly half a turn of the flow's slowest rotation, or as long as it stretches little."""
    norm = float(torch.linalg.matrix_norm(generator, 2)) or 1.0
    rates = torch.linalg.eigvals(generator).imag.abs().tolist()
    longest = 0.95 * math.pi / min((rate for rate in rates if rate > norm / 100), default=norm)
    # From below, since an oblique rotation stretches most before it comes round again.
    time = 0.5 / norm
    while time < longest and _stretch(_exp(1.2 * time * generator)) <= MOST_STRETCH:
        time *= 1.2
    return min(time, longest)


def _exp(generator: Tensor) -> Tensor:
    """Taylor's series of a small part, squared up. `torch.matrix_exp` errs by up to 2e-10."""
    squarings = max(math.frexp(float(generator.norm()))[1], 0)
    term = matrix = torch.eye(len(generator), dtype=torch.float64)
    for power in range(1, 20):
        term = term @ generator / (power * 2**squarings)
        matrix = matrix + term
    return matrix.matrix_power(2**squarings)


def _stretch(matrix: Tensor) -> float:
    values = torch.linalg.svdvals(matrix)
    return float(max(values[0], 1 / values[-1]))
