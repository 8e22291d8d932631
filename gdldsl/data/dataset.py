"""A whole data set in memory, as every reader returns it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gdldsl.blueprint.localities import AllPairs, Nearest
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, Ragged, Rows, in_blocks
from gdldsl.data.coordinates import CellOrder
from gdldsl.data.fields import Field, input_fields, output_fields
from gdldsl.data.lexicon import Coded
from gdldsl.data.record import Record
from gdldsl.diagnostics import GdlError

Selection = Mapping[str, Array]
"""For each output, which of its rows count: bool [rows]."""

ROLES = ("train", "valid", "test")
NEIGHBOURS = 64  # assumed within a radius, to judge the memory of a batch


@dataclass(frozen=True)
class Targets:
    """How many known targets each row of an output has, their sum and their maximum: [rows]."""

    counts: Array
    sums: Array
    maxima: Array


@dataclass(frozen=True)
class Annotation:
    """float64 [rows, columns], for the elements of `rows`, or for the samples (None)."""

    rows: str | None
    values: Array


@dataclass(frozen=True)
class Dataset:
    """All samples as one batch, with the rows in the order of the file.

    `arrays` has each input, each edges domain and, if they were read, the outputs. `parents` gives
    each element of each set its sample, or its element of the parent set. `shapes` gives each
    grid of any size its shape in each sample, [samples, axes]. `masks` has the file's own split,
    by role and then by output. `notes` tell the user how the file was understood. `widened` names
    the fields that reach the model in float64, `is_precise` targets aside. `weights` has, for the
    outputs whose samples do not weigh the same in the loss, each sample's factor: [samples].
    `annotations` has what the `train` block's sources hold, by their option.
    `probabilities` has those of the categories whose targets are such, laid out as logits are.
    `ids` has, for the sets and the samples (None) that the files name, each row's id as text.
    `added` counts the last rows of a domain that reading made up, as the reverses of edges.
    `unreadable` tells why a sample has no inputs. Such a one only keeps its place.
    `cell_orders` has the grids whose cells the file has in another order.
    `coded` has each `category(n, other=true)` as it was read, to give it other classes.
    `config_types` has, if the samples are frames of atoms, each one's `config_type` or "".
    """

    path: str
    blueprint: Blueprint
    num_samples: int
    arrays: Mapping[str, Rows]
    parents: Mapping[str, Array] = field(default_factory=dict)
    shapes: Mapping[str, Array] = field(default_factory=dict)
    masks: Mapping[str, Selection] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    widened: frozenset[str] = frozenset()
    record: Record = field(default_factory=Record)
    weights: Mapping[str, Array] = field(default_factory=dict)
    annotations: Mapping[str, Annotation] = field(default_factory=dict)
    probabilities: Mapping[str, Array] = field(default_factory=dict)
    ids: Mapping[str | None, Array] = field(default_factory=dict)
    added: Mapping[str | None, int] = field(default_factory=dict)
    coded: Mapping[str, Coded] = field(default_factory=dict)
    cell_orders: Mapping[str, CellOrder] = field(default_factory=dict)
    unreadable: Mapping[int, GdlError] = field(default_factory=dict)
    config_types: Array | None = None

    @cached_property
    def inputs(self) -> list[Field]:
        fields = self.record.worded(input_fields(self.blueprint))
        return [replace(f, is_wide=f.name in self.widened) for f in fields]

    @cached_property
    def outputs(self) -> list[Field]:
        fields = self.record.worded(output_fields(self.blueprint))
        return [replace(f, is_wide=f.name in self.widened) for f in fields]

    @cached_property
    def sample_of(self) -> dict[str | None, Array]:
        """For each set, each edges domain and the samples (None), every row's sample: [rows]."""
        samples: dict[str | None, Array] = {None: np.arange(self.num_samples)}
        for name, domain in self.blueprint.sets.items():
            samples[name] = samples[domain.within][self.parents[name]]
        for name, edges in self.blueprint.edges.items():
            samples[name] = samples[edges.source][self.dense(name)[0]]
        return samples

    def annotated_rows(self, annotation: Annotation, output: Field) -> Array:
        """For each row of `output`, its row of `annotation`."""
        return np.arange(len(annotation.values)) if annotation.rows else self.sample_of[output.rows]

    def dense(self, name: str) -> Array:
        """The array of edges, or of any field that no text column can fill."""
        array = self.arrays[name]
        assert not isinstance(array, Ragged)
        return array

    @cached_property
    def size_of(self) -> Array:
        """[samples]: equal for the samples whose grids are, and which can thus share a batch."""
        if not self.shapes:
            return np.zeros(self.num_samples, dtype=np.int64)
        sides = np.hstack(list(self.shapes.values()))
        return np.unique(sides, axis=0, return_inverse=True)[1].ravel()

    @cached_property
    def elements(self) -> Array:
        """[samples]: the elements of each one's largest field, with sets at their mean size.

        The pairs that a search finds, and those of `order=2`, count as such a field.
        """
        blueprint = self.blueprint
        means = {name: len(rows) / self.num_samples for name, rows in self.sample_of.items()}
        elements = np.full(self.num_samples, max(means.values()))
        for site in (each.site for each in blueprint.fields):
            grid = blueprint.lookup.grid_of(site)
            cells = self.shapes[grid].prod(1) if grid and grid in self.shapes else 1
            elements = elements.clip(means[site.rows] * blueprint.lookup.elements(site) * cells)
        rows_of = {field.name: field.site.rows for field in blueprint.inputs}
        paired: list[str | None] = [*blueprint.paired_sets]
        for search in blueprint.searches:
            if isinstance(search, AllPairs):
                paired.append(rows_of[search.points])
                continue
            neighbours = search.k if isinstance(search, Nearest) else NEIGHBOURS
            elements = elements.clip(means[rows_of[search.points]] * neighbours)
        for name in paired:
            elements = elements.clip(
                np.square(np.bincount(self.sample_of[name])).sum() / self.num_samples
            )
        return elements

    @cached_property
    def targets(self) -> dict[str, Targets]:
        return {o.name: summary_of(self.arrays[o.name], o) for o in self.outputs}

    @cached_property
    def labelled(self) -> Selection:
        """The rows that hold at least one target."""
        return {name: targets.counts > 0 for name, targets in self.targets.items()}


@dataclass(frozen=True)
class Subset:
    """The targets of `dataset` that play one role."""

    dataset: Dataset
    selection: Selection

    def samples(self, *outputs: Field) -> Array:
        """The samples with a selected row of one of `outputs` (default: any), ascending."""
        chosen = np.zeros(self.dataset.num_samples, dtype=bool)
        for output in outputs or self.dataset.outputs:
            chosen[self.dataset.sample_of[output.rows][self.selection[output.name]]] = True
        return np.flatnonzero(chosen)

    def size(self, *, by_samples: bool = False) -> int:
        """The number of samples; else of rows, if the data is one sample."""
        if by_samples or self.dataset.num_samples > 1:
            return len(self.samples())
        return sum(int(rows.sum()) for rows in self.selection.values())

    def targets(self, output: Field, rows: Array) -> Array:
        """The targets in `rows`, with those outside the selection marked as missing."""
        values = self.dataset.arrays[output.name][rows]
        values = values.astype(np.float64 if values.dtype == np.float64 else output.model_type, "C")
        values[~self.selection[output.name][rows]] = output.absent
        return values


def summary_of(values: Rows, output: Field) -> Targets:
    targets = Targets(np.zeros(len(values), np.int64), np.zeros(len(values)), np.zeros(len(values)))
    for rows, block in in_blocks(values):
        flat = block.reshape(len(rows), -1).astype(np.float64)
        known = output.known(flat)
        targets.counts[rows] = known.sum(1)
        targets.sums[rows] = flat.sum(1, where=known)
        targets.maxima[rows] = flat.max(1, where=known, initial=-np.inf)
    return targets
