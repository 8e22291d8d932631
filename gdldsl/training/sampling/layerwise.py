"""Exact results on a graph that is too large for one pass: layer by layer, and piece by piece.

Each pass runs the model on one hop around some elements, as far as the layer that is due. Earlier
layers only look their results up. So the device holds one piece, and the host the states of the
elements that a target depends on, however many hops away and however large their degrees.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.data.arrays import Array
from gdldsl.passes.hops import Filter, Layer, Link, Plan
from gdldsl.training.sampling import layers
from gdldsl.training.sampling.pieces import Chosen, Neighbourhoods, Piece

PIECE_ELEMENTS = 2**18  # rows and edges, times the labels or cells of each

RunPiece = Callable[[nn.Module, Piece], dict[str, Tensor]]
"""Gives the model a piece, and returns each output for the piece's targets."""

_Step = tuple[str, int]  # a layer's path and 0, or a filter's and the products that follow


class _Due(Exception):
    """Ends a pass at the first step that is not stored, and carries its results."""


class Layerwise:
    def __init__(
        self,
        whole: Neighbourhoods,
        plan: Plan,
        targets: Chosen,
        run: RunPiece,
        device: torch.device,
    ) -> None:
        self._whole, self._targets, self._run, self._device = whole, targets, run, device
        self._layers = [layer for layer in plan.layers if layer.graphs or layer.filters]
        self._distances = whole.distances(targets, plan.links)
        self._nearest = {n: each.argsort(kind="stable") for n, each in self._distances.items()}
        self._ranks = {name: order.argsort() for name, order in self._nearest.items()}
        self._stored: dict[_Step, dict[int, Tensor]] = {}  # by the place of the result, and rank
        dataset = whole.dataset
        rows = max(map(len, dataset.sample_of.values()))
        self._room = max(int(PIECE_ELEMENTS * rows / dataset.elements.sum()), 1)

    @torch.no_grad()
    def results(self, model: nn.Module) -> dict[str, Tensor]:
        """On the host."""
        try:
            spent: list[_Step] = []
            for layer in self._layers:
                for where in layer.filters:
                    for later in reversed(range(where.operation.degree)):
                        step, rows = (where.path, later), {0: where.link.receiver}
                        self._compute(model, step, where.hop + later, [where.link], rows)
                        spent.append(step)
                self._compute(model, (layer.path, 0), layer.hop, layer.graphs.values(), layer.gives)
                for step in spent:  # only the shapes are still needed
                    self._stored[step] = {at: x[:1].clone() for at, x in self._stored[step].items()}
                spent = [(layer.path, 0)] if layer.feeds_next else []
            return self._outputs(model)
        finally:
            self._stored.clear()

    def _compute(
        self,
        model: nn.Module,
        step: _Step,
        hop: int,
        links: Collection[Link],
        gives: Mapping[int, str],
    ) -> None:
        stored: dict[int, Tensor] = {}
        links, counts = list(dict.fromkeys(links)), self._whole.counts
        for name in dict.fromkeys(
            rows or None for rows in gives.values() if (rows or None) in counts
        ):
            needed = self._nearest[name][: np.count_nonzero(self._distances[name] <= hop)]
            into = (self._whole.neighbours(link) for link in links if link.receiver == name)
            costs = sum((each.degrees[needed] for each in into), np.ones(len(needed), np.int64))
            for part in self._parts(costs):
                piece = self._whole.around({name: needed[part]}, [links], [None])
                try:
                    self._pass(model, piece, step)
                except _Due as due:
                    results = due.args[0]
                for at in (at for at, rows in gives.items() if (rows or None) == name):
                    y = results[at][torch.from_numpy(piece.targets[name])].cpu()
                    if at not in stored:
                        stored[at] = y.new_zeros(max(len(needed), 1), *y.shape[1:])
                    stored[at][: len(needed)][part] = y
        self._stored[step] = stored

    def _outputs(self, model: nn.Module) -> dict[str, Tensor]:
        found: dict[str, list[Tensor]] = {}
        none = {name: rows[:0] for name, rows in self._targets.items()}
        for name, rows in self._targets.items():
            for part in self._parts(np.ones(len(rows), np.int64)):
                piece = self._whole.around(none | {name: rows[part]}, [], [])
                for output, y in self._pass(model, piece, None).items():
                    found.setdefault(output, []).append(y.cpu())
        return {output: torch.cat(parts) for output, parts in found.items()}

    def _parts(self, costs: Array) -> Iterator[slice]:
        """At least one. Each costs at most the room and its last element."""
        starts = np.flatnonzero(np.diff((costs.cumsum() - costs) // self._room)) + 1
        return map(slice, [0, *starts], [*starts, len(costs)])

    def _pass(self, model: nn.Module, piece: Piece, due: _Step | None) -> dict[str, Tensor]:
        forwards: dict[str, layers.Forward] = {}
        for layer in self._layers:
            forwards[layer.path] = partial(self._layer, layer, piece, due)
            for where in layer.filters:
                forwards[where.path] = partial(
                    layers.filtered, partial(self._product, where, piece)
                )
        with layers.replaced(model, forwards):
            return self._run(model, piece)

    def _layer(
        self, layer: Layer, piece: Piece, due: _Step | None, module: nn.Module, *arguments: Any
    ) -> Any:
        if (step := (layer.path, 0)) == due:
            raise _Due(layers.on_hop(layer, piece, 0, module, arguments))
        stored = self._stored.get(step, {})
        # What it gives on edges reads no neighbours; and one of its filters may be due.
        is_known = len(stored) == len(layer.gives)
        results = {} if is_known else dict(enumerate(layers.own_results(module, arguments)))
        for at, states in stored.items():
            results[at] = self._looked_up(states, piece, layer.gives[at] or None)
        return layers.returned([results[at] for at in sorted(results)])

    def _product(
        self, where: Filter, piece: Piece, later: int, x: Tensor, laplacian: Any, bound: float
    ) -> Tensor:
        if stored := self._stored.get((where.path, later)):
            return self._looked_up(stored[0], piece, where.link.receiver)
        raise _Due([layers.product_on_hop(self._whole, where, piece, 0, x, laplacian, bound)])

    def _looked_up(self, states: Tensor, piece: Piece, name: str | None) -> Tensor:
        """No result depends on a row that is not stored, so any other can stand for it."""
        rows, device = piece.rows[name], self._device
        if len(states) == 1:
            return states.to(device).expand(len(rows), *states.shape[1:])
        ranks = self._ranks[name][rows].clip(max=len(states) - 1)
        return states.index_select(0, torch.from_numpy(ranks)).to(device)
