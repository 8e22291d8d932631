"""What a model was trained and validated on, as hashes that a later run compares its test with.

They are those by which a split keeps copies together. The later data is first put into the terms
of the earlier spec, so that it may have other names, outputs and values, and further inputs.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.orbits import copies, row_copies
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.hashing import mixed
from gdldsl.check.orbits.passages import repeats_of, seen_passages
from gdldsl.check.orbits.samples import FieldScale, copy_scales
from gdldsl.check.orbits.translation import Incomparable, Translation
from gdldsl.data.arrays import Array
from gdldsl.data.counterparts import Values, category_values
from gdldsl.data.dataset import Dataset, Selection, Subset
from gdldsl.data.series.dataset import Series
from gdldsl.data.shards import Shards, parts_of
from gdldsl.data.splits.folds import Fold

VERSION = 1  # of the hashes: any change to them leaves those of earlier runs incomparable
MOST_PASSAGES = 2**17
FEW_SAMPLES = 1000  # from which a multiset of values that hardly ever recurs identifies a sample


@dataclass(frozen=True)
class Seen:
    """By the run of this `name`. Without a `blueprint`, nothing is known.

    For samples, `hashes` has the `contents` that identify one, and where these do not suffice the
    `fingerprints` and `numbers` of all, with the `scales/FIELD` that these were taken at. For the
    rows of one graph it has their identities as `rows`, and the `common/SET` inputs. For a series
    it has its `passages`.
    """

    name: str
    blueprint: Blueprint | None = None
    values: Values = field(default_factory=dict)
    hashes: Mapping[str, Array] = field(default_factory=dict)

    @classmethod
    def of(cls, fold: Fold) -> "Seen":
        data, subsets = fold.train.dataset, (fold.train, fold.valid)
        seen = cls("", data.blueprint, category_values(data.blueprint, data.record))
        if isinstance(data, Series):
            return replace(seen, hashes={"passages": seen_passages(subsets, MOST_PASSAGES)})
        is_one = data.num_samples == 1 and not any(isinstance(s.dataset, Shards) for s in subsets)
        return replace(seen, hashes=(seen._of_rows if is_one else seen._of_samples)(subsets))

    def within(self, dataset: Dataset) -> Selection:
        """The rows of each output that repeat what was seen. Raises Incomparable."""
        if isinstance(dataset, Series) and "passages" in self.hashes:
            return repeats_of(dataset, self.hashes["passages"])
        if self.blueprint and (isinstance(dataset, Series) or "passages" in self.hashes):
            raise Incomparable("only one of the two is a series")
        if "rows" in self.hashes:
            keys = self._row_keys(dataset, self.hashes)
            return {name: np.isin(own, self.hashes["rows"]) for name, own in keys.items()}
        is_seen = np.concatenate([self._has(part) for part in self._parts(dataset)])
        return {output.name: is_seen[dataset.sample_of[output.rows]] for output in dataset.outputs}

    def _translation(self, dataset: Dataset) -> Translation:
        if not self.blueprint:
            raise Incomparable("it does not record what it was trained on")
        return Translation(dataset, self.blueprint, self.values)

    def _parts(self, dataset: Dataset) -> Iterator[Dataset]:
        return map(self._translation(dataset), parts_of(dataset))

    def _chosen(self, subsets: Sequence[Subset]) -> Iterator[tuple[Dataset, Array]]:
        """Each part of their data once, with the samples of it that any of them has."""
        for dataset in {id(subset.dataset): subset.dataset for subset in subsets}.values():
            is_chosen, first = np.zeros(dataset.num_samples, bool), 0
            for subset in (subset for subset in subsets if subset.dataset is dataset):
                is_chosen[subset.samples()] = True
            for part in self._parts(dataset):
                if len(own := np.flatnonzero(is_chosen[first : first + part.num_samples])):
                    yield part, own
                first += part.num_samples

    def _of_samples(self, subsets: Sequence[Subset]) -> dict[str, Array]:
        contents = np.concatenate([copies.contents(p)[own] for p, own in self._chosen(subsets)])
        if len(contents) >= FEW_SAMPLES * (1 + copies.commoner_than(1, contents).sum()):
            return {"contents": contents}
        assert self.blueprint
        factors, scales, prints = Factors(self.blueprint), None, []
        for part, own in self._chosen(subsets):
            scales = scales or copy_scales(part)
            prints.append(copies.fingerprints_of(part, factors, own, scales))
        hashes, numbers = map(np.concatenate, zip(*prints, strict=True))
        # Images under a line that is not searched share only their contents.
        is_rare = ~copies.commoner_than(copies.COMMON_SHARE * len(contents), contents)
        return {
            "contents": contents[is_rare & bool(factors.unsearched)],
            "fingerprints": mixed(contents, hashes),
            "numbers": numbers,
            **{f"scales/{name}": _as_array(scale) for name, scale in (scales or {}).items()},
        }

    def _has(self, part: Dataset) -> Array:
        """bool [samples]"""
        contents = copies.contents(part)
        is_seen = np.isin(contents, self.hashes["contents"])
        if (stored := self.hashes.get("fingerprints")) is None:
            return is_seen
        named = ((key.partition("scales/")[2], array) for key, array in self.hashes.items())
        scales = {name: FieldScale(x[0], x[1], bool(x[2].all())) for name, x in named if name}
        everything, factors = np.arange(part.num_samples), Factors(part.blueprint)
        hashes, numbers = copies.fingerprints_of(part, factors, everything, scales)
        hashes = mixed(contents, hashes)
        alike = np.isin(stored, hashes)
        keys = copies.joined_if_near(
            np.concatenate([hashes, stored[alike]]),
            np.concatenate([numbers, self.hashes["numbers"][alike]]),
        )
        return is_seen | np.isin(keys[: len(hashes)], keys[len(hashes) :])

    def _of_rows(self, subsets: Sequence[Subset]) -> dict[str, Array]:
        (graph,) = self._parts(subsets[0].dataset)
        own, hashes = row_copies.own_inputs(graph), {}
        for name in graph.blueprint.sets:
            is_common = copies.commoner_than(row_copies.most_copies(graph, name), own[name])
            hashes[f"common/{name}"] = np.unique(own[name][is_common])
        datasets = {id(subset.dataset): subset.dataset for subset in subsets}
        keys = {key: self._row_keys(dataset, hashes) for key, dataset in datasets.items()}
        rows = (
            keys[id(s.dataset)][name][own] for s in subsets for name, own in s.selection.items()
        )
        return hashes | {"rows": np.concatenate(list(rows))}

    def _row_keys(self, dataset: Dataset, hashes: Mapping[str, Array]) -> dict[str, Array]:
        """An element is told by its inputs or, where those are common, its neighbourhood too."""
        translation = self._translation(dataset)
        if isinstance(dataset, Shards):
            raise Incomparable("it was trained on one graph, and this data is in shards")
        graph = translation(dataset)
        colours = row_copies.own_inputs(graph)
        common = {n: np.isin(colours[n], hashes[f"common/{n}"]) for n in graph.blueprint.sets}
        colours = row_copies.told_apart(graph, colours, common)

        def of_set(name: str | None) -> Array:
            unknown = mixed("new", np.arange(len(dataset.sample_of[name])))
            return colours[translation.rows[name]] if name in translation.rows else unknown

        return {y.name: row_copies.row_keys(dataset, y.rows, of_set) for y in dataset.outputs}


def without_seen(folds: Sequence[Fold], seen: Seen) -> list[Fold]:
    """The folds, with what was `seen` among the repeats of their tests. Raises Incomparable."""
    datasets = {id(fold.test.dataset): fold.test.dataset for fold in folds}
    repeats = {key: seen.within(dataset) for key, dataset in datasets.items()}
    made = []
    for fold in folds:
        rest, is_seen = fold.unseen or fold.test, repeats[id(fold.test.dataset)]
        if any((rows & is_seen[name]).any() for name, rows in rest.selection.items()):
            selection = {name: rows & ~is_seen[name] for name, rows in rest.selection.items()}
            fold = replace(fold, unseen=replace(rest, selection=selection))
        made.append(fold)
    return made


def _as_array(scale: FieldScale) -> Array:
    return np.stack(np.broadcast_arrays(scale.spread, scale.tolerance, scale.is_discrete))
