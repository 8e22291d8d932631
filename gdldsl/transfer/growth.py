"""A model on ever larger graphs of one space or graphon."""

from collections.abc import Mapping

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.transfer.filters import FilterProbe
from gdldsl.transfer.graphs import Family, Graph, norm
from gdldsl.transfer.network import NetworkBound
from gdldsl.transfer.obstacles import filters_lack_a_limit, network_lacks_a_limit, size_dependence
from gdldsl.transfer.report import Row, Study
from gdldsl.transfer.signals import Signals
from gdldsl.transfer.subject import Subject


def study_growth(subject: Subject, family: Family, rng: np.random.Generator) -> Study:
    space, notes = family.space, []
    signals, probe, exact, bound = Signals(subject, space, rng), None, None, None
    if why := filters_lack_a_limit(subject):
        notes.append(f"No filter errors: {why}.")
    elif subject.filters:
        highest = max(each.graph.highest for each in family.graphs)
        probe = FilterProbe(subject.filters, space, highest, rng)
    if why := network_lacks_a_limit(subject):
        notes.append(
            f"No exact network or bound: {why}. Each graph is held against the one before."
        )
    else:
        points = Graph(np.zeros((2, 0), np.int64), np.zeros(0), space.measure)
        exact, bound = (
            subject.run(signals.arguments(points, space.modes), space),
            NetworkBound(subject),
        )
        if bound.obstacle:
            notes.append(f"No bound for the network: {bound.obstacle}.")
    rows: list[Row] = []
    wanted, first = exact.outputs if exact else None, None
    for sampled in family.graphs:
        graph = sampled.graph
        run = subject.run(signals.arguments(graph, sampled.sample(space.modes[:, : space.band])))
        row: Row = {"nodes": len(graph), "edges": graph.edges.shape[1] // 2}
        row |= probe.errors(sampled, run.calls) if probe else {}
        on_space = {
            each.name: (sampled.interpolate if each.rows else np.asarray)(run.outputs[each.name])
            for each in subject.outputs
        }
        if wanted:
            row["model_error"] = relative_error(subject, wanted, on_space, space.measure)
        if exact and probe and bound and not bound.obstacle:
            (size,) = (norm(values, space.measure) for values in exact.outputs.values())
            row["model_bound"] = ratio(bound(space, sampled, exact, run, probe.profiles), size)
        if any(size_dependence(subject.blueprint)):
            first = first or run.sizes
            row["state_growth"] = max(
                (run.sizes.get(m, 0) / s for m, s in first.items() if s), default=1.0
            )
        wanted = wanted if exact else on_space
        rows.append(row)
    return Study(family.title, rows, probe.facts if probe else {}, notes)


def relative_error(
    subject: Subject, wanted: Mapping[str, Array], found: Mapping[str, Array], measure: Array
) -> float:
    """Of the output that differs the most. `measure` weighs the rows of those on nodes."""
    errors = []
    for output in subject.outputs:
        values = wanted[output.name]
        weights = measure if output.rows else np.ones(len(values))
        errors.append(ratio(norm(found[output.name] - values, weights), norm(values, weights)))
    return float(np.max(errors))


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else np.inf if part else 0.0
