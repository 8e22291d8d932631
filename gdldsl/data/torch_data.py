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
from typing import Any
from zipfile import ZipFile

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.data.samples import SampleReader, is_sample
from gdldsl.data.shards import joined, read_for_training
from gdldsl.diagnostics import Code, GdlError, Refusal, Span
from gdldsl.files import replacing

SHARD_BYTES = 2**26
ARRAY_BYTES = 256  # what numpy and Python add to each of a sample's arrays
FORMS = "give a path, or a data set of PyTorch Geometric graphs, dicts or tuples"


@contextmanager
def opened(
    source: object, blueprint: Blueprint, role: str, *, bound: Collection[str], keep_order: bool
) -> Iterator[Dataset]:
    """The data at a path or in a Python data set, to train on."""
    with stored(source, blueprint, role, bound=bound, keep_order=keep_order) as (path, reading):
        dataset = read_for_training(path, *reading)
        is_path = isinstance(source, str | os.PathLike)
        yield dataset if is_path else replace(dataset, path=f"<{role}>")


@contextmanager
def stored(
    source: object,
    blueprint: Blueprint,
    role: str,
    *,
    bound: Collection[str],
    keep_order: bool,
    targets: bool = True,
) -> Iterator[tuple[Path, tuple[Blueprint, Collection[str]]]]:
    """A path that holds `source`, and the blueprint and bound fields to read it with."""
    if isinstance(source, str | os.PathLike):
        yield Path(source), (blueprint, bound)
        return
    span = Span(f"<{role}>")
    with tempfile.TemporaryDirectory(prefix="gdlc-") as folder:
        try:
            reader = SampleReader(blueprint, bound, targets)
            _write_shards(Path(folder), map(reader.read, _samples(source)), blueprint, keep_order)
            yield Path(folder), (blueprint.model_copy(update={"data": {}}), ())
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
) -> None:
    """A shard holds samples whose arrays have one shape but for their rows."""
    waiting: dict[object, list[Mapping[str, Array]]] = {}
    size = written = 0

    def write() -> None:
        nonlocal size, written
        for parts in filter(None, waiting.values()):
            arrays = joined(blueprint, parts, [1] * len(parts))
            with replacing(folder / f"{written}.npz") as file, ZipFile(file, "w") as archive:
                for name, array in {**arrays, "num_samples": np.array(len(parts))}.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
            parts.clear()
            size, written = 0, written + 1

    for index, sample in enumerate(samples):
        shapes = tuple((n, a.shape[1:]) for n, a in sample.items() if n not in blueprint.edges)
        waiting.setdefault(shapes, []).append(sample)
        if len(waiting) > 1 and keep_order:
            message = f"sample {index} (from 0) has other shapes than the first"
            remedy = "predictions and `splits` need samples whose grids have one size"
            raise Refusal(Code.DATA_SHAPE, message, remedy)
        size += sum(array.nbytes + ARRAY_BYTES for array in sample.values())
        if size > SHARD_BYTES:
            write()
    if not waiting:
        raise Refusal(Code.DATA_MISSING, "the data set holds no samples", "add at least one")
    write()
