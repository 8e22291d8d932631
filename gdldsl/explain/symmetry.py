"""The factors of a model's group, and the means by which the model respects each."""

from collections.abc import Iterator
from dataclasses import dataclass

from gdldsl.algebra import permutations
from gdldsl.algebra.grids import ConvolvedGrid
from gdldsl.algebra.naming import beside_rotations, identify, rotation_words, shift_words
from gdldsl.blueprint import causality
from gdldsl.check.samples.generators import line_name
from gdldsl.diagnostics import counted, listing
from gdldsl.explain.built import Built


@dataclass(frozen=True)
class Factor:
    name: str
    means: str


@dataclass(frozen=True)
class Symmetry:
    name: str
    lines: tuple[str, ...]
    factors: tuple[Factor, ...]


def symmetry_of(built: Built) -> Symmetry:
    lines = tuple(map(line_name, built.blueprint.symmetries))
    return Symmetry(built.lowered.group, lines, tuple(_factors(built)))


def group_words(name: str, order: int | None) -> str:
    return name or (f"a group of order {order:,}" if order else "a large finite group")


def _factors(built: Built) -> Iterator[Factor]:
    group = built.program.group
    for name in built.blueprint.sets:
        yield Factor(
            f"all orders of `{name}`",
            "Every element runs the same weights, and elements meet only in aggregates that "
            "ignore order.",
        )
    for name in sorted(group.free):
        yield Factor(
            f"S{group.axis(name).size} on `{name}`",
            "In closed form: a map has one matrix for each way in which its indices can be equal, "
            "however many labels there are.",
        )
    name, order = identify(permutations.joint_cover(beside_rotations(group, group.all_indices())))
    if order != 1:
        yield Factor(
            f"{group_words(name, order)}, from {counted(len(group.generators), 'generator')}",
            "Weights are tied along its orbits. It only permutes learned features, so any "
            "elementwise nonlinearity commutes with it.",
        )
    for grid in group.grids.values():
        if grid.is_isotropic:
            yield Factor(
                f"{rotation_words(group, grid.name)}, approximately",
                "Learned features are scalars, and a filter has one map for each degree. Only the "
                "nonlinearities err, by detail that the cells cannot resolve.",
            )
            continue
        yield from _on_grid(grid)
        yield from (_causality(built, grid.name, axis) for axis in grid.causal)
    for name, motions in group.continuous.items():
        mirrors = ", with its mirrors" if -1 in group.kind(name, 1).orientations else ""
        yield Factor(
            f"a continuous group of dimension {len(motions.flows)} on `{name}`{mirrors}",
            "What it moves is only mapped linearly, multiplied through invariant couplings, or "
            "scaled by an invariant gate.",
        )
    for name in sorted(built.program.context.translated):
        if name in group.sliding:
            yield Factor(f"translations of `{name}`", "Only the steps between points are read.")
        else:
            means = "A point is read by its phases along the lattice, and by its steps from others."
            yield Factor(f"a lattice in `{name}`", means)


def _on_grid(grid: ConvolvedGrid) -> Iterator[Factor]:
    if grid.is_shifted:
        means = "Every cell runs the same kernels."
        if grid.is_partly_shifted:
            means += " Its position enters along the other axes."
        if any(grid.periods):
            period = shift_words(grid, grid.periods)
            means += f" A stride divides {period}; beyond that, windows are dilated instead."
        if not all(grid.grid.wraps[axis] for axis in grid.shifted):
            means += " It holds for content that is a receptive field away from the border."
        yield Factor(f"shifts of `{grid.name}`", means)
    if grid.turns_approximately:
        yield Factor(
            f"approximate turns of `{grid.name}`",
            "Kernels are band-limited, so they nearly turn where cells do not go to cells.",
        )


def _causality(built: Built, grid: str, axis: int) -> Factor:
    means = ["Positions and blocks count from the first cell."]
    read = causality.sources(built.blueprint, grid, axis)
    for output in built.blueprint.outputs:
        inputs = {name: stage for name, stage in read[output.name].items() if name}
        if hidden := [name for name, stage in inputs.items() if not stage]:
            means.append(f"`{output.name}` reads no later cell of {listing(hidden, 'or')}.")
        if seen := [name for name, stage in inputs.items() if stage]:
            means.append(f"`{output.name}` is not causal in {listing(seen, 'or')}.")
    return Factor(f"the past of `{grid}`, along axis {axis}", " ".join(means))
