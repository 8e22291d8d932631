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
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local, Wired, working_site
from gdldsl.blueprint.operation import Operation, Port
from gdldsl.blueprint.parts import Domains, Site
from gdldsl.blueprint.scales import Coarsen
from gdldsl.explain.sizes import Sizes

Cells = NDArray[np.int64]
Interval = tuple[Cells, Cells]  # the first and the last, each [axes, places]


class Link(NamedTuple):
    """A part on a grid, what it reads there, and by how many cells its windows widen a box."""

    port: Port
    operation: Operation
    read: list[Port]
    widening: int


class Spans:
    def __init__(self, grids: Mapping[str, ConvolvedGrid], domains: Domains, sizes: Sizes) -> None:
        self.grids, self.domains, self.sizes = grids, domains, sizes
        self.links: dict[str, list[Link]] = {name: [] for name in grids}
        self.widths: dict[tuple[str, Site, str], Cells] = {}

    def add(
        self, port: Port, operation: Operation, read: list[Port], widening: Mapping[str, int]
    ) -> None:
        """Parts come in an order in which they can run."""
        for name in self.grids.keys() & working_site(port.part).axes:
            on_grid = [each for each in read if name in working_site(each.part).axes]
            self.links[name].append(Link(port, operation, on_grid, widening.get(name, 0)))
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
        return {grid: (operation.by,) * len(sides) for grid, sides in self.widest(stage).items()}

    def _width(self, grid: ConvolvedGrid) -> Cells:
        """That of the part which was added last."""
        links = self.links[grid.name]
        strides = [grid.sampling(link.port.part.scale).stride for link in links]
        places = np.arange(np.lcm.reduce(strides) // strides[-1])[: limits.COARSENING]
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
            # An even window reaches one cell further forwards than backwards.
            layers = operation.depth if isinstance(operation, Local) else 1
            before = link.widening // layers // 2 * layers
            apart = grid.sampling(scale).dilation
            return first - before * apart, last + (link.widening - before) * apart
        if port.part.scale == scale:
            return first, last
        finer, coarser = sorted((port.part.scale, scale), key=len)
        fine = grid.sampling(finer)
        stride = grid.sampling(coarser).stride // fine.stride
        overhang = -np.array(self.sizes.held(grid, finer))[:, None] % stride
        if scale == finer:
            return (first + overhang // 2) // stride, (last + (overhang + 1) // 2) // stride
        width = coarser[-1] * fine.dilation
        overhang += width - stride
        return first * stride - (overhang + 1) // 2, last * stride + width - 1 - overhang // 2
