"""Verlet lists: a search reaches a skin beyond its radius, and serves while the points move little.

Let the cell be C F, where the search had C, and let each point be x F + u, up to lattice vectors.
A pair that is not listed was r + skin apart or more. It is still s (r + skin) - 2 max |u| apart,
with s the least singular value of F. The list holds every neighbour while that exceeds r.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from gdldsl.runtime.segments import Segments
from gdldsl.torch_internals import is_traced

Found = TypeVar("Found")


class _List:
    """What a search `found` within `reach` of `points` [N, d], in a `cell` [d, d] or in none."""

    def __init__(self, found: Any, reach: float, points: Tensor, cell: Tensor | None) -> None:
        self.found, self._reach, self._points = found, reach, points.detach().clone()
        if cell is not None:
            self._cell = cell.detach().clone()
            self._inverse = torch.linalg.pinv(self._cell)

    def unwrapped(self, points: Tensor, cell: Tensor | None, r: float) -> Tensor | None:
        """The images of `points` that were listed; None if a pair within `r` may be lacking."""
        if points.shape != self._points.shape:
            return None
        before, reach = self._points, self._reach
        if cell is not None:
            if not torch.equal(cell.any(1), self._cell.any(1)):
                return None
            strain = self._inverse @ (cell.detach() - self._cell)
            strain.diagonal().add_(1)
            before, reach = before @ strain, reach * float(torch.linalg.svdvals(strain)[-1])
            points = points - ((points.detach() - before) @ self._inverse).round() @ cell
        moves = (points.detach() - before).norm(dim=1)
        return points if (2 * moves < reach - r).all() else None


@dataclass(frozen=True)
class NeighbourLists:
    """One for each radius. They know only places, so any models and any species may share them."""

    skin: float
    lists: dict[object, _List] = field(default_factory=dict)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within, every search of a radius in one sample goes through these, if there is a skin."""
        token = _IN_USE.set(self if self.skin else None)
        try:
            yield
        finally:
            _IN_USE.reset(token)


_IN_USE = ContextVar[NeighbourLists | None]("neighbour lists", default=None)


def has_skin() -> bool:
    return not is_traced() and _IN_USE.get() is not None


def searched(
    kind: str,
    search: Callable[[float], Found],
    r: float,
    points: Tensor,
    owners: Segments,
    cell: Tensor | None = None,
) -> tuple[Found, Tensor]:
    """`search(r)`, or what a wider one of this `kind` found; and the points that it is about."""
    if is_traced() or (kept := _IN_USE.get()) is None or owners.total != 1:
        return search(r), points
    key, exact = (kind, r, cell is None, points.device), points.double()
    vectors = None if cell is None else cell.double().view(points.shape[1], -1)
    listed = kept.lists.get(key)
    if listed and (unwrapped := listed.unwrapped(exact, vectors, r)) is not None:
        return listed.found, unwrapped
    listed = kept.lists[key] = _List(search(r + kept.skin), r + kept.skin, exact, vectors)
    return listed.found, points
