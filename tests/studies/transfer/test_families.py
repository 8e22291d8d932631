"""The graphs tend to their spaces, by facts that do not pass through a model."""

import numpy as np
import pytest

from gdldsl.blueprint.localities import Spectrum
from gdldsl.studies.transfer.demand import Demand
from gdldsl.studies.transfer.graphons import GRAPHONS, graphon_family
from gdldsl.studies.transfer.graphs import norm
from gdldsl.studies.transfer.sampling import space_family

MESHES = Spectrum(edges="e", weights="w", mass="m", filter="rational")


def lowest(sampled, count):
    return sampled.graph.lowest_modes(count, sampled.measure)[0]


@pytest.mark.parametrize(
    ("name", "eigenvalues", "area"),
    [
        ("circle", [0, 1, 1, 4, 4], 2 * np.pi),
        ("torus", [0, 1, 1, 1, 1, 2, 2, 2, 2], 4 * np.pi**2),
        ("sphere", [0, 2, 2, 2, 6, 6, 6, 6, 6], 4 * np.pi),
    ],
)
def test_a_mesh_has_the_spectrum_and_area_of_its_unit_space(name, eigenvalues, area):
    family = space_family(name, Demand(MESHES, knee=eigenvalues[-1]), 1024, None)
    finest = family.draws[0][-1]
    assert family.space.eigenvalues[: family.space.band].tolist() == eigenvalues
    assert lowest(finest, len(eigenvalues)) == pytest.approx(eigenvalues, rel=0.02, abs=1e-8)
    assert finest.graph.mass.sum() == pytest.approx(area, rel=1e-4)


@pytest.mark.parametrize("name", ["circle", "torus", "sphere", *GRAPHONS])
@pytest.mark.parametrize("fields", [None, {"weights": "w"}, {"mass": "m"}])
def test_random_graphs_have_the_spectrum_of_their_kernel(name, fields):
    spectrum = fields and Spectrum(edges="e", laplacian="combinatorial", bound=8, **fields)
    build = graphon_family if name in GRAPHONS else space_family
    family = build(name, Demand(spectrum, bound=8), 1024, np.random.default_rng(0))
    wanted = family.space.eigenvalues[:3]
    assert lowest(family.draws[0][-1], 3) == pytest.approx(wanted, rel=0.15, abs=1e-6)


@pytest.mark.parametrize("graphon", GRAPHONS.values(), ids=GRAPHONS)
def test_a_graphon_gives_probabilities(graphon):
    values = graphon(np.linspace(0, 1, 101))
    assert values.min() >= 0 and values.max() <= 1


def test_interpolation_is_the_adjoint_of_sampling_and_keeps_norms():
    rng = np.random.default_rng(0)
    family = space_family("sphere", Demand(MESHES), 512, rng)
    sampled, measure = family.draws[0][0], family.space.measure
    on_space, on_graph = rng.normal(size=len(measure)), rng.normal(size=len(sampled.graph))
    spread = sampled.interpolate(on_graph)
    inner = sampled.measure @ (sampled.sample(on_space) * on_graph)
    assert measure @ (on_space * spread) == pytest.approx(inner)
    assert norm(spread, measure) == pytest.approx(norm(on_graph, sampled.measure))
