"""Checks one move against the domain that it names."""

from collections import Counter
from collections.abc import Iterable

from gdldsl import limits
from gdldsl.algebra import matrices
from gdldsl.analysis import spheres
from gdldsl.analysis.calls import Bound
from gdldsl.analysis.constants import show
from gdldsl.blueprint import moves
from gdldsl.blueprint.base import Label
from gdldsl.blueprint.domains import Grid, Labels, Space, Sphere
from gdldsl.blueprint.moves import Move
from gdldsl.blueprint.parts import Domains
from gdldsl.diagnostics import Code, Refusal, error, listing, suggest


def checked_moves(bound: Bound, domains: Domains) -> list[Move]:
    """The move in its plainest form, which may be several that happen together."""
    move: Move = bound.value
    if isinstance(move, moves.Negate):
        return [move]
    if isinstance(move, moves.Approx):
        return _approximate(bound, move.move, domains)
    domain = domains.by_name[move.domain]
    with bound.locating():
        if isinstance(domain, Sphere):
            spheres.check_move(move)
        if isinstance(domain, Labels) and not isinstance(move, moves.Permute):
            check_movable(move.domain, domains)
        if isinstance(move, moves.Rotate) and isinstance(domain, Grid):
            return _grid_turn(move, domain, domains)
        _check(move, domains)
        if isinstance(domain, Space):
            _check_signs(move, domain)
    return [move]


def _approximate(bound: Bound, move: Move, domains: Domains) -> list[Move]:
    """What can be exact at no cost is."""
    if isinstance(move, moves.Shift | moves.Rotate):
        grid = domains.by_name[move.domain]
        if isinstance(grid, Sphere):
            if move == moves.Rotate(domain=move.domain):
                return [bound.value]
        elif isinstance(grid, Grid) and isinstance(move, moves.Shift):
            checked_moves(bound._replace(value=move), domains)
            return [bound.value]
        elif isinstance(grid, Grid) and isinstance(move, moves.Rotate) and 4 % (move.order or 4):
            assert move.order
            if grid.dimensions != 2 or move.plane:
                message = f"only a 2-D grid turns by 1/{move.order}, and it takes no `plane`"
                remedy = f"`rotate({move.domain})` gives the quarter turns, which are exact"
                raise error(Code.BAD_MOVE, message, bound.span, remedy)
            if move.order > limits.APPROXIMATE_ORDER:
                message = f"a grid turns with an order of at most {limits.APPROXIMATE_ORDER}"
                raise error(Code.LIMIT, message, bound.span, "a window cannot tell finer turns")
            if move.order % 4 == 0:
                checked_moves(bound._replace(value=moves.Rotate(domain=move.domain)), domains)
            return [bound.value]
    return checked_moves(bound._replace(value=move), domains)


def check_movable(name: str, domains: Domains) -> None:
    if domains.axis(name).size > limits.MOVED_ELEMENTS:
        message = f"this move takes at most {limits.MOVED_ELEMENTS:,} labels"
        raise Refusal(Code.LIMIT, message, f"make `{name}` smaller")


def check_labels(labels: Iterable[Label], name: str, domains: Domains, about: str) -> None:
    known = dict.fromkeys(domains.axis(name).labels)
    for label in labels:
        if label not in known:
            shown = list(map(show, list(known)[:1000]))
            remedy = suggest(show(label), shown, f"its labels are {listing(shown)}")
            raise Refusal(Code.BAD_MOVE, f"`{name}` has no label {show(label)}", remedy, about)


def _sizes(grid: Grid) -> str:
    return " x ".join(map(str, grid.shape)) or f"{grid.dimensions}-D"


def _grid_turn(move: moves.Rotate, grid: Grid, domains: Domains) -> list[Move]:
    name = move.domain
    if grid.dimensions == 1:
        remedy = f"`mirror({name})` reverses it; an image of any size is a `grid(dims=2)`"
        raise Refusal(Code.BAD_MOVE, f"`{name}` has one axis, so it cannot turn", remedy)
    if move.order and grid.dimensions == 3 and not move.plane:
        remedy = "add `plane=[1, 2]` for the last two axes, or leave `order` out for all turns"
        raise Refusal(Code.BAD_MOVE, "one turn of a 3-D grid needs its plane", remedy, "order")
    _check(move, domains)
    axes = move.plane or range(grid.dimensions)
    if move.order == 2:
        return [moves.Mirror(domain=name, axis=axis) for axis in axes]
    if move.order not in (None, 4):
        message = f"a turn of order {move.order} does not take cells to cells"
        remedy = f"use order 2 or 4, or ask for `approx(rotate({name}, order={move.order}))`"
        raise Refusal(Code.BROKEN_SYMMETRY, message, remedy, "order")
    if len({grid.extent[axis] for axis in axes}) > 1:
        half_turn = f"the half turn `mirror({name}, axis=0) & mirror({name}, axis=1)`"
        instead = "turns in a `plane` with equal sides" if grid.dimensions == 3 else half_turn
        raise Refusal(
            Code.BROKEN_SYMMETRY,
            f"a quarter turn does not take the {_sizes(grid)} grid `{name}` to itself",
            f"make its sides equal, or declare {instead}",
        )
    return [moves.Rotate(domain=name, plane=move.plane)]


def _check(move: Move, domains: Domains) -> None:
    match move:
        case moves.Cycle(domain=name, cycles=cycles):
            labels = [label for cycle in cycles for label in cycle]
            check_labels(labels, name, domains, "cycles")
            for label, count in Counter(labels).items():
                if count > 1:
                    message = f"{show(label)} stands twice in this permutation"
                    remedy = "list each label once; a second permutation gets its own line"
                    raise Refusal(Code.BAD_MOVE, message, remedy, "cycles")
        case moves.Shift(domain=name, axis=int()) if isinstance(domains.by_name[name], Labels):
            message = f"`{name}` is labels, which have no axes"
            raise Refusal(Code.BAD_MOVE, message, "remove `axis`", "axis")
        case moves.Mirror(domain=name, axis=axis) | moves.Shift(domain=name, axis=int(axis)):
            check_axes([axis], name, domains, "axis", negative=True)
        case moves.Rotate(domain=name, plane=plane):
            if domains.dimensions(name) < 2 or (plane and plane[0] == plane[1]):
                remedy = f"name two axes; along one, `mirror({name})` is the only move"
                raise Refusal(Code.BAD_MOVE, "a turn needs two different axes", remedy, "plane")
            check_axes(plane or (), name, domains, "plane")
        case moves.Transpose(domain=name):
            grid = domains.by_name[name]
            assert isinstance(grid, Grid)
            if grid.dimensions < 2 or grid.extent[-1] != grid.extent[-2]:
                message = f"transposing does not take the {_sizes(grid)} grid `{name}` to itself"
                raise Refusal(Code.BROKEN_SYMMETRY, message, "make its last two sides equal")
        case moves.Translate(domain=name, by=tuple(by)):
            size = domains.dimensions(name)
            if len(by) != size or max(map(abs, by)) < 1e-15:
                message = f"`by` must be a vector of `{name}` other than zero"
                raise Refusal(Code.BAD_MOVE, message, f"list {size} number(s)", "by")
        case moves.Matrix(domain=name, rows=rows):
            _check_square(rows, name, domains.dimensions(name))
            _check_order(rows, name)
        case moves.Flow(domain=name, rows=rows):
            _check_square(rows, name, domains.dimensions(name))
            if not any(map(any, rows)):
                remedy = "give the matrix A of the maps exp(tA), such as `[[0, -1], [1, 0]]`"
                raise Refusal(Code.BAD_MOVE, "this flow moves nothing", remedy, "rows")


def _check_signs(move: Move, space: Space) -> None:
    if isinstance(move, moves.Boost) and not space.minus:
        message = f"a boost mixes time and space, and `{move.domain}` is Euclidean"
        raise Refusal(Code.BAD_MOVE, message, f"declare it as `space(1, {max(space.plus - 1, 1)})`")
    if isinstance(move, moves.Rotate):
        i, j = move.plane or (0, 1)
        if (move.plane or move.order or space.dimensions == 2) and space.signs[i] != space.signs[j]:
            message = f"the axes {i} and {j} have opposite signs, so no rotation mixes them"
            remedy = f"name a `plane` of two axes with one sign, or declare `boost({move.domain})`"
            raise Refusal(Code.BAD_MOVE, message, remedy, "plane")


def check_axes(
    axes: Iterable[int], name: str, domains: Domains, about: str, negative: bool = False
) -> None:
    size = domains.dimensions(name)
    for axis in axes:
        if not (-size if negative else 0) <= axis < size:
            remedy = f"its axes are numbered from 0 to {size - 1}"
            raise Refusal(Code.BAD_MOVE, f"`{name}` has no axis {axis}", remedy, about)


def _check_square(rows: matrices.Matrix, name: str, size: int) -> None:
    if [len(row) for row in rows] != [size] * size:
        message = f"a matrix on `{name}` is {size} x {size}"
        raise Refusal(Code.BAD_MOVE, message, f"list {size} rows of {size} numbers", "rows")


def _check_order(rows: matrices.Matrix, name: str) -> None:
    if matrices.orbit(matrices.identity(len(rows)), [rows]) is None:
        raise Refusal(
            Code.INFINITE_GROUP,
            "this matrix has infinite order: no power of it is the identity",
            f"if its entries are rounded, give 16 digits, or write `rotate({name}, order=n)`; "
            "`flow` gives a continuous family",
            "rows",
        )
