"""Training on `queries`: what each step asks, and which edges the model sees meanwhile."""

import math
from collections.abc import Mapping
from dataclasses import replace
from zlib import crc32

import numpy as np

from gdldsl.data.arrays import Array, Rows
from gdldsl.data.dataset import Annotation, Subset
from gdldsl.data.links.non_edges import NonEdges
from gdldsl.data.links.twins import STEP_SHARE, Twins, is_read
from gdldsl.data.splits.folds import Fold
from gdldsl.data.splits.links import held_out_links, links_of
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.schedule import PLAIN, WITH_FANOUT, Schedule

FEWEST_UNSHOWN = 4096  # links in a step, of many that the model does not read
MOST_HIDDEN = 0.5  # of the training links, in one step


class LinkTask:
    """Turns the roles of a fold into data sets as the model may get them.

    The model never gets a held-out link. An epoch scores each training link once, in a step that
    hides it too. A link is all rows between two elements, in either direction.
    """

    def __init__(self, train: Subset, seed: int) -> None:
        self._data, self._selection, self._seed = train.dataset, train.selection, seed
        data, blueprint = self._data, train.dataset.blueprint
        self._twins = twins = Twins(data)
        self._held_out = held_out_links(twins, train.selection)
        self._links = np.flatnonzero(links_of(twins, train.selection))
        self._sample_of = np.zeros(twins.count, np.int64)
        self._rows: dict[str, tuple[Array, Array]] = {}  # those that train by link, and its first
        for name in blueprint.queries:
            self._sample_of[twins.link_of[name]] = data.sample_of[name]
            rows = self._selected(name, train)
            rows = rows[np.argsort(twins.link_of[name][rows], kind="stable")]
            firsts = np.searchsorted(twins.link_of[name][rows], np.arange(twins.count + 1))
            self._rows[name] = rows, firsts
        # Held-out edges may be drawn too, or their absence would shape the weights.
        asked = dict.fromkeys(str(o.rows) for o in data.outputs if o.name in data.record.drawn)
        self._non_edges = {name: self._non_edges_of(name, ~self._held_out) for name in asked}
        if blueprint.train.negatives and not asked:
            message = "`negatives` is set, but the data has a value for each output"
            remedy = "remove it; pairs are drawn only for a `category(2)` with no column"
            raise error(Code.TRAINING, message, Span(data.path), remedy)
        self.schedule = self._planned()

    def _non_edges_of(self, name: str, links: Array) -> NonEdges:
        """The pairs that are no row of these `links`, among the edges or in a held-out file."""
        data, link_of = self._data, self._twins.link_of
        both = (data.dense(n)[:, links[link_of[n]]] for n in (name, data.blueprint.queries[name]))
        if not (non_edges := NonEdges(data, name, np.hstack(list(both)))).count:
            message = f"every pair is in `{data.blueprint.queries[name]}`, so none is negative"
            remedy = "give the output a column of the edges to predict"
            raise error(Code.DATA_SPLIT, message, Span(data.path), remedy)
        return non_edges

    def _planned(self) -> Schedule:
        data, count = self._data, len(self._links)
        options, size = data.blueprint.train, math.ceil(STEP_SHARE * count)
        shown = [name for name in self._twins.hidden if is_read(data.blueprint, name)]
        if options.fanout:
            size = min(size, WITH_FANOUT.largest_batch)
        elif data.num_samples > PLAIN.smallest_batch:
            size = math.ceil(size * PLAIN.smallest_batch / data.num_samples)
        elif not shown:  # a step then costs what its pairs and the elements do
            size = min(size, max(FEWEST_UNSHOWN, *map(len, data.parents.values())))
        if shown and (options.batch_size or 0) > (most := math.ceil(MOST_HIDDEN * count)):
            message = (
                f"a step hides the edges that it scores, so a `batch_size` of "
                f"{options.batch_size:,} leaves the model few of the {count:,} in `{shown[0]}`"
            )
            raise error(Code.TRAINING, message, Span(data.path), f"make it {most:,} at most")
        options = options.model_copy(update={"batch_size": options.batch_size or size})
        return Schedule.plan(options, count, elements=1)

    def shuffled(self, random: np.random.Generator) -> Array:
        """The training links. A step's worth of them is a small share of a few samples' links."""
        links = random.permutation(self._links)
        rounds = np.arange(len(links)) // math.ceil(STEP_SHARE * len(links))
        places = random.permutation(self._data.num_samples)[self._sample_of[links]]
        return links[np.lexsort([places, rounds])]

    def step(self, links: Array, number: int) -> Subset:
        """Asks about `links`. Its negatives depend on the step's `number`, as resuming needs."""
        hidden, rows = self._held_out.copy(), {}
        hidden[links] = True
        for name, (by_link, firsts) in self._rows.items():
            counts = firsts[links + 1] - firsts[links]
            moves = firsts[links] - (counts.cumsum() - counts)
            rows[name] = by_link[np.arange(counts.sum()) + moves.repeat(counts)]
        random = np.random.default_rng([self._seed, number])
        negatives = self._data.blueprint.train.negatives or 1
        train = Subset(self._data, self._selection)
        return self._posed(train, hidden, rows, self._non_edges, negatives, random)

    def posed(self, fold: Fold) -> Fold:
        """The held-out roles as they are judged, and a typical step in place of training."""
        valid, test = self._judged(fold.valid), self._judged(fold.test)
        return Fold(self._typical_step(), valid, test, fold.unseen and self._judged(fold.unseen))

    def _typical_step(self) -> Subset:
        """What the scalings are fitted to, with links of all samples."""
        links = np.random.default_rng(self._seed).permutation(self._links)
        hides = any(is_read(self._data.blueprint, name) for name in self._twins.hidden)
        count = math.ceil(STEP_SHARE * len(links))
        return self.step(links[: count if hides else max(count, FEWEST_UNSHOWN)], 0)

    def _judged(self, subset: Subset) -> Subset:
        """Held-out rows, with a negative each that is the same for any model of this split."""
        rows = {name: self._selected(name, subset) for name in self._rows}
        non_edges = {
            name: self._non_edges_of(name, np.ones_like(self._held_out)) for name in self._non_edges
        }
        random = np.random.default_rng([crc32(own.tobytes()) for own in rows.values()])
        return self._posed(subset, self._held_out, rows, non_edges, 1, random)

    def _selected(self, name: str, subset: Subset) -> Array:
        chosen = np.zeros(len(self._data.sample_of[name]), bool)
        for output in (output for output in self._data.outputs if output.rows == name):
            chosen |= subset.selection[output.name]
        return np.flatnonzero(chosen)

    def _posed(
        self,
        subset: Subset,
        hidden: Array,
        rows: Mapping[str, Array],
        non_edges: Mapping[str, NonEdges],
        negatives: int,
        random: np.random.Generator,
    ) -> Subset:
        """The queries are the `rows`, followed by `negatives` non-edges for each.

        A row is listed once for each, so that training has the even odds of validation and test.
        """
        data, selection = self._data, dict(subset.selection)
        arrays: dict[str, Rows] = {}
        annotations = dict(data.annotations)
        for name, own in rows.items():
            own = own.repeat(negatives if name in non_edges else 1)
            pairs, outputs = data.dense(name)[:, own], [o for o in data.outputs if o.rows == name]
            origins = own[:0]  # of each negative, the row that it is drawn for
            if name in non_edges:
                drawn = [o.name for o in outputs if o.name in data.record.drawn]
                origins = own[np.any([subset.selection[o][own] for o in drawn], 0)]
                found, has_any = non_edges[name].drawn(
                    data.dense(name)[0, origins], self._keeps_sources(name), random
                )
                pairs, origins = np.hstack([pairs, found]), origins[has_any]
            arrays[name], both = pairs, np.concatenate([own, origins])
            for output in outputs:
                values = subset.targets(output, both)
                values[len(own) :] = 0 if output.name in data.record.drawn else output.absent
                arrays[output.name] = values
                selection[output.name] = subset.selection[output.name][both]
                selection[output.name][len(own) :] = output.name in data.record.drawn
            for option, stated in data.annotations.items():
                if stated.rows == name:
                    annotations[option] = Annotation(name, stated.values[both])
        return Subset(
            replace(self._twins.posed(hidden, arrays), annotations=annotations), selection
        )

    def _keeps_sources(self, name: str) -> bool:
        """Whether a negative has the source of the edge that it is drawn for.

        Else a source's lack of edges would tell the answer: where it has just the one that is
        hidden, as a foreign key does, or where a split holds out all of its edges.
        """
        is_stated = not {"split_by", "order_by"}.isdisjoint(self._data.annotations)
        return is_stated or not self._data.blueprint.edges[name].undirected
