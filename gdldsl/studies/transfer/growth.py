"""A model on ever larger graphs of one space or graphon."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.studies.transfer.filters import FilterProbe
from gdldsl.studies.transfer.graphs import Family, Graph, Sampled, norm
from gdldsl.studies.transfer.network import NetworkBound
from gdldsl.studies.transfer.obstacles import (
    filters_lack_a_limit,
    network_lacks_a_limit,
    size_dependence,
)
from gdldsl.studies.transfer.report import Row, Study
from gdldsl.studies.transfer.signals import Signals
from gdldsl.studies.transfer.subject import Subject


def study_growth(subject: Subject, family: Family, rng: np.random.Generator) -> Study:
    growth = _Growth(subject, family, rng)
    rows: list[Row] = []
    for alike in zip(*map(growth.rows, family.draws), strict=True):
        means = {name: float(np.mean([row[name] for row in alike])) for name in alike[0]}
        rows.append({n: round(v) if n in ("nodes", "edges") else v for n, v in means.items()})
    return Study(family.title, rows, growth.probe.facts if growth.probe else {}, growth.notes)


class _Growth:
    """What all graphs of a family are held against. `notes` say what is lacking, and why."""

    def __init__(self, subject: Subject, family: Family, rng: np.random.Generator) -> None:
        self.subject, self.space, self.notes = subject, family.space, []
        self.signals = Signals(subject, self.space, rng)
        self.probe, self.exact, self.bound = None, None, NetworkBound(subject)
        if why := filters_lack_a_limit(subject):
            self.notes.append(f"No filter errors: {why}.")
        elif subject.filters:
            highest = max(each.graph.highest for draw in family.draws for each in draw)
            self.probe = FilterProbe(subject.filters, self.space, highest, rng)
        if why := network_lacks_a_limit(subject):
            instead = "Each graph is held against the one before."
            self.notes.append(f"No exact network or bound: {why}. {instead}")
            return
        points = Graph(np.zeros((2, 0), np.int64), np.zeros(0), self.space.measure)
        self.exact = subject.run(self.signals.arguments(points, self.space.modes), self.space)
        if self.bound.obstacle:
            self.notes.append(f"No bound for the network: {self.bound.obstacle}.")

    def rows(self, graphs: Sequence[Sampled]) -> Iterator[dict[str, float]]:
        subject, space, probe, exact = self.subject, self.space, self.probe, self.exact
        wanted, first = exact.outputs if exact else None, None
        for sampled in graphs:
            graph, modes = sampled.graph, sampled.sample(space.modes[:, : space.band])
            run = subject.run(self.signals.arguments(graph, modes))
            row = {"nodes": len(graph), "edges": graph.edges.shape[1] / 2}
            if probe:
                row |= probe.errors(sampled, run.calls)
                row["control_error"] = probe.control_error(sampled)
            on_nodes = (each.name for each in subject.outputs if each.rows)
            found = run.outputs | {n: sampled.interpolate(run.outputs[n]) for n in on_nodes}
            if wanted:
                row["model_error"] = relative_error(subject, wanted, found, space.measure)
            if exact and probe and not self.bound.obstacle:
                (size,) = (norm(values, space.measure) for values in exact.outputs.values())
                row["model_bound"] = ratio(
                    self.bound(space, sampled, exact, run, probe.profiles), size
                )
            if any(size_dependence(subject.blueprint)):
                first = first or run.sizes
                growths = (run.sizes.get(part, 0) / size for part, size in first.items() if size)
                row["state_growth"] = max(growths, default=1.0)
            wanted = wanted if exact else found
            yield row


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
