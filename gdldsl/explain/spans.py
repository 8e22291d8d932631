"""The box of a grid's finest cells that one cell of a stage depends on.

An interval of cells is followed back through the stages, along each axis. Where a stage was
refined, the width depends on where its cell lies in a block, so all such places are followed.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdldsl import limits
from gdldsl.algebra.grids import ConvolvedGrid
from gdldsl.blueprint.axes import per_axis
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Wired, working_site
from gdldsl.blueprint.operation import Operation, Port
from gdldsl.blueprint.parts import Domains, Site
from gdldsl.blueprint.scales import Coarsen
from gdldsl.blueprint.stencils import Stencil
from gdldsl.explain.sizes import Sizes

Cells = NDArray[np.int64]
Interval = tuple[Cells, Cells]  # the first and the last, each [axes, places]


class Link(NamedTuple):
    """A part on a grid, what it reads there, and the window of each layer that widens a box."""

    port: Port
    operation: Operation
    read: list[Port]
    windows: list[Stencil]


class Spans:
    def __init__(self, grids: Mapping[str, ConvolvedGrid], domains: Domains, sizes: Sizes) -> None:
        self.grids, self.domains, self.sizes = grids, domains, sizes
        self.links: dict[str, list[Link]] = {name: [] for name in grids}
        self.widths: dict[tuple[str, Site, str], Cells] = {}

    def add(
        self,
        port: Port,
        operation: Operation,
        read: list[Port],
        windows: Mapping[str, list[Stencil]],
    ) -> None:
        """Parts come in an order in which they can run."""
        for name in self.grids.keys() & working_site(port.part).axes:
            on_grid = [each for each in read if name in working_site(each.part).axes]
            self.links[name].append(Link(port, operation, on_grid, windows.get(name, [])))
            self.widths[port.name, port.site, name] = self._width(self.grids[name])

    def widest(self, stage: Stage) -> dict[str, tuple[int, ...]]:
        found: dict[str, tuple[int, ...]] = {}
        for site in stage.built:
            for grid in self.grids:
                if (widths := self.widths.get((stage.name, site, grid))) is not None:
                    found[grid] = tuple(np.maximum(widths, found.get(grid, 1)).tolist())
        return found

    def blocks(self, stage: Stage) -> dict[str, tuple[int, ...]]:
        operation = stage.operation
        if not isinstance(operation, Coarsen) or not operation.by:
            return {}
        return {
            grid: per_axis(operation.by, len(sides)) for grid, sides in self.widest(stage).items()
        }

    def _width(self, grid: ConvolvedGrid) -> Cells:
        """That of the part which was added last."""
        links = self.links[grid.name]
        strides = np.array([grid.sampling(link.port.part.scale).strides for link in links])
        places = np.arange((np.lcm.reduce(strides) // strides[-1]).max())[: limits.COARSENING]
        cells = np.tile(places, (grid.grid.dimensions, 1))
        needed: dict[tuple[str, Site], Interval] = {}

        def need(key: tuple[str, Site], first: Cells, last: Cells) -> None:
            low, high = needed.get(key, (first, last))
            needed[key] = np.minimum(low, first), np.maximum(high, last)

        need((links[-1].port.name, links[-1].port.site), cells, cells)
        for link in reversed(links):
            if interval := needed.pop((link.port.name, link.port.site), None):
                for port in link.read:
                    key = ("", Site()) if isinstance(link.operation, Derivative) else None
                    need(key or (port.name, port.site), *self._back(grid, link, port, *interval))
        # What is left are inputs.
        lows, highs = zip(*needed.values(), strict=True) if needed else ((cells,), (cells,))
        return (np.max(highs, 0) - np.min(lows, 0) + 1).max(1)

    def _back(
        self,
        grid: ConvolvedGrid,
        link: Link,
        port: Port,
        first: Cells,
        last: Cells,
    ) -> Interval:
        operation, scale = link.operation, link.port.part.scale
        if isinstance(operation, Derivative):
            margin = self.widths.get((port.name, port.site, grid.name), np.ones(1, int))[:, None]
            return first - margin + 1, last + margin - 1
        if isinstance(operation, Wired):
            apart = np.array(grid.sampling(scale).dilations)[:, None]
            for stencil in link.windows:
                first = first + apart * [[offsets[0]] for offsets in stencil]
                last = last + apart * [[offsets[-1]] for offsets in stencil]
            return first, last
        if port.part.scale == scale:
            return first, last
        finer, coarser = sorted((port.part.scale, scale), key=len)
        fine, dimensions = grid.sampling(finer), grid.grid.dimensions
        stride = (np.array(grid.sampling(coarser).strides) // fine.strides)[:, None]
        overhang = -np.array(self.sizes.held(grid, finer))[:, None] % stride
        is_causal = np.isin(np.arange(dimensions), grid.causal)[:, None]
        if scale == finer:  # along a causal axis, a cell gets the last block that has ended
            lead = np.where(is_causal, 2 * (1 - stride), overhang)
            return (first + lead // 2) // stride, (last + (lead + 1) // 2) // stride
        width = (np.array(per_axis(coarser[-1], dimensions)) * fine.dilations)[:, None]
        lead = width - stride + np.where(is_causal, width - stride, overhang)
        return first * stride - (lead + 1) // 2, last * stride + width - 1 - lead // 2
