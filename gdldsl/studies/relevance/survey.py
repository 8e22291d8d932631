"""A first pass over the data: which samples to explain, and which give the replacements."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gdldsl.blueprint.model import Input
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.hashing import mixed
from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.diagnostics import Code, Span, error
from gdldsl.studies.relevance.links import without_queries
from gdldsl.studies.relevance.parts import ADDED, Part
from gdldsl.studies.relevance.poses import Pose, samples_of
from gdldsl.studies.relevance.replacements import Pool
from gdldsl.studies.relevance.request import Request, chosen

DONORS = 64  # samples whose values replace those of all others
DONATED_NUMBERS = 2**24


@dataclass(frozen=True)
class Survey:
    is_wanted: Array  # bool [samples]
    is_asked: Array  # bool [rows]
    largest: int  # the most units of a sample that is wanted
    donors: Sequence[Batch]
    last: Dataset

    @classmethod
    def of(
        cls, parts: Iterable[Part], request: Request, units: Sequence[Input], rows: str | None
    ) -> "Survey":
        """`rows` is the domain that the request's rows are of. Raises GdlError."""
        readable, sizes, owners = [], [], []
        donors: dict[int, Batch] = {}
        for part in parts:
            data, numbers = part.data, part.numbers[None]
            readable.append(~np.isin(np.arange(data.num_samples), list(data.unreadable)))
            sizes.append(_sizes(data, units))
            own = np.stack([part.numbers[rows], numbers[data.sample_of[rows]]])
            owners.append(own[:, own[0] != ADDED])
            # The least hashes are a random choice that needs no count of the samples beforehand.
            samples, keys = samples_of(data), mixed(request.seed, numbers)
            size = _sizes(data, data.blueprint.inputs).mean()
            most = int(np.clip(DONATED_NUMBERS // max(size, 1), 2, DONORS))
            places = np.flatnonzero(readable[-1])
            for at in places[np.argsort(keys[places])[:most], None]:
                donors[int(keys[at[0]])] = samples.batch(at)
            donors = dict(sorted(donors.items())[:most])
        is_wanted, (numbers, samples_of_rows) = np.concatenate(readable), np.hstack(owners)
        is_wanted &= chosen(request.samples, len(is_wanted), "sample", "--samples")
        is_asked = chosen(request.rows, int(numbers.max(initial=-1)) + 1, "row", "--rows")
        is_wanted &= np.isin(np.arange(len(is_wanted)), samples_of_rows[is_asked[numbers]])
        if not is_wanted.any():
            remedy = "choose `--samples` that can be read, and that hold any `--rows`"
            raise error(Code.ARGUMENT, "no sample is left to explain", Span(data.path), remedy)
        largest = int(np.concatenate(sizes)[is_wanted].max())
        return cls(is_wanted, is_asked, largest, list(donors.values()), data)

    def pools(
        self, inputs: Sequence[Input], factors: Factors, dtypes: dict[str, torch.dtype]
    ) -> dict[str, Pool]:
        samples, donors = samples_of(self.last), self.donors if inputs else ()
        poses = [Pose.of(without_queries(donor), samples, factors) for donor in donors]
        return {field.name: Pool(poses, field, dtypes) for field in inputs}


def _sizes(data: Dataset, fields: Sequence[Input]) -> Array:
    """[samples]: the numbers that each has in these `fields`."""
    domains, total = data.blueprint.lookup, np.zeros(data.num_samples, np.int64)
    for field in fields:
        rows = np.bincount(data.sample_of[field.site.rows], minlength=data.num_samples)
        sides = data.shapes.get(domains.grid_of(field.site) or "", np.ones((1, 1), int))
        total += rows * math.prod(domains.shape(field.site, field.typed)) * sides.prod(1)
    return total
