"""Proposes signed permutations of many labels at once, where no single swap is a symmetry.

A move that holds keeps the covariances among a probe's inputs, slopes and outputs. So it is an
automorphism of the graph that these weigh, and a beam search finds the nearest ones.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gdldsl.check.samples.actions import Action
from gdldsl.data.arrays import Array
from gdldsl.studies.ablation.moves import inverse
from gdldsl.studies.discovery.flat_probe import FlatProbe
from gdldsl.studies.discovery.guesses import Flip, Guess

MOST_NODES, MOST_ROWS = 64, 2000
PROJECTIONS = 3  # of a node's numbers, where it has several
BEAM, PROPOSED = 128, 6


class Node(NamedTuple):
    """A field at one of the `labels`, or all of a field that has none of the matched ones."""

    field: str
    labels: str | None
    place: int

    @property
    def point(self) -> tuple[str, int]:
        """Nodes with the same one go to the same place."""
        return self.labels or self.field, self.place


class Matching:
    """Node k goes to a target: node t as it is, or for t + N negated.

    The graph comes from two halves of the pool and two networks, so that the identity fits no
    better than a true symmetry does.
    """

    def __init__(self, probe: FlatProbe, matched: Collection[str]) -> None:
        self._opened = opened = probe.pool.opened
        self._axes = {
            name: next(((dim, axis) for dim, axis in axes if axis in matched), (None, None))
            for name, axes in opened.axes.items()
        }
        self.nodes = [
            Node(name, axis, place)
            for name, (_, axis) in self._axes.items()
            for place in range(opened.size(axis))
        ]
        self._probe, self._blueprint = probe, probe.all.batch.blueprint
        self._weights: dict[str, Tensor] = {}

    def prepare(self) -> None:
        whole, nodes = self._probe.all.batch, self.nodes
        halves = torch.randperm(whole.count(None))[: 2 * MOST_ROWS].chunk(2)
        first, self._other = (
            self._probe.signals(whole.take({None: h}), n) for n, h in enumerate(halves)
        )
        self._own = self._graph(first, Action("", ()))
        inputs = {field.name for field in self._blueprint.inputs}
        order = np.argsort(-self._own[1][:, -1], kind="stable").tolist()
        self.inputs = [k for k in order if nodes[k].field in inputs]
        self._outputs = [k for k in order if nodes[k].field not in inputs]
        points = list(dict.fromkeys(node.point for node in nodes))
        self._points = np.array([points.index(node.point) for node in nodes] * 2)
        self._targets = []
        for node in nodes:
            own = np.flatnonzero([other.field == node.field for other in nodes])
            is_signed = node.field in self._opened.signs
            self._targets.append(np.concatenate([own, own + len(nodes)]) if is_signed else own)

    def _graph(
        self, signals: Sequence[Mapping[str, Tensor]], action: Action
    ) -> tuple[Array, Array]:
        """Covariances [nodes, nodes, K, K] and means [nodes, K]; the last half of K are sizes."""
        columns = []
        for name, (dim, axis) in self._axes.items():
            both = torch.stack(
                [
                    action.on_field(self._blueprint, self._opened.fields[name], s[name])
                    for s in signals
                ]
            )
            both = both[:, :, None] if dim is None else both.movedim(dim + 1, 2)
            both = both[:, :, : self._opened.size(axis), ..., None].flatten(3)
            if name not in self._weights:
                self._weights[name] = torch.randn(both.shape[3], min(both.shape[3], PROJECTIONS))
            values, slopes = both.float() @ self._weights[name]
            values = (values - values.mean(0)) / values.std(0).clamp(min=1e-12)
            columns.append(
                torch.stack([values, slopes / slopes.square().mean().sqrt().clamp(min=1e-12)], 2)
            )
        width = max(each.shape[3] for each in columns)
        padded = (torch.nn.functional.pad(each, (width - each.shape[3], 0)) for each in columns)
        odd = torch.cat(list(padded), 1).flatten(2)
        x = torch.cat([odd, odd.abs()], 2)
        centred = (x - x.mean(0)).flatten(1)
        moments = (centred.T @ centred / len(x)).view(*x.shape[1:], *x.shape[1:])
        return moments.permute(0, 2, 1, 3).numpy(), x.mean(0).numpy()

    def beside(self, outer: Guess) -> None:
        """Makes the costs of matching, where `outer` moves the rest."""
        self._outer, count = outer, len(self.nodes)
        moments, means = self._graph(self._other, inverse(outer.action(self._opened)))
        signs = np.ones((2, means.shape[1]), np.float32)
        signs[1, : means.shape[1] // 2] = -1
        means = (signs[:, None] * means).reshape(2 * count, -1)
        moments = np.einsum("tukl,sk,rl->strukl", moments, signs, signs).reshape(
            2 * count, 2 * count, -1
        )
        self._alone, self._paired = [], []
        for k, targets in enumerate(self._targets):
            own, theirs = self._own[0][k].reshape(count, -1), moments[targets].transpose(1, 0, 2)
            alone = np.square(own[k] - moments[targets, targets]).sum(1) / 2
            self._alone.append(alone + 2 * np.square(self._own[1][k] - means[targets]).sum(1))
            products = (own @ theirs.reshape(-1, own.shape[1]).T).reshape(count, *theirs.shape[:2])
            self._paired.append(np.square(theirs).sum(2) - 2 * products)  # [node, its target, ours]

    def best(self, level: int, banned: Collection[int]) -> list[tuple[int, Guess]]:
        """Matchings that keep the first `level` inputs, each with the target of the next input."""
        order = [*self.inputs[: level + 1], *self._outputs, *self.inputs[level + 1 :]]
        chosen, costs = np.zeros((1, 0), int), np.zeros(1)
        images = np.full((1, self._points.max() + 1), -1)
        is_taken = np.zeros(images.shape, bool)
        for step, k in enumerate(order):
            targets, own = self._targets[k], images[:, self._points[k], None]
            points = self._points[targets]
            is_allowed = np.where(own < 0, ~is_taken[:, points], own == points)
            if step <= level:
                is_allowed &= targets == k if step < level else ~np.isin(targets, [*banned])
            totals = costs[:, None] + self._alone[k] + self._paired[k][order[:step], chosen].sum(1)
            states, options = np.nonzero(is_allowed)
            kept = np.argsort(totals[states, options])[:BEAM]
            states, options = states[kept], options[kept]
            if not len(states):
                return []
            costs, chosen = totals[states, options], np.c_[chosen[states], targets[options]]
            images, is_taken = images[states], is_taken[states]
            images[:, self._points[k]] = points[options]
            is_taken[np.arange(len(states)), points[options]] = True
        # The screen finds what the outputs do, so only the inputs tell two proposals apart.
        places = [step for step, k in enumerate(order) if k not in self._outputs]
        firsts = np.sort(np.unique(chosen[:, places], axis=0, return_index=True)[1])[:PROPOSED]
        return [(int(row[level]), self._guess(order, row.tolist())) for row in chosen[firsts]]

    def _guess(self, order: list[int], targets: list[int]) -> Guess:
        images: dict[str, list[int]] = {}
        flips = set[Flip]()
        for k, target in zip(order, targets, strict=True):
            name, labels, place = self.nodes[k]
            if labels:
                own = images.setdefault(labels, [0] * self._opened.size(labels))
                own[place] = self.nodes[target % len(self.nodes)].place
            if target >= len(self.nodes):
                axis = self._opened.signs[name]
                places = [place] if axis and axis == labels else range(self._opened.size(axis))
                flips.update((name, each) for each in places)
        moved = {name: tuple(own) for name, own in images.items()}
        return Guess(self._outer.frame, {**self._outer.images, **moved}, frozenset(flips))
