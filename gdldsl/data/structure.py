"""What `spectrum` and `order=2` demand of graphs. A model checks it only on the CPU, by batch."""

import numpy as np
import torch

from gdldsl.blueprint.localities import Spectrum
from gdldsl.data.dataset import Dataset
from gdldsl.diagnostics import Code, Refusal
from gdldsl.runtime.graph import Graph
from gdldsl.runtime.laplacian import _check_laplacian
from gdldsl.runtime.pairs import _MOST_PAIRED


def check_structure(dataset: Dataset) -> None:
    for spectrum in dataset.blueprint.spectra:
        _check_spectrum(dataset, spectrum)
    for name in dataset.blueprint.paired_sets:
        sizes = np.bincount(dataset.sample_of[name])
        for sample in np.flatnonzero(sizes > _MOST_PAIRED)[:1]:
            raise Refusal(
                Code.LIMIT,
                f"sample {sample} (from 0) has {sizes[sample]:,} `{name}`, and `order=2` takes at "
                f"most {_MOST_PAIRED}",
                "leave such samples out, or use `order=1`",
            )


def _check_spectrum(dataset: Dataset, spectrum: Spectrum) -> None:
    edges = torch.from_numpy(dataset.dense(spectrum.edges).astype(np.int64))
    nodes = len(dataset.sample_of[dataset.blueprint.edges[spectrum.edges].source])
    weights, mass = (
        torch.from_numpy(dataset.dense(name).astype(np.float64).ravel() if name else np.ones(rows))
        for name, rows in ((spectrum.weights, edges.shape[1]), (spectrum.mass, nodes))
    )
    names = f"`{spectrum.edges}`", f"`{spectrum.weights}`", f"`{spectrum.mass}`"
    try:
        _check_laplacian(names, Graph(edges, nodes, nodes), weights, mass)
    except ValueError as failure:
        remedy = "correct the data; rows and nodes count from 0, over the whole data set"
        raise Refusal(Code.DATA_VALUE, str(failure), remedy) from None
