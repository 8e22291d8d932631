"""Each atom's share of an energy that is a sum over the atoms."""

from collections import defaultdict
from typing import Any

from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import attribute
from gdldsl.blueprint.networks import Network
from gdldsl.blueprint.scales import Pool
from gdldsl.blueprint.sums import Combination
from gdldsl.diagnostics import Code, Refusal
from gdldsl.training.runs.atom_shares import with_shares
from gdldsl.training.scaling.offsets import offsets_name


class AtomEnergies:
    """e_i = sum_k c_k x_ki + offset(i), for an output `energy` = sum_k c_k pool(x_k) + offsets.

    The spec has one set. Raises Refusal for an energy of any other form.
    """

    def __init__(self, blueprint: Blueprint, energy: str) -> None:
        source = blueprint.output(energy).source
        self.pools = {attribute(n): c for n, c in _pools(blueprint, energy, source).items()}
        self.offsets = offsets_name(energy)

    def __call__(self, model: nn.Module, **arguments: object) -> tuple[Any, Tensor]:
        """The result of `model(**arguments)`, and the atoms' energies: float64 [N].

        They have derivatives by any argument that requires them.
        """
        return with_shares(model, self.pools, self.offsets, **arguments)


def _pools(blueprint: Blueprint, energy: str, source: str) -> dict[str, float]:
    """The sums over the atoms that the field `source` adds up, each with its factor."""
    factors = defaultdict(float, {source: 1.0})
    context, pools = blueprint.context(), {}
    for stage in (stage for stage in reversed(blueprint.stages) if stage.name in factors):
        operation, factor = stage.operation, factors.pop(stage.name)
        if isinstance(operation, Combination):
            if operation.constant:
                raise _no_sum(energy, f"the constant {operation.constant:g} belongs to no atom")
            for term in operation.terms:
                factors[term.field] += factor * term.coefficient
        elif isinstance(operation, Pool):
            if operation.by != "sum":
                raise _no_sum(energy, f'`{stage.name}` pools by "{operation.by}"')
            first, *others = operation.reads(context, stage.built_parts)
            if others or not first.site.rows:
                raise _no_sum(energy, f"`{stage.name}` pools more than a field on the atoms")
            pools[stage.name] = factor
        else:
            what = "weights" if isinstance(operation, Network) else f"a `{operation.call}`"
            raise _no_sum(energy, f"it takes {what} of the whole sample, in `{stage.name}`")
    if factors:
        raise _no_sum(energy, f"the input `{next(iter(factors))}` belongs to no atom")
    return pools


def _no_sum(energy: str, reason: str) -> Refusal:
    return Refusal(
        Code.NOT_SUPPORTED,
        f"`{energy}` is no sum over the atoms, so they have no energies of their own: {reason}",
        "train a spec whose energy is `pool(local(...), over=atoms)`, or a sum of such terms",
    )
