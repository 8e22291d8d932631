"""NPZ, the native format, and NetCDF: the whole data set as one batch."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.blueprint.series import framings
from gdldsl.data.annotations import SAMPLE_TIMES, shared_rows
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Annotation, Dataset, Selection
from gdldsl.data.fields import Field
from gdldsl.data.formats.npz.archive import Archive, indices, require
from gdldsl.data.formats.npz.masks import read_masks
from gdldsl.data.formats.npz.npz_fields import FieldReader
from gdldsl.data.formats.npz.opening import opened_archive
from gdldsl.data.formats.tables.annotation_values import annotation_values
from gdldsl.data.record import Record
from gdldsl.diagnostics import Code, Refusal, listing

# An index far beyond the number of elements is an identifier, and would exhaust the memory.
EMPTY_OWNERS = 2**20
MOST_SAMPLES = 2**28


def read_npz(
    path: Path,
    blueprint: Blueprint,
    fields: Sequence[Field],
    bound: Collection[str],
    record: Record | None,
    targets: bool,
    reader_of: Callable[[Archive], FieldReader] = FieldReader,
) -> Dataset:
    options = [field.name for field in fields if field.is_annotation]
    fields = [field for field in fields if not field.is_annotation]
    is_format_1 = record is not None and not record.is_kept
    with opened_archive(
        path, blueprint, bound, targets and not is_format_1, options, record
    ) as archive:
        reader = reader_of(archive)
        # A category of cells is read last, once its grid has a size.
        in_order = sorted(fields, key=lambda field: bool(field.class_grid))
        arrays = {field.name: reader.read(field) for field in in_order}
        arrays |= {name: edges_in(archive, name) for name in blueprint.edges}
        batches = {
            name: _batch(archive, batch_argument(name))
            for name in blueprint.sets
            if batch_argument(name) in archive.names
        }
        sizes = _sizes(archive, fields, arrays, batches)
        parents = {name: _parents(blueprint, name, batches, sizes) for name in blueprint.sets}
        for name, edges in blueprint.edges.items():
            ends = [
                indices(arrays[name][row], f"{name}[{row}]", sizes[end], f"elements of `{end}`")
                for row, end in enumerate(edges.ends)
            ]
            arrays[name] = np.stack(ends)
        shapes = {
            grid: np.broadcast_to(shape, (sizes[None], len(shape)))
            for grid, shape in reader.shapes.items()
        }
        held = {name: tuple(archive.sources(name)) for name in (*arrays, *options)}
        times, together = reader.times(sizes[None]), Annotation(None, np.zeros((sizes[None], 1)))
        annotations = {
            name: together if times and name == "order_by" else _annotation(archive, name, sizes)
            for name in options
        }
        may_be_timed = targets and not is_format_1 and _is_split_open(blueprint)
        if may_be_timed and (moments := archive.sample_times(sizes[None])) is not None:
            annotations[SAMPLE_TIMES] = Annotation(None, moments)
        dataset = Dataset(
            str(path),
            blueprint,
            sizes[None],
            arrays,
            parents,
            shapes,
            annotations=annotations,
            ids=times,
            cell_orders=archive.orders,
        )
        masks: dict[str, Selection] = {}
        notes = [*dict.fromkeys(archive.notes), *reader.notes]
        if archive.parts:
            notes.append(f"{listing(archive.part_names)} are joined, each with its name's role")
        if targets:
            taken = [*map(batch_argument, blueprint.sets), *sum(held.values(), ())]
            masks, more = read_masks(archive, dataset, taken, is_format_1)
            notes += more
        own = archive.recorded(Record(sources=held))
        return replace(dataset, masks=masks, notes=tuple(notes), record=own)


def _is_split_open(blueprint: Blueprint) -> bool:
    """Whether whole samples are split, and the spec does not say how."""
    is_stated = blueprint.train.annotations.keys() & {"order_by", "split_by"}
    return not (is_stated or framings(blueprint) or blueprint.queries)


def edges_in(archive: Archive, name: str) -> Array:
    """[2, E], from such an array, from one for each end, or from a list of pairs [E, 2]."""
    parts = [archive.numbers(source) for source in archive.sources(name)]
    is_pair = len(parts) == 2 and parts[0].shape == parts[1].shape
    edges = np.stack(parts) if is_pair else parts[0]
    if len(parts) == 1 and edges.ndim == 2 and len(edges) != 2 == edges.shape[1]:
        edges = edges.T
    if edges.ndim != 2 or len(edges) != 2 or not (is_pair or len(parts) == 1):
        shapes = " and ".join(str(list(part.shape)) for part in parts)
        raise Refusal(
            Code.DATA_SHAPE,
            f"the edges `{name}` have the shape {shapes}, but need [2, E] or [E, 2]",
            "put the sources in row 0 and the targets in row 1",
        )
    return edges


def _annotation(archive: Archive, option: str, sizes: Mapping[str | None, int]) -> Annotation:
    """Its length tells whether it is of the samples, or of the outputs' rows."""
    names = archive.sources(option)
    arrays = [np.atleast_1d(archive.values(name)) for name in names]
    rows = None if len(arrays[0]) == sizes[None] else shared_rows(archive.blueprint, option)
    for name, array in zip(names, arrays, strict=True):
        if len(array) != sizes[rows] or (option == "weight_by" and array.size != len(array)):
            remedy = f"give one value for each of the {sizes[None]} samples"
            if rows:
                remedy += f", or for each of the {sizes[rows]} elements of `{rows}`"
            message = f"the array `{name}`, for `{option}`, has the shape {list(array.shape)}"
            raise Refusal(Code.DATA_SHAPE, message, remedy)
    return Annotation(rows, np.hstack([annotation_values(option, array) for array in arrays]))


def _batch(archive: Archive, name: str) -> Array:
    batch = archive.numbers(name)
    if batch.ndim != 1:
        message = f"the array `{name}` has the shape {list(batch.shape)}"
        raise Refusal(Code.DATA_SHAPE, message, "give one index for each element")
    return indices(batch, name, len(batch) + EMPTY_OWNERS, "or fewer samples or parent elements")


def _sizes(
    archive: Archive,
    fields: Sequence[Field],
    arrays: Mapping[str, Array],
    batches: Mapping[str, Array],
) -> dict[str | None, int]:
    """The rows of each set and edges domain, and the number of samples under None."""
    blueprint = archive.blueprint
    claims: list[tuple[str | None, str, int]] = [
        *((name, batch_argument(name), len(batch)) for name, batch in batches.items()),
        *((name, name, arrays[name].shape[1]) for name in blueprint.edges),
        *((field.rows, field.name, len(arrays[field.name])) for field in fields),
    ]
    if "num_samples" in archive.names:
        claims.append((None, "num_samples", _num_samples(archive)))
    sizes: dict[str | None, int] = {}
    witness: dict[str | None, str] = {}
    for rows, name, size in claims:
        witness.setdefault(rows, name)
        if sizes.setdefault(rows, size) != size:
            raise Refusal(
                Code.DATA_SHAPE,
                f"`{name}` has {size} rows, but `{witness[rows]}` has {sizes[rows]}",
                f"both need one row for each {f'element of `{rows}`' if rows else 'sample'}",
            )
    for name in blueprint.sets:
        if name not in sizes:
            raise Refusal(
                Code.DATA_MISSING,
                f"no array says how many elements `{name}` has",
                f"add `{batch_argument(name)}`, the sample or parent of each element",
            )
    at_top = [batch for name, batch in batches.items() if not blueprint.sets[name].within]
    sizes.setdefault(None, 1 + max((int(batch.max(initial=0)) for batch in at_top), default=0))
    if not sizes[None]:
        raise Refusal(Code.DATA_MISSING, "the file holds no samples", "add at least one")
    return sizes


def _num_samples(archive: Archive) -> int:
    count = archive.numbers("num_samples")
    if count.size != 1:
        message = f"the array `num_samples` has the shape {list(count.shape)}"
        raise Refusal(Code.DATA_SHAPE, message, "give one number, or leave it out")
    fine = (count >= 0) & (count <= MOST_SAMPLES)
    require(fine, count, "num_samples", "give the number of samples, or leave it out")
    return int(count.item())


def _parents(
    blueprint: Blueprint, name: str, batches: Mapping[str, Array], sizes: Mapping[str | None, int]
) -> Array:
    within = blueprint.sets[name].within
    owners = f"elements of `{within}`" if within else "samples"
    if name in batches:
        return indices(batches[name], batch_argument(name), sizes[within], owners)
    if sizes[within] != 1:
        raise Refusal(
            Code.DATA_MISSING,
            f"the file holds {sizes[within]} {owners}, but no array `{batch_argument(name)}`",
            f"add it: for each element of `{name}`, which of the {owners} it belongs to",
        )
    return np.zeros(sizes[name], dtype=np.int64)
