"""What `spectrum` and `order=2` demand of graphs. Off the CPU, a model does not check it."""

import numpy as np

from gdldsl.blueprint.localities import Spectrum
from gdldsl.data.dataset import Dataset
from gdldsl.diagnostics import Code, Refusal

ASYMMETRY = 1e-5  # the two directions of an edge may differ by the rounding of float32
MOST_PAIRED = 256


def check_structure(dataset: Dataset) -> None:
    for spectrum in dataset.blueprint.spectra:
        _check_signs(dataset, spectrum)
        _check_undirected(dataset, spectrum)
    for name in dataset.blueprint.paired_sets:
        sizes = np.bincount(dataset.sample_of[name])
        for sample in np.flatnonzero(sizes > MOST_PAIRED)[:1]:
            raise Refusal(
                Code.LIMIT,
                f"sample {sample} (from 0) has {sizes[sample]:,} `{name}`, and `order=2` takes at "
                f"most {MOST_PAIRED}",
                "leave such samples out, or use `order=1`",
            )


def _check_signs(dataset: Dataset, spectrum: Spectrum) -> None:
    for name, is_bad, demand in (
        (spectrum.weights, np.less, "weights of 0 or more"),
        (spectrum.mass, np.less_equal, "masses above 0"),
    ):
        values = dataset.dense(name).ravel() if name else np.zeros(0)
        for row in np.flatnonzero(is_bad(values, 0))[:1]:
            message = f"`{name}` is {values[row]:g} in row {row} (from 0)"
            raise Refusal(Code.DATA_VALUE, message, f"a Laplacian needs {demand}")


def _check_undirected(dataset: Dataset, spectrum: Spectrum) -> None:
    source, target = edges = dataset.dense(spectrum.edges).astype(np.int64)
    weights = dataset.dense(spectrum.weights).ravel() if spectrum.weights else 1.0
    keys = edges.min(0) * (edges.max(initial=0) + 1) + edges.max(0)
    _, pair = np.unique(keys, return_inverse=True)
    up, down = (np.bincount(pair, weights * way) for way in (source < target, source > target))
    for row in np.flatnonzero((np.abs(up - down) > ASYMMETRY * (up + down))[pair])[:1]:
        a, b = sorted(edges[:, row])
        raise Refusal(
            Code.DATA_VALUE,
            f"edge {row} of `{spectrum.edges}` has no equal reverse: {a} -> {b} weighs "
            f"{up[pair[row]]:g}, and {b} -> {a} weighs {down[pair[row]]:g} (all counted from 0)",
            "a Laplacian needs each edge in both directions, with equal weights",
        )
