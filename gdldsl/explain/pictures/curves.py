"""Filter responses: to the eigenvalues of a Laplacian, and to the distance of a neighbour."""

import math
from typing import Any

import torch

from gdldsl.explain.pictures.drawing import Picture, chart
from gdldsl.runtime.geometry.embedding import radial_waves
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.graph.edges import Graph
from gdldsl.runtime.spectral.response import filter_response

PLACES, LINES = 81, 6
MOST_WEIGHTS = 1_000_000  # of one of a filter's maps, whose whole matrix a response holds


def is_drawable(spectral: Any) -> bool:
    return math.prod(spectral.inputs) ** 2 <= MOST_WEIGHTS


def response(path: str, spectral: Any) -> Picture:
    if hasattr(spectral, "poles"):
        unit = spectral.bound or float(spectral.scale.unit)
        eigenvalues, axis = unit * torch.logspace(-3, 1, PLACES), "eigenvalue (logarithmic)"
    else:
        eigenvalues, axis = torch.linspace(0, spectral.bound, PLACES), "eigenvalue"
    found = torch.cat(
        [filter_response(spectral, some)[:, :LINES, :LINES] for some in eigenvalues.split(9)]
    )
    is_diagonal = min(found.shape[1:]) > 2
    curves = found.diagonal(0, 1, 2) if is_diagonal else found.flatten(1)[:, :LINES]
    which = "from feature i to feature i, for the first few" if is_diagonal else "its first entries"
    caption = f"The function of the Laplacian, which is the same on every graph: {which}."
    ticks = [f"{value:.3g}" for value in eigenvalues[:: PLACES // 4].tolist()]
    return chart(f"Response of `{path}`", caption, ticks, axis, curves)


def radial(path: str, interaction: Any, surroundings: Any, dimensions: int) -> Picture:
    lengths, ends = torch.linspace(0, surroundings.scale, PLACES), torch.arange(PLACES)
    steps = lengths[:, None] * torch.eye(dimensions)[0]
    graph = Graph(torch.stack([ends, ends]), PLACES, PLACES)
    edges = surroundings(Neighbourhood(graph, steps, torch.ones(PLACES, 1), 1))
    curves = interaction.radial(radial_waves(edges.lengths)) @ interaction.weight[:, :LINES]
    caption = "How the first few channels weigh a neighbour by its distance, before it fades out."
    ticks = [f"{value:.3g}" for value in lengths[:: PLACES // 4].tolist()]
    return chart(f"Radial filters of `{path}`", caption, ticks, "distance", curves)
