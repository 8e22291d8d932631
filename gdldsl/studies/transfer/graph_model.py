"""The model under test, on a graph or on the space itself."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.data.arrays import Array
from gdldsl.data.fields import Field, only_set, output_fields
from gdldsl.diagnostics import Code, Refusal
from gdldsl.runtime.spectral.response import filter_response, is_filter
from gdldsl.studies.transfer.demand import Demand
from gdldsl.studies.transfer.graphs import Continuum

# Where to look for the eigenvalue at which a rational filter has made half of its change.
SEARCHED = np.geomspace(1e-12, 1e18, 241)


class FilterCall(NamedTuple):
    """A filter that has turned `x` into `result`."""

    module: nn.Module
    result: Tensor
    x: Tensor
    laplacian: object

    @torch.no_grad()
    def on(self, signal: Array) -> Array:
        """Its result [N, outputs] on the same graph, for another `signal` [N, inputs]."""
        x, shape = torch.from_numpy(signal), self.x.shape[1:]
        while shape.numel() > x.shape[1]:
            shape = shape[1:]  # components, which all get the same filter
        return self.module(x.view(len(x), *shape), self.laplacian).flatten(1).numpy()


@dataclass
class ForwardPass:
    outputs: dict[str, Array] = field(default_factory=dict)
    calls: list[FilterCall] = field(default_factory=list)
    sizes: dict[nn.Module, float] = field(default_factory=dict)  # of each part's result

    def weigh(self, module: nn.Module, given: object, result: object) -> None:
        if isinstance(result, Tensor) and result.is_floating_point() and result.numel():
            self.sizes[module] = float(result.detach().norm()) / result.numel() ** 0.5


@torch.no_grad()
def response(module: Any, eigenvalues: Array) -> Array:
    """[n] -> [n, outputs, inputs]"""
    return filter_response(module, torch.from_numpy(np.asarray(eigenvalues, np.float64))).numpy()


class GraphModel:
    """A model in float64. Raises Refusal for a spec that is not of one graph."""

    def __init__(self, blueprint: Blueprint, model: nn.Module) -> None:
        if len(blueprint.sets) != 1 or len(blueprint.edges) != 1 or blueprint.any_size_grids:
            raise Refusal(
                Code.NOT_SUPPORTED,
                "transfer compares graphs, so it needs one set, one edges domain and no grid of "
                f"any size; the spec has {len(blueprint.sets)} sets and {len(blueprint.edges)} "
                "edges domains",
                "give a spec with `set()` and `edges(...)` on it",
            )
        self.blueprint, self.model = blueprint, model.double().eval()
        self.nodes, (self.edges,) = only_set(blueprint, "a graph"), blueprint.edges
        self.outputs = [each for each in output_fields(blueprint) if each.rows != self.edges]
        if not self.outputs:
            message = "all outputs are on edges, which two graphs do not have in common"
            raise Refusal(Code.NOT_SUPPORTED, message, "add an output on the nodes or the sample")
        self.filters = [module for module in model.modules() if is_filter(module)]
        for module in self.filters:
            vars(module)["_checks_bound"] = False  # how the results grow past it is the finding

    @property
    def has_one_laplacian(self) -> bool:
        return len({(s.laplacian, s.weights, s.mass) for s in self.blueprint.spectra}) == 1

    @property
    def demand(self) -> Demand:
        spectra = self.blueprint.spectra
        if not spectra or not self.filters:
            return Demand(None)
        if bounds := [each.bound or 2.0 for each in spectra if each.filter == "polynomial"]:
            return Demand(spectra[0], bound=min(bounds))
        values = response(self.filters[0], SEARCHED)
        change = np.linalg.norm(values - values[0], axis=(1, 2))
        return Demand(spectra[0], knee=float(SEARCHED[(change >= change.max() / 2).argmax()]))

    def usual(self, field: Field) -> tuple[Array, Array]:
        """The mean and the spread of an input, as training has left them in the model."""
        for name, module in self.model.named_modules():
            if name.endswith(f".standardize_{field.name}"):
                state = module.state_dict()
                if len(state["scale"]) == field.size:
                    mean = state.get("shift", 0 * state["scale"])
                    return mean.numpy().ravel(), 1 / state["scale"].numpy().ravel()
        return np.zeros(field.size), np.ones(field.size)

    @torch.no_grad()
    def run(
        self, arguments: Mapping[str, Array], space: Continuum | None = None, samples: int = 1
    ) -> ForwardPass:
        """With a `space`, whose points are the nodes, each filter is that of its Laplacian."""
        run = ForwardPass()
        tensors: dict[str, Tensor | int] = {
            name: torch.from_numpy(array.astype(np.int64 if array.dtype.kind == "i" else float))
            for name, array in arguments.items()
        }
        batch = arguments[batch_argument(self.nodes)]
        with ExitStack() as hooks:
            for module in self.filters:
                hooks.enter_context(module.register_forward_hook(partial(_watch, run, space)))
            for module in self.model.modules():
                hooks.enter_context(module.register_forward_hook(run.weigh))
            try:
                result = self.model(**tensors, num_samples=samples)
            except ValueError as failure:  # how a generated module refuses its arguments
                message = f"the model cannot take a graph of {len(batch):,} nodes: {failure}"
                raise Refusal(
                    Code.DATA_VALUE, message, "correct the data, or ask for fewer nodes"
                ) from None
        names = [output.name for output in self.blueprint.outputs]
        values = dict(zip(names, [result] if len(names) == 1 else result, strict=True))
        run.outputs = {output.name: values[output.name].numpy() for output in self.outputs}
        return run


def _watch(
    run: ForwardPass,
    space: Continuum | None,
    module: nn.Module,
    given: tuple[Any, ...],
    result: Tensor,
) -> Tensor:
    if space:
        values = response(module, np.append(space.eigenvalues, space.rest))
        x = given[0].reshape(len(result), -1, values.shape[2]).numpy()
        changes = space.coefficients(x) @ (values[:-1] - values[-1]).swapaxes(1, 2)
        result = torch.from_numpy(x @ values[-1].T + space.function(changes)).view(result.shape)
    run.calls.append(FilterCall(module, result.clone(), *given))  # what follows may work in place
    return result
