"""A model on ever larger graphs of one space or graphon."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.studies.transfer.filters import FilterProbe
from gdldsl.studies.transfer.graph_model import GraphModel
from gdldsl.studies.transfer.graphs import Family, Sampled, SampledGraph, norm
from gdldsl.studies.transfer.network import NetworkBound
from gdldsl.studies.transfer.obstacles import (
    filters_lack_a_limit,
    network_lacks_a_limit,
    size_dependence,
)
from gdldsl.studies.transfer.report import Convergence, Row
from gdldsl.studies.transfer.signals import Signals


def study_growth(tested: GraphModel, family: Family, rng: np.random.Generator) -> Convergence:
    growth = _Growth(tested, family, rng)
    rows: list[Row] = []
    for alike in zip(*map(growth.rows, family.draws), strict=True):
        means = {name: float(np.mean([row[name] for row in alike])) for name in alike[0]}
        rows.append({n: round(v) if n in ("nodes", "edges") else v for n, v in means.items()})
    return Convergence(family.title, rows, growth.probe.facts if growth.probe else {}, growth.notes)


class _Growth:
    """What all graphs of a family are held against. `notes` say what is lacking, and why."""

    def __init__(self, tested: GraphModel, family: Family, rng: np.random.Generator) -> None:
        self.tested, self.space, self.notes = tested, family.space, []
        self.signals = Signals(tested, self.space, rng)
        self.probe, self.exact, self.bound = None, None, NetworkBound(tested)
        if why := filters_lack_a_limit(tested):
            self.notes.append(f"No filter errors: {why}.")
        elif tested.filters:
            highest = max(each.graph.highest for draw in family.draws for each in draw)
            self.probe = FilterProbe(tested.filters, self.space, highest, rng)
        if why := network_lacks_a_limit(tested):
            instead = "Each graph is held against the one before."
            self.notes.append(f"No exact network or bound: {why}. {instead}")
            return
        points = SampledGraph(np.zeros((2, 0), np.int64), np.zeros(0), self.space.measure)
        self.exact = tested.run(self.signals.arguments(points, self.space.modes), self.space)
        if self.bound.obstacle:
            self.notes.append(f"No bound for the network: {self.bound.obstacle}.")

    def rows(self, graphs: Sequence[Sampled]) -> Iterator[dict[str, float]]:
        tested, space, probe, exact = self.tested, self.space, self.probe, self.exact
        wanted, first = exact.outputs if exact else None, None
        for sampled in graphs:
            graph, modes = sampled.graph, sampled.sample(space.modes[:, : space.band])
            run = tested.run(self.signals.arguments(graph, modes))
            row = {"nodes": len(graph), "edges": graph.edges.shape[1] / 2}
            if probe:
                row |= probe.errors(sampled, run.calls)
                row["control_error"] = probe.control_error(sampled)
            on_nodes = (each.name for each in tested.outputs if each.rows)
            found = run.outputs | {n: sampled.interpolate(run.outputs[n]) for n in on_nodes}
            if wanted:
                row["model_error"] = relative_error(tested, wanted, found, space.measure)
            if exact and probe and not self.bound.obstacle:
                (size,) = (norm(values, space.measure) for values in exact.outputs.values())
                row["model_bound"] = ratio(
                    self.bound(space, sampled, exact, run, probe.profiles), size
                )
            if any(size_dependence(tested.blueprint)):
                first = first or run.sizes
                growths = (run.sizes.get(part, 0) / size for part, size in first.items() if size)
                row["state_growth"] = max(growths, default=1.0)
            wanted = wanted if exact else found
            yield row


def relative_error(
    tested: GraphModel, wanted: Mapping[str, Array], found: Mapping[str, Array], measure: Array
) -> float:
    """Of the output that differs the most. `measure` weighs the rows of those on nodes."""
    errors = []
    for output in tested.outputs:
        values = wanted[output.name]
        weights = measure if output.rows else np.ones(len(values))
        errors.append(ratio(norm(found[output.name] - values, weights), norm(values, weights)))
    return float(np.max(errors))


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else np.inf if part else 0.0
