"""Graphs in which a node links to a fixed share of all others: those of a kernel or a graphon."""

from dataclasses import dataclass

import numpy as np

from gdldsl.blueprint.localities import Spectrum
from gdldsl.data.arrays import Array
from gdldsl.studies.transfer.graphs import SampledGraph

LEVELS = 4  # sizes, each with four times the nodes of the last
FEWEST_NODES = 16


@dataclass(frozen=True)
class Demand:
    """What a model asks of its graphs. Its filters vary most below the eigenvalue `knee`."""

    spectrum: Spectrum | None
    knee: float = 1.0
    bound: float | None = None  # of its polynomials

    @property
    def is_normalized(self) -> bool:
        return not self.spectrum or self.spectrum.laplacian == "normalized"

    @property
    def takes_meshes(self) -> bool:
        """Whether it can filter the Laplace-Beltrami operator, whose eigenvalues have no bound."""
        fields = self.spectrum.inputs if self.spectrum else ()
        return not self.is_normalized and len(fields) == 2 and self.bound is None

    @property
    def scale(self) -> float:
        """Graphs of the kernel k tend to the Laplacian `scale` (1 - k / degree)."""
        return 1.0 if self.is_normalized else self.bound / 4 if self.bound else 2 * self.knee

    def graph(self, pairs: Array, nodes: int, share: float) -> SampledGraph:
        """From `pairs` [2, E / 2] that link each node to a `share` of all, on average."""
        weight, mass = 1.0, 1.0
        if self.spectrum and not self.is_normalized:
            ratio = self.scale / (nodes * share)
            if self.spectrum.mass:
                mass = 1 / nodes if self.spectrum.weights else 1 / ratio
            if self.spectrum.weights:
                weight = ratio * mass
        edges = np.hstack([pairs, pairs[::-1]])
        return SampledGraph(
            edges, np.full(edges.shape[1], weight), np.full(nodes, mass), self.is_normalized
        )
