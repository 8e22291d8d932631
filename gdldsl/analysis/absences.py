"""Where `missing=true` and `other=true` may stand, and what may read a number that is absent."""

from collections.abc import Iterable, Mapping

from gdldsl.analysis.fields import DeclaredField
from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.field_types import Category, Scalar, may_be_absent
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import Local, Network
from gdldsl.blueprint.parts import Domains
from gdldsl.diagnostics import Code, Span, error


def check_options(
    field: DeclaredField, fields: Mapping[str, DeclaredField], domains: Domains
) -> None:
    kind, spans = field.typed.type, field.spans
    if may_be_absent(kind) and not field.is_input:
        message = "only an input can have `missing`: any target may be left out"
        raise error(Code.CALL_ARGUMENTS, message, spans["missing"], "remove `missing`")
    if not isinstance(kind, Category):
        return
    if kind.missing and isinstance(domains.by_name.get(kind.domain or ""), Grid):
        message = f"a cell of `{kind.domain}` is read as a mark on the grid, which has no absence"
        remedy = f"give the mark itself, as a `scalar on {kind.domain}` that is all 0 for none"
        raise error(Code.CALL_ARGUMENTS, message, spans["missing"], remedy)
    if kind.other and (not isinstance(kind.classes, int) or kind.classes < 2):
        message = "`other=true` takes its classes from the data, and needs their number, 2 or more"
        remedy = "write a count, as in `category(100, other=true)`"
        raise error(Code.CALL_ARGUMENTS, message, spans["classes"], remedy)
    if kind.other and (kind.extra or kind.mask):
        option = "extra" if kind.extra else "mask"
        message = f"with `other=true` the data decides the classes, so there can be no `{option}`"
        raise error(Code.CALL_ARGUMENTS, message, spans[option], f"remove `{option}`")
    mask = fields[kind.mask].typed.type if kind.mask and kind.mask in fields else None
    if mask and (may_be_absent(mask) or (isinstance(mask, Category) and mask.other)):
        message = f"a mask says yes or no for each class, and `{kind.mask}` may say neither"
        raise error(Code.MISMATCH, message, spans["mask"], "declare it as a plain `scalar`")


def check_readers(stage: Stage, fields: Iterable[DeclaredField], span: Span) -> None:
    """Only a network has weights by which to learn what an absence means."""
    operation = stage.operation
    for field in fields:
        if field.name not in operation.operands or field.typed.type != Scalar(missing=True):
            continue
        if not isinstance(operation, Network):
            message = f"`{field.name}` may be absent, and then has no value to compute with"
            remedy = f"give it to a network first, as in `local({field.name})`"
            raise error(Code.MISMATCH, message, span, remedy)
        if isinstance(operation, Local) and operation.lipschitz:
            message = f"no cap can be guaranteed: the result jumps where `{field.name}` is absent"
            raise error(Code.NO_CAP, message, span, "cap a later stage, or fill in the data")
