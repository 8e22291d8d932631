"""A whole data set in memory, as every reader returns it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import NO_CLASS, Field, output_fields

Array = NDArray[Any]
Selection = Mapping[str, Array]
"""For each output, which of its rows count: bool [rows]."""

ROLES = ("train", "valid", "test")


@dataclass(frozen=True)
class Dataset:
    """All samples as one batch, with the rows in the order of the file.

    `arrays` has each input, each edges domain and, if they were read, the outputs. `parents` gives
    each element of each set its sample, or its element of the parent set. `masks` has the file's
    own split, by role and then by output. `notes` tell the user how the file was understood.
    """

    path: str
    blueprint: Blueprint
    num_samples: int
    arrays: Mapping[str, Array]
    parents: Mapping[str, Array] = field(default_factory=dict)
    masks: Mapping[str, Selection] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @cached_property
    def outputs(self) -> list[Field]:
        return output_fields(self.blueprint)

    @cached_property
    def sample_of(self) -> dict[str | None, Array]:
        """For each set, each edges domain and the samples (None), every row's sample: [rows]."""
        samples: dict[str | None, Array] = {None: np.arange(self.num_samples)}
        for name, domain in self.blueprint.sets.items():
            samples[name] = samples[domain.within][self.parents[name]]
        for name, edges in self.blueprint.edges.items():
            samples[name] = samples[edges.source][self.arrays[name][0]]
        return samples

    def known(self, output: Field) -> Array:
        """Which targets of `output` are there: bool [rows, numbers in a row]."""
        values = self.arrays[output.name].reshape(-1, output.size)
        return values != NO_CLASS if output.classes else ~np.isnan(values)

    @cached_property
    def labelled(self) -> Selection:
        """The rows that hold at least one target."""
        return {output.name: self.known(output).sum(1) > 0 for output in self.outputs}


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

    def targets(self, output: Field, rows: Array) -> Array:
        """The targets in `rows`, with those outside the selection marked as missing."""
        values = self.dataset.arrays[output.name][rows]
        values[~self.selection[output.name][rows]] = NO_CLASS if output.classes else np.nan
        return values
