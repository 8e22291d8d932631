"""From a spec and what is asked to a report."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gdldsl.check.harness.loading import load_weights
from gdldsl.check.harness.weights import instantiate, load
from gdldsl.check.isolation import seeded
from gdldsl.compiler import Compiled
from gdldsl.data.dataset import Dataset
from gdldsl.diagnostics import Refusal, Span
from gdldsl.studies.transfer.graph_model import GraphModel
from gdldsl.studies.transfer.graphons import GRAPHONS, graphon_family
from gdldsl.studies.transfer.growth import study_growth
from gdldsl.studies.transfer.obstacles import size_dependence
from gdldsl.studies.transfer.perturbation import study_perturbation
from gdldsl.studies.transfer.report import TransferReport
from gdldsl.studies.transfer.sampling import space_family

PAIRED_NODES = 256  # of the largest graph, by default, where states are on pairs


def measure_transfer(
    compiled: Compiled,
    *,
    weights: Path | None = None,
    perturbed: Dataset | None = None,
    spaces: Sequence[str] = (),
    graphons: bool = False,
    nodes: int | None = None,
    seed: int = 0,
) -> TransferReport:
    """Raises Refusal for a spec that is not of one graph, and GdlError for a bad file."""
    blueprint, studies = compiled.blueprint, []
    with seeded(seed):
        model = instantiate(compiled.model_class())
    if weights:
        load(model, load_weights(weights), Span(str(weights)))
    tested = GraphModel(blueprint, model)
    nodes = nodes or (PAIRED_NODES if blueprint.paired_sets else None)
    # Each study has its own random numbers, so that asking for another does not change it.
    if perturbed:
        try:
            studies.append(study_perturbation(tested, perturbed, np.random.default_rng(seed)))
        except Refusal as refusal:
            raise refusal.at(Span(perturbed.path)) from None
    for name in (*dict.fromkeys(spaces), *(GRAPHONS if graphons else ())):
        rng = np.random.default_rng(seed)
        build = graphon_family if name in GRAPHONS else space_family
        studies.append(study_growth(tested, build(name, tested.demand, nodes, rng), rng))
    source = f"weights of {weights}" if weights else "random weights"
    return TransferReport(blueprint.name, source, seed, studies, list(size_dependence(blueprint)))
