"""Errors on frames of atoms, as chemists read them: for each atom, and for each `config_type`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from gdldsl.data.arrays import Array
from gdldsl.data.compositions import compositions, counted_kinds
from gdldsl.data.dataset import Dataset, Subset
from gdldsl.data.fields import Field
from gdldsl.training.checkpoint import State
from gdldsl.training.evaluation import Answer
from gdldsl.training.feed import Feed
from gdldsl.training.metrics import Metrics

UNTYPED = "Default"  # as MACE calls a frame without a `config_type`
PLOTTED = 3000  # targets of one output and fold


@dataclass(frozen=True)
class _Known:
    """An output's known targets and the results there, each with its frame and entry: [K].

    An energy has the number of `atoms` in the frame too.
    """

    output: Field
    targets: Array
    results: Array
    frames: Array
    entries: Array
    atoms: Array | None

    def metrics(self, groups: Array, count: int) -> Iterator[tuple[int, Metrics]]:
        """Of each of the `count` groups that has a target. `groups` is [frames]."""
        own, errors = groups[self.frames], self.results - self.targets
        terms = {"mae": np.abs(errors), "rmse": np.square(errors)}
        if self.output.classes:
            terms = {"accuracy": errors == 0}
        if self.atoms is not None:
            each = errors / self.atoms
            terms |= {"mae_per_atom": np.abs(each), "rmse_per_atom": np.square(each)}
        sizes = np.bincount(own, minlength=count)
        means = {name: np.bincount(own, x, count) / sizes.clip(1) for name, x in terms.items()}
        means |= {name: np.sqrt(x) for name, x in means.items() if name.startswith("rmse")}
        for group in np.flatnonzero(sizes).tolist():
            yield group, {name: float(x[group]) for name, x in means.items()}


class FrameErrors:
    """Those of an `answer` on the targets of a `feed`, whose data set has `config_types`."""

    @torch.no_grad()
    def __init__(self, answer: Answer, feed: Feed) -> None:
        self._dataset, self._frames = feed.dataset, feed.samples
        types = feed.dataset.config_types
        assert types is not None
        self._is_typed = any(types[feed.samples])
        self._names, self._types = np.unique(np.where(types, types, UNTYPED), return_inverse=True)
        parts: dict[Field, list[tuple[Array, ...]]] = {each: [] for each in feed.dataset.outputs}
        for batch in feed.in_order():
            results = answer(batch)
            for output, own in parts.items():
                found, wanted = results[output.name], batch.targets[output.name]
                found = found.argmax(output.class_axis) if output.classes else found
                x, y = (t.cpu().double().numpy().reshape(-1, output.size) for t in (wanted, found))
                at = np.nonzero(output.known(x))
                own.append((x[at], y[at], batch.samples[output.name][at[0]], at[1]))
        self._known = [_joined(feed.dataset, output, own) for output, own in parts.items()]

    def per_atom(self) -> dict[str, Metrics]:
        """For each energy, the mean over the frames of its error over their atoms."""
        return {
            known.output.name: {name: x for name, x in metrics.items() if name.endswith("_atom")}
            for known in self._known
            for _, metrics in known.metrics(np.zeros_like(self._types), 1)
        }

    def by_type(self) -> list[State]:
        """For each `config_type`, its `name`, its number of `frames` and its `scores` by output."""
        if not self._is_typed:
            return []
        counts = np.bincount(self._types[self._frames], minlength=len(self._names)).tolist()
        rows: list[State] = [
            {"name": name, "frames": count, "scores": {}}
            for name, count in zip(self._names.tolist(), counts, strict=True)
        ]
        for known in self._known:
            for group, metrics in known.metrics(self._types, len(rows)):
                rows[group]["scores"][known.output.name] = metrics
        return [row for row in rows if row["frames"]]

    def parity(self, train: Subset) -> dict[str, State]:
        """For each output of numbers, some `points` [2, K] of target and result, with `types`.

        An energy is taken per atom, less what the composition explains of the `train` targets.
        That would otherwise span the whole plot.
        """
        found = {}
        for known in (each for each in self._known if len(each.frames) and not each.output.classes):
            name, points = known.output.name, np.stack([known.targets, known.results])
            if known.atoms is not None:
                levels = compositions(self._dataset)[name] @ _kinds_energies(train, known.output)
                points = (points - levels[known.frames, known.entries]) / known.atoms
            # The worst are what one looks for, so thinning keeps them.
            order = np.argsort(-np.abs(points[1] - points[0]), kind="stable")
            worst, rest = order[: PLOTTED // 10], order[PLOTTED // 10 :]
            kept = np.concatenate([worst, rest[:: len(rest) // PLOTTED + 1]])
            found[name] = {
                "points": torch.from_numpy(np.ascontiguousarray(points[:, kept])),
                "types": self._names[self._types[known.frames[kept]]].tolist(),
                "is_per_atom": known.atoms is not None,
            }
        return found


def _joined(dataset: Dataset, output: Field, parts: list[tuple[Array, ...]]) -> _Known:
    targets, results, frames, entries = map(np.concatenate, zip(*parts, strict=True))
    atoms = None
    if kinds := counted_kinds(dataset.blueprint).get(output.name):
        atoms = np.bincount(dataset.sample_of[kinds.rows], None, dataset.num_samples)[frames]
    return _Known(
        output, targets, results, frames, entries, atoms if atoms is None else atoms.clip(1)
    )


def _kinds_energies(train: Subset, output: Field) -> Array:
    """The least squares of the targets on the counts of the kinds: [kinds, channels]."""
    rows = train.selection[output.name]
    counts = compositions(train.dataset)[output.name][rows].astype(np.float64)
    channels = train.dataset.dense(output.name)[rows].reshape(len(counts), -1).T
    fits = (np.linalg.lstsq(counts[~np.isnan(y)], y[~np.isnan(y)], 1e-10)[0] for y in channels)
    return np.stack(list(fits), 1)
