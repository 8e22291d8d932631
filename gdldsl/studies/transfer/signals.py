"""A model's inputs as smooth functions on a space, so that all its graphs get the same ones."""

import numpy as np

from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, input_fields
from gdldsl.studies.transfer.graph_model import GraphModel
from gdldsl.studies.transfer.graphs import Continuum, SampledGraph


class Signals:
    """Each number is a random band-limited function. A category is the largest of several."""

    def __init__(self, tested: GraphModel, space: Continuum, rng: np.random.Generator) -> None:
        self.tested, self.band = tested, space.band
        self.coefficients = {
            field: rng.normal(size=(self.band, field.size * len(field.classes or [0])))
            / np.sqrt(self.band)
            for field in input_fields(tested.blueprint)
        }

    def arguments(self, graph: SampledGraph, modes: Array) -> dict[str, Array]:
        """For a graph at whose nodes the space's modes have the values `modes` [N, K]."""
        tested, modes = self.tested, modes[:, : self.band]
        found = {
            tested.edges: graph.edges,
            batch_argument(tested.nodes): np.zeros(len(graph), int),
        }
        for spectrum in tested.blueprint.spectra:
            given = ((spectrum.weights, graph.weights), (spectrum.mass, graph.mass))
            found |= {name: values for name, values in given if name}
        for field, coefficients in self.coefficients.items():
            if field.name in found:
                found[field.name] = found[field.name].reshape(len(found[field.name]), *field.shape)
            elif field.rows == tested.edges:
                at_ends = modes[graph.edges[0]] + modes[graph.edges[1]]
                found[field.name] = self._values(field, at_ends @ coefficients / 2)
            else:
                numbers = modes @ coefficients if field.rows else coefficients[:1]
                found[field.name] = self._values(field, numbers)
        return found

    def _values(self, field: Field, numbers: Array) -> Array:
        if field.classes:
            return numbers.reshape(len(numbers), *field.shape, len(field.classes)).argmax(-1)
        mean, spread = self.tested.usual(field)
        return (numbers * spread + mean).reshape(len(numbers), *field.shape)
