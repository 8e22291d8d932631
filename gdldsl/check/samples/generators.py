"""The group elements to test with, read off the declared moves."""

import itertools
import json
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gdldsl.blueprint import moves
from gdldsl.blueprint.domains import Grid, Labels, Space
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Approx, Move, Negate, Symmetry, rotated_sphere, unwrapped
from gdldsl.check.samples import families, periodic, reach
from gdldsl.check.samples.actions import Action, CellMotion, Motion, Reversal, Rows, Step
from gdldsl.check.samples.batches import Batch

PRODUCT = "products of the moves"
PRODUCT_STRETCH = 5.0  # boosts and flows add up, and rounding grows with the square of this


def generators(batch: Batch) -> list[Action]:
    """A shuffle of each set and edge list, and elements that generate each `symmetry` line.

    Shifts along an open axis hold only on a canvas, and are left to `open_shifts`.
    """
    blueprint = batch.blueprint
    actions = [Action(f"permute({name})", (_shuffle(batch, name),)) for name in blueprint.sets]
    actions += [Action(f"order of {name}", (_shuffle(batch, name),)) for name in blueprint.edges]
    for name, edges in blueprint.edges.items():
        if edges.undirected and any(output.site.rows == name for output in blueprint.outputs):
            actions.append(Action(f"reversal of {name}", (Reversal(name),)))
    for line in blueprint.symmetries:
        actions += (each for each in _titled_actions(blueprint, line) if not each.slides(blueprint))
    return actions + [Action(step.name, (step,)) for step in periodic.redescriptions(blueprint)]


def open_shifts(blueprint: Blueprint) -> list[list[Action]]:
    """Of each line that has any, the generators that shift a grid along an open axis."""
    shifting = (line for line in blueprint.symmetries if _has_shift(line))
    lines = (_titled_actions(blueprint, line) for line in shifting)
    return [own for actions in lines if (own := [a for a in actions if a.slides(blueprint)])]


def random_product(actions: Sequence[Action], once: Sequence[Action] = ()) -> Action:
    """Every one of `actions`, a few of them again, and those of `once`, in a random order.

    Boosts and flows are left out once they would stretch too much, and a cell's basis changes once.
    """
    word = [*actions, *once]
    actions = [a for a in actions if not any(isinstance(s, periodic.OtherBasis) for s in a.steps)]
    if actions:
        again = torch.randint(len(actions), (int(torch.randint(2, 8, ())),))
        word += [actions[index] for index in again.tolist()]
    product = Action(PRODUCT, ())
    for index in torch.randperm(len(word)).tolist():
        if product.stretch * word[index].stretch <= PRODUCT_STRETCH:
            product = Action(PRODUCT, product.steps + word[index].steps)
    return product


def whole_product(batch: Batch) -> list[Action]:
    """One action that has each generator once; none if there is no generator."""
    return [random_product([], actions)] if (actions := generators(batch)) else []


def two_products(actions: Sequence[Action]) -> list[Action]:
    """Each of `actions` is in one, and those of one line are apart.

    A single product can hide a fault: that of a swap and a full cycle leaves one label in place.
    """
    halves = (half for half in (actions[::2], actions[1::2]) if half)
    return [half[0] if len(half) == 1 else random_product([], half) for half in halves]


def generators_and_product(batch: Batch) -> list[Action]:
    return [*actions, random_product(actions)] if (actions := generators(batch)) else []


def line_name(line: Symmetry) -> str:
    """With long lists left out."""
    return " & ".join(_spelling(move, _short_literal) for move in line.moves)


def line_text(line: Symmetry) -> str:
    """In full, as a spec can have it."""
    return " & ".join(_spelling(move, _literal) for move in line.moves)


def line_actions(blueprint: Blueprint, line: Symmetry, power: int = 1) -> list[Action]:
    """A power of each generator. A turn that takes no cells to cells acts on values alone."""
    signs = [move for move in line.moves if isinstance(move, Negate)]
    plain = (move for move in line.moves if not isinstance(move, Negate | Approx))
    choices = [family for move in plain if (family := _motions(blueprint, move))]
    approximate = [
        _approximate_steps(blueprint, m, power) for m in line.moves if isinstance(m, Approx)
    ]
    words = (
        (*(*signs, *motions) * power, *itertools.chain(*steps))
        for motions in itertools.product(*choices)
        for steps in itertools.product(*approximate)
    )
    return [Action(line_name(line), word) for word in words if word]


def exact_actions(blueprint: Blueprint, line: Symmetry) -> list[Action]:
    """Generators of the line's exact part. A continuous family gives random elements."""
    return line_actions(blueprint, line, exact_power(blueprint, line))


def exact_power(blueprint: Blueprint, line: Symmetry) -> int:
    """The least power of a line that is whole quarter turns, and shifts by whole blocks."""
    powers = []
    for move in (approx.move for approx in line.moves if isinstance(approx, Approx)):
        if isinstance(move, moves.Shift):
            axes = move.axes(blueprint.lookup.dimensions(move.domain))
            block = reach.coarsening(blueprint, move.domain, axes)
            powers.append(math.lcm(block, move.by) // move.by)
        elif isinstance(move, moves.Rotate) and move.order:  # a sphere's has none
            powers.append(math.lcm(move.order, 4) // 4)
    return math.lcm(*powers)


def exact_part(blueprint: Blueprint, line: Symmetry) -> str | None:
    """The exact subgroup of a line with `approx`, in words; None if it is the identity."""
    power = exact_power(blueprint, line)
    if len(line.moves) > 1:
        return f"its power {power}"
    (approx,) = line.moves
    assert isinstance(approx, Approx)
    if rotated_sphere(approx):
        return "turns that keep or swap the poles"
    if isinstance(approx.move, moves.Shift):
        return f"shifts by {power * approx.move.by}"
    assert isinstance(approx.move, moves.Rotate) and approx.move.order
    return {1: "quarter turns", 2: "half turns"}.get(4 * power // approx.move.order)


def _titled_actions(blueprint: Blueprint, line: Symmetry) -> list[Action]:
    actions = exact_actions(blueprint, line)
    if not any(isinstance(move, Approx) for move in line.moves):
        return actions
    name = f"{exact_part(blueprint, line)}, the exact part of {line_name(line)}"
    return [Action(name, action.steps) for action in actions]


def _has_shift(line: Symmetry) -> bool:
    return any(isinstance(unwrapped(move), moves.Shift) for move in line.moves)


def _approximate_steps(blueprint: Blueprint, approx: Approx, power: int) -> list[list[Step]]:
    move = approx.move
    if isinstance(move, moves.Shift):
        longer = move.model_copy(update={"by": move.by * power})
        return [[step] for step in _motions(blueprint, longer)]
    if name := rotated_sphere(approx):  # its turns about the axis have a line of their own
        return [[CellMotion(name, (0, 1), flips=(0, 1))]]
    assert isinstance(move, moves.Rotate) and move.order
    quarters, rest = divmod(4 * power, move.order)
    if rest:
        matrix = families.rotation(2, (0, 1), math.tau * power / move.order)
        return [[Motion(move.domain, matrix=matrix)]]
    return [_motions(blueprint, moves.Rotate(domain=move.domain)) * (quarters % 4)]


def _shuffle(batch: Batch, rows: str) -> Rows:
    """A random order within each sample."""
    order = torch.randperm(batch.count(rows))
    return Rows({rows: order[batch.sample_of(rows)[order].argsort(stable=True)]})


def _spelling(move: Move, literal: Callable[[object], str]) -> str:
    """The move as a spec writes it."""
    if isinstance(move, Approx):
        return f"approx({_spelling(move.move, literal)})"
    arguments: list[str] = []
    for key, value in move.model_dump(exclude={"call"}, exclude_defaults=True).items():
        if key in ("domain", "fields"):
            arguments += [value] if key == "domain" else value
        elif key in ("cycles", "rows"):
            arguments += map(literal, value if key == "cycles" else [value])
        else:
            arguments.append(f"{key}={literal(value)}")
    return f"{move.call}({', '.join(arguments)})"


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _short_literal(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 40 else "[...]"


def _motions(blueprint: Blueprint, move: Move) -> list[Step]:
    """Generators of a move's family; none for a set, which is shuffled whether declared or not."""
    assert not isinstance(move, Negate)
    domain = blueprint.domains[move.domain]
    if isinstance(domain, Labels):
        return [Motion(move.domain, source) for source in _on_labels(domain, move)]
    if isinstance(domain, Grid):
        return [*_on_grid(move.domain, domain.dimensions, move)]
    if families.is_family(blueprint, move):
        return [*families.elements(blueprint, move)]
    if isinstance(move, moves.Translate):
        return [Motion(move.domain, offset=torch.tensor(move.by, dtype=torch.float64))]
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


def _on_grid(name: str, n: int, move: Move) -> list[CellMotion]:
    same = tuple(range(n))

    def swapped(i: int, j: int) -> tuple[int, ...]:
        return tuple({i: j, j: i}.get(axis, axis) for axis in same)

    if isinstance(move, moves.Shift):
        axes = same if move.axis is None else (move.axis % n,)
        return [CellMotion(name, same, by=tuple(move.by * (a == b) for a in same)) for b in axes]
    if isinstance(move, moves.Mirror):
        return [CellMotion(name, same, (move.axis % n,))]
    if isinstance(move, moves.Transpose):
        return [CellMotion(name, swapped(n - 2, n - 1))]
    assert isinstance(move, moves.Rotate)
    return [CellMotion(name, swapped(i % n, j % n), (i % n,)) for i, j in _planes(n, move)]


def _on_space(domain: Space, move: Move) -> list[Tensor]:
    n = domain.dimensions
    if isinstance(move, moves.Mirror):
        return [_reflection(n, move.axis)]
    if isinstance(move, moves.Matrix):
        return [torch.tensor(move.rows, dtype=torch.float64)]
    assert isinstance(move, moves.Rotate) and move.order
    return [families.rotation(n, plane, math.tau / move.order) for plane in _planes(n, move)]


def _planes(dimensions: int, move: moves.Rotate) -> list[tuple[int, int]]:
    """Turns in the planes of neighbouring axes generate all rotations."""
    if move.plane or move.order:
        return [move.plane or (0, 1)]
    return list(itertools.pairwise(range(dimensions)))


def _reflection(dimensions: int, axis: int) -> Tensor:
    matrix = torch.eye(dimensions, dtype=torch.float64)
    matrix[axis, axis] = -1
    return matrix
