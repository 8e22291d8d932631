"""Which operations a field comes from with no weights in between."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from gdldsl.blueprint import arithmetic
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.networks import Network
from gdldsl.blueprint.operation import Operation
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Transport
from gdldsl.blueprint.sums import Combination

if TYPE_CHECKING:
    from gdldsl.blueprint.model import Stage

POSITIVE = arithmetic.Exp, arithmetic.Softplus, arithmetic.Sigmoid, arithmetic.Norm, Prior


def origins(stages: Iterable["Stage"], name: str) -> Iterator[Operation]:
    """The operation that gives the field `name`, and those that it is computed from."""
    pending = {name}
    for stage in reversed(list(stages)):
        if stage.name in pending and not isinstance(stage.operation, Network | Derivative):
            yield stage.operation
            pending.update(stage.operation.operands)


def follows(stages: Iterable["Stage"], name: str, kind: type) -> bool:
    return any(isinstance(operation, kind) for operation in origins(stages, name))


def may_be_negative(stages: Iterable["Stage"], name: str) -> bool:
    """Whether some weights could make the field `name` so, where no input is."""
    signed = set[str]()
    for stage in stages:
        operation = stage.operation
        keeps_signs = isinstance(operation, arithmetic.Product | arithmetic.Channels | Transport)
        if isinstance(operation, Combination):
            keeps_signs = min(operation.constant, *(t.coefficient for t in operation.terms)) >= 0
        if not isinstance(operation, POSITIVE) and (
            not keeps_signs or signed.intersection(operation.operands)
        ):
            signed.add(stage.name)
    return name in signed
