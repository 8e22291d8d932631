"""A series as a data set with a sample at each moment, none of which is stored."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gdldsl.blueprint.names import batch_argument
from gdldsl.blueprint.series import stride
from gdldsl.data.arrays import BLOCK_NUMBERS, Array
from gdldsl.data.batches import Gatherer
from gdldsl.data.compositions import Counts, compositions, counted_kinds
from gdldsl.data.dataset import Annotation, Dataset, Subset, Targets
from gdldsl.data.fields import Field
from gdldsl.data.lexicon import Coded
from gdldsl.data.series.targets import over_windows, summarized
from gdldsl.data.series.windows import FrameWindow, windows_of
from gdldsl.diagnostics import Code, Span, counted, error

EXCERPT_ELEMENTS = 2**20


@dataclass(frozen=True)
class Series(Dataset):
    """The samples of `whole` are the trajectories, and its `frames` are [rows, moments, *frame].

    Each trajectory gives a sample for each of the `moments`, and they are numbered in that order.
    As for shards, there are no arrays, and a domain has one row for all of a sample's: enough to
    split it and plan batches. `part` gives any samples as an ordinary data set.
    """

    whole: Dataset = field(kw_only=True)
    moments: range = field(kw_only=True)

    @classmethod
    def of(cls, whole: Dataset, moments: range) -> "Series":
        count, total = len(moments), whole.num_samples * len(moments)
        rows_of = {output.name: whole.sample_of[output.rows] for output in whole.outputs}

        def by_sample(owners: Array, rows: Array) -> Array:
            return np.isin(np.arange(whole.num_samples), owners[rows]).repeat(count)

        return cls(
            whole.path,
            whole.blueprint,
            total,
            arrays={},
            shapes={g: np.broadcast_to(s[0], (total, len(s[0]))) for g, s in whole.shapes.items()},
            masks={
                role: {name: by_sample(rows_of[name], rows) for name, rows in selection.items()}
                for role, selection in whole.masks.items()
            },
            notes=whole.notes,
            widened=whole.widened,
            record=whole.record,
            annotations={
                option: Annotation(None, each.values.repeat(count, 0))
                for option, each in whole.annotations.items()
                if option != "weight_by"
            },
            whole=whole,
            moments=moments,
        )

    @cached_property
    def fields(self) -> list[Field]:
        """Those that were read."""
        return [f for f in (*self.inputs, *self.outputs) if f.name in self.whole.arrays]

    @cached_property
    def windows(self) -> dict[str, FrameWindow]:
        return windows_of(self.blueprint, self.fields)

    @cached_property
    def steps(self) -> int:
        """Of the rollout that each sample with targets begins."""
        return self.blueprint.train.rollout if self.fields[-1].is_target else 1

    def reach(self, *, targets: bool = False) -> range:
        """From the first offset that a sample holds, or holds as a target, to its last of all."""
        windows = self.windows.values()
        own = [window for window in windows if window.field.is_target and targets] or windows
        first = min(window.offsets.min() for window in own)
        return range(first, max(w.offsets.max() for w in windows) + self.steps)

    @property
    def needs(self) -> str:
        """For a message."""
        reach = self.reach()
        rollout = f", with its rollout of {self.steps} steps" if self.steps > 1 else ""
        return f"a sample takes {len(reach):,}: the offsets {reach[0]} to {reach[-1]}{rollout}"

    def require_samples(self) -> None:
        """Raises GdlError."""
        if not self.moments:
            length = min(self.whole.dense(name).shape[1] for name in self.windows)
            remedy = "give a longer series, or offsets that are nearer together"
            if self.path.lower().endswith(".npz"):
                remedy += "; an array has its rows first, and then its moments"
            message = f"the series has {counted(length, 'moment')}, and {self.needs}"
            raise error(Code.DATA_SHAPE, message, Span(self.path), remedy)

    def known(self, name: str) -> Array:
        """bool [rows, moments, *frame]: where the series of that field has a value."""
        return self.windows[name].field.known(self.whole.dense(name))

    def known_length(self, name: str) -> int:
        """Its moments up to the last that has any value."""
        known = self.known(name)
        moments = np.flatnonzero(known.any((0, *range(2, known.ndim))))
        return int(moments.max(initial=-1)) + 1

    @cached_property
    def _first_known(self) -> dict[str, Array]:
        """[rows, *frame] for each input that may be absent: the moment of each first value."""
        known = {name: self.known(name) for name, w in self.windows.items() if w.field.is_optional}
        return {name: np.where(x.any(1), x.argmax(1), x.shape[1]) for name, x in known.items()}

    def never_known(self, name: str, rows: Array, moments: Array) -> Array:
        """bool [rows, *frame]: the cells of such an input that have had no value by the `moments`.

        A rollout from there keeps them absent, as land is among temperatures of the sea.
        """
        return (moments < self._first_known[name][rows].T).T

    def located(self, samples: Array) -> tuple[Array, Array]:
        """The trajectory and the moment of each."""
        trajectories, places = np.divmod(samples, len(self.moments))
        return trajectories, self.moments.start + places

    @cached_property
    def sample_of(self) -> dict[str | None, Array]:
        return dict.fromkeys(self.whole.sample_of, np.arange(self.num_samples))

    @cached_property
    def size_of(self) -> Array:
        return np.zeros(self.num_samples, dtype=np.int64)

    @cached_property
    def elements(self) -> Array:
        return self.whole.elements.repeat(len(self.moments))

    @cached_property
    def targets(self) -> dict[str, Targets]:
        return {output.name: self._targets(output) for output in self.outputs}

    def _targets(self, output: Field) -> Targets:
        whole, window = self.whole, self.windows.get(output.name)
        values = whole.dense(output.name) if window else whole.dense(output.name)[:, None]
        by_moment = summarized(values, output, whole.sample_of[output.rows], whole.num_samples)
        if window:
            return over_windows(by_moment, window.offsets, self.moments, self.steps)
        own = self.steps * by_moment.counts, self.steps * by_moment.sums, by_moment.maxima
        return Targets(*(x.repeat(len(self.moments)) for x in own))

    @cached_property
    def compositions(self) -> Counts:
        if not (counted_kinds(self.blueprint) or any(f.is_optional for f in self.inputs)):
            return {}
        own = [compositions(part) for _, part in self.parts(np.arange(self.num_samples))]
        return {name: np.concatenate([each[name] for each in own]) for name in own[0]}

    @cached_property
    def _gatherer(self) -> Gatherer:
        return Gatherer(self.whole)

    def part(self, trajectories: Array, moments: Array) -> Dataset:
        """The samples at these `moments` of these `trajectories`, in memory."""
        whole, structure = self.whole, self._gatherer.structure(trajectories)
        part = Dataset(
            self.path,
            self.blueprint,
            len(moments),
            {name: structure.arguments[name] for name in self.blueprint.edges},
            {name: structure.arguments[batch_argument(name)] for name in self.blueprint.sets},
            {grid: shapes[trajectories] for grid, shapes in whole.shapes.items()},
            widened=self.widened,
            record=self.record,
        )
        rows, owners = structure.rows, part.sample_of

        def taken(of: Field, values: Array) -> Array:
            if window := self.windows.get(of.name):
                return window.at(values, rows[of.rows], moments[owners[of.rows]])
            return values[rows[of.rows]]

        def each(held: Mapping[str, Array]) -> dict[str, Array]:
            return {f.name: taken(f, held[f.name]) for f in self.fields if f.name in held}

        others = [f.name for f in self.fields if f.has_other]
        codes = each({name: np.asarray(whole.coded[name].codes) for name in others})
        weights = whole.annotations.get("weight_by")
        return replace(
            part,
            arrays={**part.arrays, **each({f.name: whole.dense(f.name) for f in self.fields})},
            probabilities=each(whole.probabilities),
            coded={name: Coded(whole.coded[name].words, codes[name]) for name in others},
            annotations={"weight_by": replace(weights, values=weights.values[rows[weights.rows]])}
            if weights
            else {},
        )

    def rows_in(self, trajectories: Array) -> Mapping[str | None, Array]:
        """For each domain, the row of `whole` that each row of such a `part` is of."""
        return self._gatherer.structure(trajectories).rows

    def parts(self, samples: Array) -> Iterator[tuple[Array, Dataset]]:
        """Some of the `samples` at a time, so that memory does not grow with their number."""
        count = max(int(BLOCK_NUMBERS / self.whole.elements.max()), 1)
        for start in range(0, len(samples), count):
            own = samples[start : start + count]
            yield own, self.part(*self.located(own))

    def tiles(self, samples: Array) -> "Tiles":
        """Of the ascending `samples`, as few as hold all their targets."""
        step, (trajectories, _) = stride(self.blueprint), self.located(samples)
        is_first = (np.diff(samples, prepend=-2) > 1) | (np.diff(trajectories, prepend=-1) > 0)
        starts, run = np.flatnonzero(is_first), is_first.cumsum() - 1
        places = np.arange(len(samples)) - starts[run]
        lengths = np.diff(starts, append=len(samples))[run]
        kept = (places % step == 0) | (places == lengths - 1)
        return Tiles(samples[kept], places[kept], lengths[kept], step)

    def held(self, subsets: Sequence[Subset], *, targets: bool = False) -> Array:
        """bool [trajectories, moments]: those within the reach of the samples of `subsets`."""
        reach, length = self.reach(targets=targets), self.moments.stop + self.reach().stop - 1
        changes = np.zeros((self.whole.num_samples, max(length, self.moments.stop) + 1), np.int64)
        for subset in subsets:
            trajectories, moments = self.located(subset.samples())
            changes[trajectories, moments + reach.start] += 1
            changes[trajectories, moments + reach.stop] -= 1
        return changes.cumsum(1)[:, :length] > 0

    def word_counts(self, of: Field, training: Subset) -> Counter[str]:
        """Of a category whose classes come from the data. Each moment counts once."""
        coded, held = self.whole.coded[of.name], self.held([training])
        codes, held = np.asarray(coded.codes), held[self.whole.sample_of[of.rows]]
        if of.name not in self.windows:
            return Counter(coded.counts(held.max(1)))
        length = min(held.shape[1], codes.shape[1])
        return Counter(Coded(coded.words, codes[:, :length][held[:, :length]]).counts())


@dataclass(frozen=True)
class Tiles:
    """`samples` that lie `stride` apart, but for the last of each run of consecutive ones.

    Each has its place within that run, and the run's length.
    """

    samples: Array
    places: Array
    lengths: Array
    stride: int

    @property
    def repeated(self) -> Array:
        """How many of each one's first targets the one before it holds too."""
        return -self.places % self.stride

    def jittered(self, random: np.random.Generator) -> Array:
        """Each moved within a stride by itself, since a series may have that very period."""
        by = random.integers(self.stride, size=len(self.samples))
        return self.samples - self.places + (self.places + by) % self.lengths


def excerpt(dataset: Dataset) -> Dataset:
    """Of a series, some samples from all over it in memory. Other data stays as it is."""
    if not isinstance(dataset, Series):
        return dataset
    dataset.require_samples()
    count = max(int(EXCERPT_ELEMENTS / dataset.whole.elements.max()), 2)
    samples = np.unique(np.linspace(0, dataset.num_samples - 1, count).astype(np.int64))
    return dataset.part(*dataset.located(samples))
