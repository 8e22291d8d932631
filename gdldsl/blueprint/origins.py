"""Which operations a field comes from with no weights in between."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.networks import Network

if TYPE_CHECKING:
    from gdldsl.blueprint.model import Stage


def follows(stages: Iterable["Stage"], name: str, kind: type) -> bool:
    """Whether the field `name` is the result of such an operation, or is computed from one."""
    pending = {name}
    for stage in reversed(list(stages)):
        if stage.name in pending and not isinstance(stage.operation, Network | Derivative):
            if isinstance(stage.operation, kind):
                return True
            pending.update(stage.operation.operands)
    return False
