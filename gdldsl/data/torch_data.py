"""Data sets from Python: PyTorch Geometric's, torch's, any iterable of samples, or DataFrames.

They are written to a temporary folder, as NPZ shards or as tables, so they get that format's
checks, and samples need not fit in memory. ASE's atoms go straight to the reader of frames.
"""

import itertools
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series import framings
from gdldsl.data.arrays import Array
from gdldsl.data.batches import joined
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import output_fields
from gdldsl.data.formats.atoms.stresses import check_stresses
from gdldsl.data.formats.folders import as_path
from gdldsl.data.formats.molecules.reader import smiles_as_table
from gdldsl.data.formats.npz.archive import write_arrays
from gdldsl.data.formats.npz.positions import check_positions
from gdldsl.data.formats.npz.samples import SampleReader, is_sample
from gdldsl.data.formats.series.python_data import write_series
from gdldsl.data.formats.tables.data_frames import are_tables, write_tables
from gdldsl.data.links.listed import as_listed
from gdldsl.data.reading import read_dataset
from gdldsl.data.record import Record
from gdldsl.data.shards import Shards, read_for_training
from gdldsl.diagnostics import Code, GdlError, Refusal, Span
from gdldsl.files import replacing

if TYPE_CHECKING:
    from ase import Atoms

SHARD_BYTES = 2**26
ARRAY_BYTES = 256  # what numpy and Python add to each of a sample's arrays
FORMS = "give a path, DataFrames, or a data set of graphs, dicts, tuples or ASE's atoms"


class Stored(NamedTuple):
    """Data at `path`, or in `atoms`, and how to read it.

    For other samples from Python, `order` has each one's place in the data set, and `reader` what
    was found in them.
    """

    path: Path
    blueprint: Blueprint
    bound: Collection[str] = ()
    order: Array | None = None
    reader: SampleReader | None = None
    atoms: Sequence["Atoms"] = ()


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
    entries: Sequence[Path] = (),
) -> Iterator[tuple[Dataset, Array | None]]:
    """The data at a path or in a Python data set, to train on, and `Stored.order`.

    Of a folder, only the `entries` are read if any are given.
    """
    with stored(
        source, blueprint, role, bound=bound, keep_order=keep_order, record=record
    ) as files:
        if files.atoms:
            dataset = read_dataset(
                files.path, blueprint, wide=wide, record=record, atoms=files.atoms
            )
        else:
            dataset = read_for_training(
                files.path, files.blueprint, files.bound, wide, record, entries
            )
        if record is None or record.is_kept:
            _check_positions(dataset, files, is_training=record is None)
        if files.reader and record is None:
            keys = {"keys": files.reader.keys, "unread_keys": files.reader.unread_keys}
            dataset = replace(dataset, record=dataset.record.model_copy(update=keys))
        yield dataset if as_path(source) else replace(dataset, path=f"<{role}>"), files.order


def _check_positions(dataset: Dataset, files: Stored, is_training: bool) -> None:
    paths = (
        [s.path for s in dataset.shards] if isinstance(dataset, Shards) else [Path(dataset.path)]
    )
    one_hot = files.reader.one_hot if files.reader else ()
    span = Span(dataset.path)
    check_positions(
        paths, files.blueprint, files.bound, span, is_training=is_training, one_hot=one_hot
    )


@contextmanager
def stored(
    source: object,
    blueprint: Blueprint,
    role: str,
    *,
    bound: Collection[str],
    keep_order: bool = False,
    targets: bool = True,
    record: Record | None = None,
) -> Iterator[Stored]:
    """`source` as files. Unless they `keep_order`, samples of one size stand together."""
    if path := as_path(source):
        yield Stored(path, blueprint, bound)
        return
    span = Span(f"<{role}>")
    with tempfile.TemporaryDirectory(prefix="gdlc-") as folder:
        try:
            if framings(blueprint):
                yield Stored(*write_series(Path(folder), source, blueprint), bound)
                return
            source = smiles_as_table(source, blueprint)
            if are_tables(source):
                yield Stored(*write_tables(Path(folder), source, blueprint), bound)
                return
            rest = iter(_samples(source))
            head = list(itertools.islice(rest, 1))
            samples = itertools.chain(head, rest)
            if head and _is_a(head[0], "Atoms"):
                yield Stored(Path(span.path), blueprint, bound, atoms=_all_atoms(samples))
                return
            if targets:
                check_stresses(blueprint, output_fields(blueprint), are_frames=False)
            reader = SampleReader(blueprint, bound, targets, record)
            arrays = map(reader.read, samples)
            order = _write_shards(Path(folder), arrays, as_listed(blueprint), keep_order)
            yield Stored(Path(folder), blueprint.model_copy(update={"data": {}}), (), order, reader)
        except Refusal as refusal:
            raise refusal.at(span) from None
        except GdlError as failure:
            first = failure.first
            if first.code is not Code.FILE and first.span.path.startswith(folder):
                name = first.span.path.removeprefix(folder)
                is_keyed = isinstance(source, Mapping) and are_tables(source)
                place = replace(first.span, path=span.path + (name if is_keyed else ""))
                raise failure.with_first(span=place) from None
            raise


def _is_a(value: object, class_name: str) -> bool:
    """`isinstance`, without importing the class's library."""
    return any(kind.__name__ == class_name for kind in type(value).__mro__)


def _all_atoms(samples: Iterable[Any]) -> list["Atoms"]:
    found = []
    for index, sample in enumerate(samples):
        if not _is_a(sample, "Atoms"):
            message = f"sample {index} (from 0) is a {type(sample).__name__}, but the first Atoms"
            raise Refusal(Code.DATA_FORMAT, message, "give samples of one kind")
        found.append(sample)
    return found


def _samples(source: Any) -> Iterable[object]:
    if is_sample(source) or _is_a(source, "Atoms"):
        return [source]
    # torch's `IterableDataset` inherits a `__getitem__` that only raises, and a Series has labels.
    is_stream = _is_a(source, "IterableDataset") or isinstance(source, pd.Series)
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
