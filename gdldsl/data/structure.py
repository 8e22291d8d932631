"""What `spectrum` and `order=2` demand of graphs. A model checks it only on the CPU, by batch."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.localities import Spectrum
from gdldsl.blueprint.networks import Wired
from gdldsl.blueprint.wiring import Filter
from gdldsl.data.arrays import Array
from gdldsl.data.dataset import Dataset
from gdldsl.diagnostics import Code, Refusal
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.graph.pairs import _MOST_PAIRED
from gdldsl.runtime.segments import Segments
from gdldsl.runtime.spectral.eigenvalues import _check_bound
from gdldsl.runtime.spectral.laplacian import _check_laplacian, laplacian_of, parent_mass


def check_structure(dataset: Dataset) -> None:
    blueprint, context = dataset.blueprint, dataset.blueprint.context()
    for spectrum in blueprint.spectra:
        _check_spectrum(dataset, spectrum)
    built = blueprint.built_operations
    filters = (f for each in built if isinstance(each, Wired) for f in each.wiring(context).filters)
    for where in dict.fromkeys(filters):
        _check_eigenvalues(dataset, where)
    for name in blueprint.paired_sets:
        sizes = np.bincount(dataset.sample_of[name])
        if len(large := np.flatnonzero(sizes > _MOST_PAIRED)):
            raise Refusal(
                Code.LIMIT,
                f"sample {large[0]} (from 0) has {sizes[large[0]]:,} `{name}`, and `order=2` takes "
                f"at most {_MOST_PAIRED}",
                "leave such samples out, or use `order=1`",
            )


def _check_spectrum(dataset: Dataset, spectrum: Spectrum) -> None:
    try:
        _check_laplacian(_names(spectrum), *_weighted_graph(dataset, spectrum))
    except ValueError as failure:
        remedy = "correct the data; rows and nodes count from 0, over the whole data set"
        raise Refusal(Code.DATA_VALUE, str(failure), remedy) from None


def _check_eigenvalues(dataset: Dataset, where: Filter) -> None:
    """Of the graph that a polynomial filters, which may be a coarsened one."""
    spectrum, blueprint = where.spectrum, dataset.blueprint
    bound, normalized = spectrum.bound or 2.0, spectrum.laplacian == "normalized"
    if spectrum.filter != "polynomial" or (normalized and bound >= 2):
        return
    graph, weights, mass = _weighted_graph(dataset, spectrum)
    lineage = blueprint.lookup.lineage(blueprint.edges[spectrum.edges].source)
    for rows, parent in pairwise(lineage[: lineage.index(where.rows) + 1]):
        assert rows is not None
        owners = Segments(_indices(dataset.parents[rows]), len(dataset.sample_of[parent]))
        graph, mass = graph.coarsened(owners, owners), parent_mass(mass, owners)
    samples = Segments(_indices(dataset.sample_of[where.rows]), dataset.num_samples)
    given = weights[:, None], mass[:, None] if spectrum.mass else None
    laplacian = laplacian_of(_names(spectrum), graph, samples, weights, *given, normalized)
    try:
        # A closer look than the model takes, which must not refuse a batch of this data later.
        _check_bound(laplacian, bound, 2 * spectrum.degree + 2)
    except ValueError as failure:
        remedy = 'train with that `bound`, or with `filter="rational"`, which takes any graph'
        raise Refusal(Code.DATA_VALUE, str(failure), remedy) from None


def _weighted_graph(dataset: Dataset, spectrum: Spectrum) -> tuple[Graph, Tensor, Tensor]:
    """The graph of the whole data set, its weights [E] and its masses [N]."""
    edges = _indices(dataset.dense(spectrum.edges))
    nodes = len(dataset.sample_of[dataset.blueprint.edges[spectrum.edges].source])
    weights, mass = (
        torch.from_numpy(dataset.dense(name).astype(np.float64).ravel() if name else np.ones(rows))
        for name, rows in ((spectrum.weights, edges.shape[1]), (spectrum.mass, nodes))
    )
    return Graph(edges, nodes, nodes), weights, mass


def _names(spectrum: Spectrum) -> tuple[str, str, str]:
    return f"`{spectrum.edges}`", f"`{spectrum.weights}`", f"`{spectrum.mass}`"


def _indices(array: Array) -> Tensor:
    return torch.from_numpy(array.astype(np.int64))
