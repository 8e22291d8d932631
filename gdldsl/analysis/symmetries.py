"""Checks the `symmetry` lines: each as a whole, and the group that they generate."""

import itertools
from collections.abc import Iterator, Sequence

from gdldsl.algebra import generators, lattices, lie, matrices
from gdldsl.analysis.calls import Binder, Bound
from gdldsl.analysis.constants import show
from gdldsl.analysis.fields import DeclaredField
from gdldsl.analysis.moves import check_labels, check_movable, checked_moves
from gdldsl.analysis.scope import AlreadyReported, defined
from gdldsl.blueprint.domains import Grid, Labels, Set, Space
from gdldsl.blueprint.field_types import Category, Point
from gdldsl.blueprint.localities import Along
from gdldsl.blueprint.moves import (
    Approx,
    Move,
    Negate,
    Shift,
    Symmetry,
    Translate,
    rotated_sphere,
    translated_spaces,
    unwrapped,
)
from gdldsl.blueprint.parts import Domains, Flip
from gdldsl.diagnostics import Code, Diagnostic, GdlError, Span, error
from gdldsl.syntax import tree


def _exact_shift(move: Move) -> Move:
    return move.move if isinstance(move, Approx) and isinstance(move.move, Shift) else move


class Symmetries:
    """The lines that hold. Building it gives each of `fields` its sign changes."""

    def __init__(
        self, binder: Binder, written: Sequence[tree.SymmetryLine], fields: dict[str, DeclaredField]
    ) -> None:
        self.binder, self.fields = binder, fields
        self.domains = Domains(binder.domains)
        binder.resolvers["move"] = self._inner_move
        self.lines: list[Symmetry] = []
        self.spans: list[Span] = []
        for line in written:
            with binder.scope.recovering():
                self._add(line)
        self.rotated: list[str] = []  # the spheres under all rotations
        for symmetry, span in list(zip(self.lines, self.spans, strict=True)):
            if name := rotated_sphere(symmetry.moves[0]):
                self._add_turns_about_axis(name, span)
        self.generators = list(generators.of_lines(self.lines, self.domains))
        spaces = (name for name, domain in binder.domains.items() if isinstance(domain, Space))
        self.motions = {name: lie.motions(self.lines, self.domains, name) for name in spaces}
        for name, domain in binder.domains.items():
            if isinstance(domain, Space):
                with binder.scope.recovering():
                    self._check_space(name, domain.dimensions)
            if isinstance(domain, Grid) and name not in self.rotated:
                with binder.scope.recovering():
                    self._check_grid(name, domain)

    @property
    def moved(self) -> set[str]:
        """The labels and grids whose elements some line moves."""
        named = (m.domain for line in self.lines for m in line.moves if not isinstance(m, Negate))
        return {name for name in named if isinstance(self.domains.by_name[name], Grid)} | {
            name
            for generator in self.generators
            for name, images in generator.permutations.items()
            if any(i != image for i, image in enumerate(images))
        }

    def _add_turns_about_axis(self, sphere: str, span: Span) -> None:
        """Of all rotations, these take cells to cells, and so get a line that is exact."""
        self.rotated.append(sphere)
        if (line := Symmetry(moves=(Shift(domain=sphere, axis=1),))) not in self.lines:
            self.lines.append(line)
            self.spans.append(span)

    def _inner_move(self, expression: tree.Expression) -> list[Move]:
        return [unwrapped(self.binder.bind(expression, "move").value)]

    def _add(self, line: tree.SymmetryLine) -> None:
        checked: list[tuple[Bound, list[Move]]] = []
        for expression in line.moves:
            with self.binder.scope.recovering():
                bound = self.binder.bind(expression, "move")
                checked.append((bound, checked_moves(bound, self.domains)))
        if len(checked) < len(line.moves):
            raise AlreadyReported
        located = [(bound, move) for bound, moves in checked for move in moves]
        if len(located) > 1:
            # Joined to another move, a shift is built exactly, which `approx` allows.
            located = [(bound, _exact_shift(move)) for bound, move in located]
            self._check_joined(located)
        flips = [
            (name, self._flip(defined(self.fields, name), bound))
            for bound, move in located
            if isinstance(move, Negate)
            for name in move.fields
        ]
        for name, flip in flips:
            field = self.fields[name]
            typed = field.typed.model_copy(update={"flips": (*field.typed.flips, flip)})
            self.fields[name] = field._replace(typed=typed)
        self.lines.append(Symmetry(moves=tuple(move for _, move in located)))
        self.spans.append(line.span)

    def _check_joined(self, located: list[tuple[Bound, Move]]) -> None:
        singles = []
        for bound, move in located:
            found = generators.of_move(move, self.domains)
            if len(found) != 1 or rotated_sphere(move):
                raise error(
                    Code.BAD_MOVE,
                    f"`&` joins single moves, and this `{move.call}` is a family of them",
                    bound.span,
                    "if it is a symmetry by itself, give it a line of its own; for a finite "
                    "family, write one line for each of its generators, as with `cycle`",
                )
            if not isinstance(move, Negate):
                singles.append((bound, move))
        for (first, one), (second, other) in itertools.combinations(singles, 2):
            steps = [move for move in (one, other) if self._is_step(move)]
            if one.domain != other.domain and len(steps) == 2 and Translate in map(type, steps):
                message = "`translate` can be joined only to moves that return to where they began"
                remedy = "put what steps together into one space, as points"
                raise error(Code.BAD_MOVE, message, second.span, remedy)
            if one.domain == other.domain and not generators.commute(one, other, self.domains):
                raise GdlError(
                    Diagnostic(
                        Code.BAD_MOVE,
                        "these moves cannot happen together: the result depends on their order",
                        second.span,
                        "if each is a symmetry, give each its own `symmetry` line",
                        ((first.span, "moves the same domain"),),
                    )
                )

    def _is_step(self, move: Move) -> bool:
        on_grid = isinstance(move, Shift) and isinstance(self.domains.by_name[move.domain], Grid)
        return on_grid or isinstance(move, Translate)

    def _flip(self, field: DeclaredField, bound: Bound) -> Flip:
        line, at = len(self.lines), bound.value.at
        if isinstance(field.typed.type, Category):
            remedy = "to swap its values, declare them as `labels` and write `cycle`"
            raise error(
                Code.BAD_MOVE, f"the category `{field.name}` has no sign", bound.span, remedy
            )
        if at is None:
            return Flip(line=line)
        axes = [n for n in field.site.axes if isinstance(self.domains.axis(n), Labels)]
        with bound.locating():
            for name in axes:
                check_movable(name, self.domains)
            if len(axes) == 1:
                check_labels(at, axes[0], self.domains, "at")
        holding = [name for name in axes if set(at) <= set(self.domains.axis(name).labels)]
        if len(holding) != 1:
            raise error(
                Code.BAD_MOVE,
                f"`{field.name}` is on {'several' if holding else 'no'} labels with {show(at)}",
                bound.spans["at"],
                "`at` needs a field that is on exactly one `labels` domain with these values",
            )
        chosen, labels = set(at), self.domains.axis(holding[0]).labels
        positions = tuple(i for i, label in enumerate(labels) if label in chosen)
        return Flip(line=line, axis=holding[0], at=positions)

    def _check_space(self, name: str, size: int) -> None:
        """Blames the line with which the group stops being finite, or the lattice discrete."""
        linear: list[matrices.Matrix] = []
        steps: list[matrices.Vector] = []
        flows = self.motions[name].flows
        slides = any(line.moves[0] == Translate(domain=name) for line in self.lines)
        for line, (symmetry, span) in enumerate(zip(self.lines, self.spans, strict=True)):
            added = [
                g.matrices[name] for g in self.generators if g.line == line and name in g.matrices
            ]
            own = (m for m in symmetry.moves if isinstance(m, Translate) and m.domain == name)
            before = len(steps)
            steps += [move.by for move in own if move.by and not slides]
            linear += added
            if added and not flows and matrices.orbit(matrices.identity(size), linear) is None:
                raise error(
                    Code.INFINITE_GROUP,
                    f"with this line, the moves on `{name}` generate an infinite group",
                    span,
                    "check the angles between the axes and mirrors of this line and those before",
                )
            if (
                steps
                and (added or len(steps) > before)
                and not lattices.lattice(steps, linear, flows)
            ):
                raise error(
                    Code.INFINITE_GROUP,
                    f"with this line, the translations of `{name}` come arbitrarily close to zero",
                    span,
                    "a lattice allows turns of order 2, 3, 4 and 6, and steps with simple ratios; "
                    f"give rounded numbers with 16 digits, or declare `translate({name})`",
                )
        for field in self.fields.values():
            if field.typed.flips and field.typed.type == Point(space=name) and (steps or slides):
                raise error(
                    Code.BAD_MOVE,
                    f"the point `{field.name}` cannot be negated under `translate`",
                    self.spans[field.typed.flips[0].line],
                    f"`mirror({name})` or `matrix` reflects all points of the space",
                )

    def turns(self, grid: str) -> Iterator[tuple[matrices.Matrix, Span]]:
        """What the generators do to its axes, each with its line."""
        turning = (each for each in self.generators if grid in each.matrices)
        return ((each.matrices[grid], self.spans[each.line]) for each in turning)

    def shifts(self, grid: str) -> Iterator[tuple[Shift, Span]]:
        """Exact or not, each with its line."""
        for line, span in zip(self.lines, self.spans, strict=True):
            moves = map(unwrapped, line.moves)
            yield from ((m, span) for m in moves if isinstance(m, Shift) and m.domain == grid)

    def check_alike(
        self, grid: str, values: Sequence[object], what: str, remedy: str, at: Span | None = None
    ) -> None:
        """No move may turn an axis into one with another of the `values`, which are `what`."""
        for turn, line in self.turns(grid):
            for a, b in itertools.permutations(range(len(values)), 2):
                if abs(turn[a][b]) > 1e-9 and values[a] != values[b]:
                    message = (
                        f"a symmetry turns the axes {min(a, b)} and {max(a, b)} of `{grid}` into "
                        f"each other, and they differ in {what}"
                    )
                    notes = ((line, "this symmetry"),) if at else ()
                    raise GdlError(
                        Diagnostic(Code.BROKEN_SYMMETRY, message, at or line, remedy, notes)
                    )

    def _check_grid(self, name: str, grid: Grid) -> None:
        """The moves must preserve which axes wrap, and how each of them shifts."""
        remedy = "let both wrap or neither, or remove this move"
        self.check_alike(name, grid.wraps, "`wrap`", remedy)
        shifts, joined = [set[object]() for _ in grid.wraps], set[int]()
        for line, span in zip(self.lines, self.spans, strict=True):
            is_joined = len(line.moves) > 1
            for move in line.moves:
                if isinstance(shift := unwrapped(move), Shift) and shift.domain == name:
                    for axis in shift.axes(grid.dimensions):
                        shifts[axis].add((shift.by, move.call, is_joined))
                        joined |= {axis} if is_joined else set()
            if len(joined) > 1:
                message = f"`&` can join the shifts of `{name}` along one axis only"
                remedy = "give the shift along the other axis a line of its own"
                raise error(Code.NOT_SUPPORTED, message, span, remedy)
        remedy = "shift both axes alike, or remove this move"
        self.check_alike(name, shifts, "their shifts", remedy)

    def check_preserved(self, bound: Bound) -> None:
        """The group must take the pairs of a fixed graph to pairs of it."""
        along: Along = bound.value
        name, labels = along.domains[0], self.domains.axis(along.domains[0]).labels
        pairs = {frozenset(pair) for pair in along.pairs or ()}
        for generator in self.generators:
            images = generator.permutations.get(name, range(len(labels)))
            moved = {label: labels[image] for label, image in zip(labels, images, strict=True)}
            for a, b in along.pairs or ():
                if a != b and frozenset(image := (moved[a], moved[b])) not in pairs:
                    raise GdlError(
                        Diagnostic(
                            Code.BROKEN_SYMMETRY,
                            f"the symmetry does not preserve this graph: it takes {show((a, b))} "
                            f"to {show(image)}, which is not in it",
                            bound.spans["pairs"],
                            f"add {show(image)} to the graph, or correct the symmetry",
                            ((self.spans[generator.line], "this symmetry"),),
                        )
                    )

    def idle(self) -> Iterator[Diagnostic]:
        """Warnings for the moves of a domain that no input or output has anything to do with."""
        used = set()
        for _, site, typed, _ in self.fields.values():
            frame = typed.type.domain if isinstance(typed.type, Category) else None
            used |= {*site.axes, frame or getattr(typed.type, "space", None)}
        for line, span in zip(self.lines, self.spans, strict=True):
            names = (move.domain for move in line.moves if not isinstance(move, Negate))
            for name in dict.fromkeys(names):
                if name not in used and not isinstance(self.domains.by_name[name], Set):
                    remedy = f"put a field `on {name}`, or name `{name}` in its type"
                    yield Diagnostic(Code.UNUSED, f"no field moves with `{name}`", span, remedy)

    @property
    def translated(self) -> frozenset[str]:
        return translated_spaces(self.lines)
