"""The errors of filters between a space and a graph, and the theorem's bound on them.

Let f be a mode of eigenvalue l. In the graph's eigenbasis, (g(L) - g(l)) S f has each component of
(L - l) S f times a difference quotient of g, so it is at most D times as large. As R keeps norms,

    |g(Lc) f c - R g(L) S f c| <= (D |Lc f - R L S f| + G |f - R S f|) |c|

for any vector c of features, where D bounds the slope of g and G its size. A sum over the modes of
a signal, with Cauchy-Schwarz, gives the bound (Levie et al., arXiv:1907.12972).
"""

from collections.abc import Sequence

import numpy as np
from torch import nn

from gdldsl.data.arrays import Array
from gdldsl.studies.transfer.graph_model import FilterCall, response
from gdldsl.studies.transfer.graphs import Continuum, Sampled

PROBES = 200  # eigenvalues at which a filter is looked at: so many evenly, as many geometrically
BASES = 4


class Profile:
    """How large and how steep a filter is on [0, `highest`], in the spectral norm."""

    def __init__(self, module: nn.Module, highest: float) -> None:
        shares = np.concatenate([np.linspace(0, 1, PROBES), np.geomspace(1e-10, 0.999, PROBES)])
        self._eigenvalues = highest * np.unique(shares.round(14))
        values = response(module, self._eigenvalues)
        steps = np.linalg.norm(np.diff(values, axis=0), 2, axis=(1, 2))
        self._travelled = np.append(0, steps.cumsum())
        self.slope = float((steps / np.diff(self._eigenvalues)).max())
        self.size = float(np.linalg.norm(values, 2, axis=(1, 2)).max())

    def slopes_from(self, eigenvalues: Array) -> Array:
        """For each l of [n], a bound on |g(m) - g(l)| / |m - l| over all m: at most `slope`."""
        own = np.interp(eigenvalues, self._eigenvalues, self._travelled)[:, None]
        apart = np.abs(self._eigenvalues - eigenvalues[:, None])
        return (np.abs(self._travelled - own) / np.where(apart > 0, apart, np.inf)).max(1)


class FilterProbe:
    """Puts one random band-limited signal of norm 1 through each filter, on any graph."""

    def __init__(
        self,
        filters: Sequence[nn.Module],
        space: Continuum,
        highest: float,
        rng: np.random.Generator,
    ) -> None:
        self.space = space
        highest = max(highest, space.rest, *space.eigenvalues) or 1.0  # all weights may be 0
        self.profiles = {module: Profile(module, highest) for module in filters}
        self.slope = max(profile.slope for profile in self.profiles.values())
        self.size = max(profile.size for profile in self.profiles.values())
        self._signals = {}
        for module in filters:
            values = response(module, space.eigenvalues[: space.band])
            signal = _unit(rng.normal(size=(space.band, values.shape[2])))
            self._signals[module] = signal, np.einsum("koi,ki->ko", values, signal)
        self._control_signal = _unit(rng.normal(size=(space.band, 16)))
        self._control_weights = (-1.0) ** np.arange(space.band)[:, None]
        # Where eigenvalues repeat, the space has many eigenbases, and none is the right one.
        lowest = space.eigenvalues[: space.band]
        mixing = rng.normal(size=(BASES, space.band, space.band)) * (lowest == lowest[:, None])
        self._bases = np.linalg.qr(mixing)[0]

    @property
    def facts(self) -> dict[str, float]:
        """What the bound is made of, beside the errors."""
        modes = self.space.band
        bandwidth = float(self.space.eigenvalues[:modes].max())
        return {"lipschitz": self.slope, "size": self.size, "modes": modes, "bandwidth": bandwidth}

    def errors(self, sampled: Sampled, calls: Sequence[FilterCall]) -> dict[str, float]:
        """The Laplacian and consistency errors are the worst over all band-limited signals."""
        space, found = self.space, []
        for call in {call.module: call for call in calls}.values():
            signal, filtered = map(space.function, self._signals[call.module])
            found.append(sampled.distance(filtered, call.on(sampled.sample(signal))))
        modes, roots = space.modes[:, : space.band], np.sqrt(space.measure)[:, None]
        exact, on_graph = modes * space.eigenvalues[: space.band], sampled.sample(modes)
        laplacian, consistency = (
            np.linalg.norm(roots * (wanted - sampled.interpolate(values)), 2)
            for wanted, values in ((exact, sampled.graph.laplacian @ on_graph), (modes, on_graph))
        )
        bound = self.slope * np.sqrt(space.band) * laplacian + self.size * consistency
        return {
            "laplacian_error": float(laplacian),
            "consistency_error": float(consistency),
            "filter_error": max(found),
            "filter_bound": float(bound),
        }

    def control_error(self, sampled: Sampled) -> float:
        """Of the filter that multiplies the j-th eigenvector by (-1)^j, in the worst basis."""
        space, signal, weights = self.space, self._control_signal, self._control_weights
        _, modes = sampled.graph.lowest_modes(space.band, sampled.measure)
        given = modes.T @ (sampled.sample(space.function(signal)) * sampled.measure[:, None])
        filtered = modes @ (weights[: len(given)] * given)
        exact = (basis @ (weights * (basis.T @ signal)) for basis in self._bases)
        return max(sampled.distance(space.function(each), filtered) for each in exact)


def _unit(coefficients: Array) -> Array:
    return coefficients / np.linalg.norm(coefficients)
