"""A model on the user's graph, and after some edges are dropped or added, or nodes dropped."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackNoConvergence

from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array
from gdldsl.data.batches import Gatherer
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import input_fields
from gdldsl.diagnostics import Code, Refusal
from gdldsl.studies.transfer.filters import FilterProbe
from gdldsl.studies.transfer.graph_model import GraphModel
from gdldsl.studies.transfer.graphs import FACTORED_NODES, Continuum, Sampled, SampledGraph
from gdldsl.studies.transfer.growth import relative_error
from gdldsl.studies.transfer.report import Convergence, Row

SHARES = (0.01, 0.03, 0.1, 0.3)
BAND = 9
MOST_ELEMENTS = 2**17  # of a data set with several graphs
ATTEMPTS = 8  # pairs drawn for each edge to add


class EditedGraph(NamedTuple):
    """The nodes that stay, the edges [2, E] in the old numbers, and the row that each copies."""

    nodes: Array
    edges: Array
    rows: Array


class Changes:
    """Each takes a share of the graph, and holds all that a smaller share does.

    The two directions of an edge go and come together.
    """

    def __init__(self, edges: Array, batch: Array, rng: np.random.Generator) -> None:
        self.edges, self.nodes = edges, np.arange(len(batch))
        keys, pair_of = np.unique(self._keys(edges), return_inverse=True)
        self.pairs, self.turn_of_edge = len(keys), rng.permutation(len(keys))[pair_of]
        self.turn_of_node = rng.permutation(len(batch))
        self.is_undirected = np.array_equal(
            np.unique(edges, axis=1), np.unique(edges[::-1], axis=1)
        )
        # Rows are sorted by sample, so a node's partner is drawn from a range.
        first = rng.integers(len(batch), size=int(ATTEMPTS * max(SHARES) * self.pairs) + ATTEMPTS)
        second = rng.integers(
            batch.searchsorted(batch[first]), batch.searchsorted(batch[first] + 1)
        )
        drawn = np.stack([first, second])
        drawn = drawn[:, np.sort(np.unique(self._keys(drawn), return_index=True)[1])]
        self.new = drawn[:, (drawn[0] != drawn[1]) & ~np.isin(self._keys(drawn), keys)]
        self.models = rng.integers(edges.shape[1], size=[self.new.shape[1]])

    def _keys(self, edges: Array) -> Array:
        return edges.min(0) * len(self.nodes) + edges.max(0)

    def drop_edges(self, share: float) -> EditedGraph:
        rows = np.flatnonzero(self.turn_of_edge >= np.ceil(share * self.pairs))
        return EditedGraph(self.nodes, self.edges[:, rows], rows)

    def add_edges(self, share: float) -> EditedGraph:
        """A new edge has the fields of a random old one."""
        count, ways = int(np.ceil(share * self.pairs)), 1 + self.is_undirected
        new = [self.new[:, :count], self.new[::-1, :count]][:ways]
        rows = np.concatenate([np.arange(self.edges.shape[1]), *[self.models[:count]] * ways])
        return EditedGraph(self.nodes, np.hstack([self.edges, *new]), rows)

    def drop_nodes(self, share: float) -> EditedGraph:
        stays = self.turn_of_node >= min(np.ceil(share * len(self.nodes)), len(self.nodes) - 1)
        rows = np.flatnonzero(stays[self.edges].all(0))
        return EditedGraph(self.nodes[stays], self.edges[:, rows], rows)


def study_perturbation(
    tested: GraphModel, dataset: Dataset, rng: np.random.Generator
) -> Convergence:
    count = max(int(MOST_ELEMENTS / dataset.elements.mean()), 1)
    samples = np.sort(rng.permutation(dataset.num_samples)[:count])
    given, notes = Gatherer(dataset)(samples).arguments, []
    if len(samples) < dataset.num_samples:
        notes.append(f"{len(samples):,} of the {dataset.num_samples:,} graphs were drawn.")
    if not given[tested.edges].size:
        raise Refusal(
            Code.DATA_MISSING, "the data has no edges to perturb", "give a graph with some"
        )
    before, graph = tested.run(given, samples=len(samples)), _graph(tested, given)
    measure = graph.mass / graph.mass.sum()
    changes = Changes(graph.edges, given[batch_argument(tested.nodes)], rng)
    cases = [
        (kind.__name__.replace("_", " "), share, *_changed(tested, given, kind(share), measure))
        for kind in (changes.drop_edges, changes.add_edges, changes.drop_nodes)
        for share in SHARES
    ]
    probe = None
    if tested.filters and not tested.has_one_laplacian:
        notes.append("No filter errors: the spectra have different Laplacians.")
    elif tested.filters:
        try:
            eigenvalues, modes = graph.lowest_modes(BAND, measure)
            space = Continuum(measure, modes, eigenvalues, graph.highest, len(eigenvalues))
            highest = max(sampled.graph.highest for *_, sampled in cases)
            probe = FilterProbe(tested.filters, space, highest, rng)
        except ArpackNoConvergence:
            notes.append("No filter errors: the graph's lowest eigenvectors did not converge.")
    rows: list[Row] = []
    for name, share, arguments, sampled in cases:
        run, stays = tested.run(arguments, samples=len(samples)), sampled.cell_of >= 0
        kept = {o.name: before.outputs[o.name][stays if o.rows else ...] for o in tested.outputs}
        row: Row = {"change": name, "share": share}
        row |= probe.errors(sampled, run.calls) if probe else {}
        if probe and len(graph) <= FACTORED_NODES:
            with suppress(ArpackNoConvergence):
                row["control_error"] = probe.control_error(sampled)
        row["model_error"] = relative_error(tested, kept, run.outputs, measure[stays])
        if alike := [
            np.mean(kept[o.name].argmax(o.class_axis) == run.outputs[o.name].argmax(o.class_axis))
            for o in tested.outputs
            if o.classes
        ]:
            row["same_class"] = float(min(alike))
        rows.append(row)
    title = (
        f"Perturbations of {dataset.path}, with {len(graph):,} nodes and {changes.pairs:,} edges"
    )
    return Convergence(title, rows, probe.facts if probe else {}, notes)


def _changed(
    tested: GraphModel, given: Mapping[str, Array], change: EditedGraph, measure: Array
) -> tuple[dict[str, Array], Sampled]:
    """The model's arguments after a change, and its graph as a part of the one before."""
    cell_of = np.full(len(measure), -1)
    cell_of[change.nodes] = np.arange(len(change.nodes))
    rows = {tested.nodes: change.nodes, tested.edges: change.rows}
    fields = input_fields(tested.blueprint)
    arguments = {f.name: given[f.name][rows[f.rows] if f.rows else ...] for f in fields}
    batch = batch_argument(tested.nodes)
    arguments |= {tested.edges: cell_of[change.edges], batch: given[batch][change.nodes]}
    return arguments, Sampled(_graph(tested, arguments), cell_of, measure)


def _graph(tested: GraphModel, arguments: Mapping[str, Array]) -> SampledGraph:
    edges, nodes = arguments[tested.edges], len(arguments[batch_argument(tested.nodes)])
    spectrum = next(iter(tested.blueprint.spectra), None)
    weights, mass = (
        arguments[name].astype(np.float64).ravel() if name else np.ones(size)
        for name, size in (
            (spectrum and spectrum.weights, edges.shape[1]),
            (spectrum and spectrum.mass, nodes),
        )
    )
    return SampledGraph(edges, weights, mass, bool(spectrum and spectrum.laplacian == "normalized"))
