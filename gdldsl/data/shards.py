"""A folder of NPZ files as one data set, of which only a summary stays in memory."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.series import framings
from gdldsl.data.annotations import SAMPLE_TIMES, per_element
from gdldsl.data.arrays import Array, values_of
from gdldsl.data.checksums import checksum, data_checksum
from gdldsl.data.compositions import Counts, compositions
from gdldsl.data.dataset import Annotation, Dataset, Selection, Subset, Targets
from gdldsl.data.formats.atoms.xyz import is_xyz
from gdldsl.data.formats.shard_files import series_file, shard_files
from gdldsl.data.formats.tables.notes import missing_target_notes, missing_targets, target_counts
from gdldsl.data.reading import read_dataset
from gdldsl.data.record import Record
from gdldsl.data.series.dataset import Series
from gdldsl.diagnostics import Code, Span, error, listing

INDEX_BYTES = 24  # for each row, to gather it into batches


@dataclass(frozen=True)
class Shard:
    """One file, in groups: the rows of a domain that share their sample and their masks."""

    path: Path
    stamp: tuple[int, int]
    size: int  # in memory, in bytes
    fingerprint: str
    rows: Mapping[str | None, int]  # of each domain
    sample_of: Mapping[str | None, Array]  # each group's, for the samples and the outputs' domains
    targets: Mapping[str, Targets]
    masks: Mapping[str, Selection]
    elements: Array
    shapes: Mapping[str, Array]
    compositions: Counts
    wanted: Mapping[str, int]  # the targets of each output, known or not
    notes: tuple[str, ...]
    annotations: Mapping[str, Array]
    soft: frozenset[str]  # the outputs whose targets are probabilities


@dataclass(frozen=True)
class Shards(Dataset):
    """It has no arrays, and the shards' groups for rows: enough to split it, and plan batches."""

    shards: Sequence[Shard] = ()
    read: Callable[[Path], Dataset] = field(kw_only=True)

    @cached_property
    def firsts(self) -> dict[str | None, Array]:
        """For each domain, where each shard's true rows begin among all: [shards + 1]."""
        return {d: np.cumsum([0, *(s.rows[d] for s in self.shards)]) for d in self.shards[0].rows}

    @cached_property
    def sample_of(self) -> dict[str | None, Array]:
        placed = list(zip(self.shards, self.firsts[None], strict=False))
        return {
            domain: np.concatenate([shard.sample_of[domain] + first for shard, first in placed])
            for domain in self.shards[0].sample_of
        }

    @cached_property
    def elements(self) -> Array:
        return np.concatenate([shard.elements for shard in self.shards])

    @cached_property
    def targets(self) -> dict[str, Targets]:
        return {
            name: Targets(*np.hstack([[*vars(s.targets[name]).values()] for s in self.shards]))
            for name in self.shards[0].targets
        }

    def shard_of(self, samples: Array) -> Array:
        return np.searchsorted(self.firsts[None], samples, side="right") - 1

    def part(self, subset: Subset, index: int) -> Subset:
        """What `subset` selects of one shard, which this reads."""
        shard = self.shards[index]
        dataset = self.read(shard.path)
        if _stamp(shard.path) != shard.stamp:
            message, remedy = "this shard changed during training", "leave the data as it is"
            raise error(Code.FILE, message, Span(str(shard.path)), remedy)
        selection = {}
        for output in self.outputs:
            first = np.searchsorted(self.sample_of[output.rows], self.firsts[None][index])
            groups = _groups(dataset, output.rows)[1]
            selection[output.name] = subset.selection[output.name][first + groups]
        return Subset(dataset, selection)


def parts_of(dataset: Dataset) -> Iterator[Dataset]:
    """Its samples in memory, in order: all at once, or a shard at a time."""
    if isinstance(dataset, Shards):
        return (dataset.read(shard.path) for shard in dataset.shards)
    return iter([dataset])


def selected_parts(subset: Subset) -> Iterator[Subset]:
    """`parts_of`, each with its share of the selection."""
    dataset = subset.dataset
    if isinstance(dataset, Shards):
        return (dataset.part(subset, index) for index in range(len(dataset.shards)))
    return iter([subset])


def converted(dataset: Dataset, convert: Callable[[Dataset], Dataset]) -> Dataset:
    """`convert(dataset)`; of shards, that of each one whenever it is read."""
    if not isinstance(dataset, Shards):
        return convert(dataset)
    original, shards = dataset.read, []

    def read(path: Path) -> Dataset:
        return convert(original(path))

    for shard in dataset.shards:
        part = read(shard.path)
        shards.append(replace(_summary(shard.path, part), stamp=shard.stamp))
    return replace(dataset, shards=shards, read=read, record=part.record)


def all_compositions(dataset: Dataset) -> Counts:
    if isinstance(dataset, Shards):
        own = [shard.compositions for shard in dataset.shards]
        return {name: np.concatenate([each[name] for each in own]) for name in own[0]}
    return dataset.compositions if isinstance(dataset, Series) else compositions(dataset)


def read_for_training(
    path: Path,
    blueprint: Blueprint,
    bound: Collection[str] = (),
    wide: bool = False,
    record: Record | None = None,
    entries: Sequence[Path] = (),
) -> Dataset:
    """`read_dataset`, but a folder of shards is checked and summarized one file at a time.

    Of a folder, only the `entries` are read if any are given.
    """
    files = [file for each in entries or [path] for file in shard_files(each, blueprint) or [each]]
    read: Callable[..., Dataset] = partial(
        read_dataset, blueprint=blueprint, bound=bound, wide=wide
    )
    if len(files) == 1 or framings(blueprint):
        return read(series_file(path, files), record=record)
    if all(map(is_xyz, files)):
        return read(path, record=record, files=files)
    shards: list[Shard] = []
    for file in files:
        dataset = read(file, record=record)
        record = dataset.record
        shards.append(_summary(file, dataset))
    read = partial(read, record=record)
    if any(file.suffix.lower() != ".npz" for file in files):
        read = cache(read)  # text is too slow to parse again for each epoch
    first = shards[0]
    for shard in shards:
        if (own := _mask_names(shard)) != (wanted := _mask_names(first)):
            message = (
                f"this shard has {listing(own) or 'no masks'}, "
                f"but `{first.path.name}` has {listing(wanted) or 'none'}"
            )
            remedy = "give all shards the same masks, or none"
            raise error(Code.DATA_SPLIT, message, Span(str(shard.path)), remedy)
        if odd := sorted((shard.annotations.keys() ^ first.annotations.keys()) - {SAMPLE_TIMES}):
            message = f"only one of this shard and `{first.path.name}` has the source of `{odd[0]}`"
            raise error(Code.DATA_MISSING, message, Span(str(shard.path)), "add it to the other")
    return Shards(
        str(path),
        blueprint,
        sum(shard.rows[None] for shard in shards),
        arrays={},
        shapes={grid: np.concatenate([s.shapes[grid] for s in shards]) for grid in first.shapes},
        masks={
            role: {name: np.concatenate([s.masks[role][name] for s in shards]) for name in names}
            for role, names in first.masks.items()
        },
        notes=_notes(shards),
        record=dataset.record,
        annotations={
            name: Annotation(None, np.concatenate([s.annotations[name] for s in shards]))
            for name in first.annotations.keys() - {"weight_by"}
            if all(name in shard.annotations for shard in shards)
        },
        probabilities={name: np.zeros(0) for shard in shards for name in sorted(shard.soft)},
        shards=shards,
        read=read,
    )


def _notes(shards: Sequence[Shard]) -> tuple[str, ...]:
    """Each shard's once, and the missing targets of all together."""
    wanted = {name: sum(s.wanted[name] for s in shards) for name in shards[0].wanted}
    known = {name: sum(int(s.targets[name].counts.sum()) for s in shards) for name in wanted}
    return (
        *dict.fromkeys(note for s in shards for note in s.notes),
        *missing_target_notes(wanted, known),
    )


def _mask_names(shard: Shard) -> list[str]:
    return sorted(f"{name}_{role}_mask" for role, names in shard.masks.items() for name in names)


def _groups(dataset: Dataset, domain: str | None) -> tuple[Array, Array]:
    """The first row of each group, and the group of each row. Groups are in order of sample."""
    keys = dataset.sample_of[domain]
    for output in (output for output in dataset.outputs if output.rows == domain):
        masks = [masks[output.name] for masks in dataset.masks.values() if output.name in masks]
        if masks:  # a row has one role at most
            roles = sum(role * mask for role, mask in enumerate(masks, 1))
            keys = np.unique(keys * (len(masks) + 1) + roles, return_inverse=True)[1]
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    return firsts, groups


def _summary(path: Path, dataset: Dataset) -> Shard:
    domain_of = {output.name: output.rows for output in dataset.outputs}
    grouped = {domain: _groups(dataset, domain) for domain in (None, *domain_of.values())}
    targets = {}
    for name, of_rows in dataset.targets.items():
        firsts, groups = grouped[domain_of[name]]
        maxima = np.full(len(firsts), -np.inf)
        np.maximum.at(maxima, groups, of_rows.maxima)
        counts, sums = (np.bincount(groups, x) for x in (of_rows.counts, of_rows.sums))
        targets[name] = Targets(counts, sums, maxima)
    for name, annotation in dataset.annotations.items():
        if annotation.rows and name != "weight_by":
            raise per_element(name, annotation.rows).at(Span(str(path)))
    rows = {domain: len(samples) for domain, samples in dataset.sample_of.items()}
    return Shard(
        path=path,
        stamp=_stamp(path),
        size=sum(
            values_of(each).nbytes
            for each in (*dataset.arrays.values(), *dataset.probabilities.values())
        )
        + INDEX_BYTES * sum(rows.values()),
        fingerprint=fingerprint(dataset),
        rows=rows,
        sample_of={d: dataset.sample_of[d][firsts] for d, (firsts, _) in grouped.items()},
        targets=targets,
        masks={
            role: {name: mask[grouped[domain_of[name]][0]] for name, mask in masks.items()}
            for role, masks in dataset.masks.items()
        },
        elements=dataset.elements,
        shapes=dataset.shapes,
        compositions=compositions(dataset),
        wanted=target_counts(dataset, {}),
        notes=tuple(note for note in dataset.notes if note not in missing_targets(dataset, {})),
        annotations={name: each.values for name, each in dataset.annotations.items()},
        soft=frozenset(dataset.probabilities),
    )


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def fingerprint(dataset: Dataset) -> str:
    """`data_checksum`, also of shards."""
    if isinstance(dataset, Shards):
        return checksum(np.frombuffer(s.fingerprint.encode(), np.uint8) for s in dataset.shards)
    return data_checksum(dataset.whole if isinstance(dataset, Series) else dataset)
