"""Data sets from Python: PyTorch Geometric's, torch's, or any iterable of samples.

They are written as NPZ shards to a temporary folder, so they get that format's checks, and need
not fit in memory.
"""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.archive import write_arrays
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.record import Record
from gdldsl.data.samples import SampleReader, is_sample
from gdldsl.data.shards import joined, read_for_training
from gdldsl.diagnostics import Code, GdlError, Refusal, Span
from gdldsl.files import replacing

SHARD_BYTES = 2**26
ARRAY_BYTES = 256  # what numpy and Python add to each of a sample's arrays
FORMS = "give a path, or a data set of PyTorch Geometric graphs, dicts or tuples"


class Stored(NamedTuple):
    """Data at `path`, and how to read it. `order` has each sample's place in a Python data set."""

    path: Path
    blueprint: Blueprint
    bound: Collection[str] = ()
    order: Array | None = None


@contextmanager
def opened(
    source: object,
    blueprint: Blueprint,
    role: str,
    *,
    bound: Collection[str],
    keep_order: bool,
    wide: bool = False,
    record: Record | None = None,
) -> Iterator[Dataset]:
    """The data at a path or in a Python data set, to train on."""
    with stored(source, blueprint, role, bound=bound, keep_order=keep_order) as files:
        dataset = read_for_training(files.path, files.blueprint, files.bound, wide, record)
        is_path = isinstance(source, str | os.PathLike)
        yield dataset if is_path else replace(dataset, path=f"<{role}>")


@contextmanager
def stored(
    source: object,
    blueprint: Blueprint,
    role: str,
    *,
    bound: Collection[str],
    keep_order: bool = False,
    targets: bool = True,
) -> Iterator[Stored]:
    """`source` as files. Unless they `keep_order`, samples of one size stand together."""
    if isinstance(source, str | os.PathLike):
        yield Stored(Path(source), blueprint, bound)
        return
    span = Span(f"<{role}>")
    with tempfile.TemporaryDirectory(prefix="gdlc-") as folder:
        try:
            samples = map(SampleReader(blueprint, bound, targets).read, _samples(source))
            order = _write_shards(Path(folder), samples, blueprint, keep_order)
            yield Stored(Path(folder), blueprint.model_copy(update={"data": {}}), order=order)
        except Refusal as refusal:
            raise refusal.at(span) from None
        except GdlError as failure:
            first, *rest = failure.diagnostics
            if first.code is not Code.FILE and first.span.path.startswith(folder):
                raise type(failure)(replace(first, span=span), *rest) from None
            raise


def _samples(source: Any) -> Iterable[object]:
    if is_sample(source):
        return [source]
    # torch's `IterableDataset` inherits a `__getitem__` that only raises.
    is_stream = any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)
    if hasattr(source, "__len__") and hasattr(source, "__getitem__") and not is_stream:
        return (source[index] for index in range(len(source)))
    if isinstance(source, Iterable) and not hasattr(source, "batch_sampler"):
        return source
    remedy = "give the loader's `.dataset`" if hasattr(source, "batch_sampler") else FORMS
    raise Refusal(Code.DATA_FORMAT, f"a {type(source).__name__} is not a data set", remedy)


def _write_shards(
    folder: Path, samples: Iterable[dict[str, Array]], blueprint: Blueprint, keep_order: bool
) -> Array:
    """Returns the samples' order. A shard's have arrays of one shape but for their rows."""
    waiting: dict[object, dict[int, Mapping[str, Array]]] = {}
    order: list[int] = []
    size = 0

    def write() -> None:
        nonlocal size
        for parts in waiting.values():
            arrays = joined(blueprint, list(parts.values()), [1] * len(parts))
            with replacing(folder / f"{len(order)}.npz") as file:
                write_arrays(file, arrays | {"num_samples": np.array(len(parts))})
            order.extend(parts)
        waiting.clear()
        size = 0

    for index, sample in enumerate(samples):
        shapes = tuple((n, a.shape[1:]) for n, a in sample.items() if n not in blueprint.edges)
        if keep_order and shapes not in waiting:
            write()
        waiting.setdefault(shapes, {})[index] = sample
        size += sum(array.nbytes + ARRAY_BYTES for array in sample.values())
        if size > SHARD_BYTES:
            write()
    write()
    if not order:
        raise Refusal(Code.DATA_MISSING, "the data set holds no samples", "add at least one")
    return np.array(order)
