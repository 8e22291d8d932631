"""The bound for a whole network.

Let h be on the space, x on the graph, and e = |h - R x|. After a filter, the error has two
orthogonal parts: what sampling loses of g(Lc) h, and S g(Lc) h - g(L) x. The second is at most G e,
plus a term for each mode of h as in filters.py, plus 2 G times what the modes leave out of h. An
activation or dense map then multiplies the error by its Lipschitz constant. For G <= 1, |h| <= 1
and band-limited h, K layers so err by at most (K D sqrt(dim PW) + K + 1) delta, as in Levie et al.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.blueprint.localities import Spectrum
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.networks import Affine, Wired
from gdldsl.runtime.spectral.response import is_filter
from gdldsl.studies.transfer.filters import Profile
from gdldsl.studies.transfer.graph_model import ForwardPass, GraphModel
from gdldsl.studies.transfer.graphs import Continuum, Sampled, norm

SLOPES = {"silu": 1.0999, "gelu": 1.129}  # the other activations have at most 1


class NetworkBound:
    """For a chain of stages that filter and activate, or are affine. Else see `obstacle`."""

    def __init__(self, tested: GraphModel) -> None:
        self.gains: dict[nn.Module, float] = {}  # of all between a filter and the next, or the end
        self.obstacle = self._follow(tested)

    def _follow(self, tested: GraphModel) -> str | None:
        blueprint, earlier = tested.blueprint, None
        if len(blueprint.outputs) > 1:
            return "the spec has several outputs"
        types = {field.name: field.typed.type for field in blueprint.inputs}
        for field, kind in (types | {o.name: o.typed.type for o in blueprint.outputs}).items():
            if not isinstance(kind, Scalar | Category):
                return f"`{field}` is geometric, and its layers multiply features"
        for stage in (stage for stage in blueprint.stages if stage.built):
            operation, name = stage.operation, f"`{stage.name}`"
            within = operation.within if isinstance(operation, Wired) else ()
            is_filter = len(within) == 1 and isinstance(within[0], Spectrum)
            if not (is_filter or (isinstance(operation, Affine) and not within)):
                return f"{name} is not a stack of filters and activations"
            if earlier and operation.operands != (earlier,):
                return f"{name} reads more than the stage before it"
            if stage.built[0].domains != (tested.nodes,) or len(stage.built) > 1:
                return f"{name} is not on the nodes alone"
            if getattr(operation, "norm", None) in ("layer", "rms"):
                return f"{name} normalizes its states"
            slope = SLOPES.get(getattr(operation, "activation", None) or "", 1.0)
            if not self._add(tested.model.get_submodule(attribute(stage.name)), slope):
                return f"{name} has layers that are neither filters nor dense maps"
            earlier = stage.name
        return None if self.gains else "the model has no filter"

    @torch.no_grad()
    def _add(self, module: nn.Module, slope: float) -> bool:
        """Takes in the parts of a stage, which it declares in the order in which they run."""
        gain = 1.0
        if is_filter(module):
            self.gains[module] = slope
        elif isinstance(module, nn.Linear):
            gain = float(torch.linalg.matrix_norm(module.weight, 2))
        elif type(module).__name__ in ("Standardize", "StandardizeSize", "Rescale"):
            gain = float(module.get_buffer("scale").abs().max())
        elif self.gains and next(module.parameters(recurse=False), None) is not None:
            return False
        else:
            return all(self._add(child, slope) for child in module.children())
        if self.gains:
            self.gains[next(reversed(self.gains))] *= gain
        return True

    def __call__(
        self,
        space: Continuum,
        sampled: Sampled,
        exact: ForwardPass,
        run: ForwardPass,
        profiles: Mapping[nn.Module, Profile],
    ) -> float:
        """On the distance of the output of `run` from that of `exact`."""
        modes = sampled.sample(space.modes)
        residuals = np.sqrt(
            sampled.measure @ (sampled.graph.laplacian @ modes - modes * space.eigenvalues) ** 2
        )
        error = sampled.distance(exact.calls[0].x.numpy(), run.calls[0].x.numpy())
        for call in exact.calls:
            profile, state, result = (
                profiles[call.module],
                call.x.flatten(1).numpy(),
                call.result.numpy(),
            )
            coefficients, twice = space.coefficients(state), 2 * profile.size
            by_mode = np.minimum(profile.slopes_from(space.eigenvalues) * residuals, twice)
            on_graph = profile.size * error + by_mode @ np.linalg.norm(coefficients, axis=1)
            on_graph += twice * norm(state - space.function(coefficients), space.measure)
            lost = sampled.distance(result, sampled.sample(result))
            error = self.gains[call.module] * float(np.hypot(on_graph, lost))
        return error
