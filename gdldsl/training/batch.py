"""Batches that come again, as they stand on the device."""

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from torch import Tensor

if TYPE_CHECKING:
    from gdldsl.training.feed import Batch

SHELF_BYTES = 2**28
EDGE_BYTES = 128  # for all that a model prepares from an edge
BATCH_BYTES = 2**13  # for Python's objects


class Shelf:
    """Takes batches until it is full. Epochs go round, so to replace one would only lose time."""

    def __init__(self) -> None:
        self._room = SHELF_BYTES
        self._batches: dict[Hashable, Batch] = {}

    def get(self, key: Hashable) -> "Batch | None":
        """Never one whose inputs were written to, as a user's block may do."""
        batch = self._batches.get(key)
        return batch if batch and not any(x._version for x in _inputs(batch).values()) else None

    def put(self, keys: Iterable[Hashable], batch: "Batch", *, is_free: bool) -> None:
        inputs, size = _inputs(batch), 0
        if not is_free:
            size = BATCH_BYTES + sum(x.nbytes for x in (*inputs.values(), *batch.targets.values()))
            size += EDGE_BYTES * sum(inputs[name].shape[1] for name in batch.ends)
        if size <= self._room:
            self._batches |= dict.fromkeys(keys, batch)
            self._room -= size


def _inputs(batch: "Batch") -> dict[str, Tensor]:
    return {name: x for name, x in batch.arguments.items() if isinstance(x, Tensor)}
