"""Whether the losses, `OUTPUT_balance` and `monitor` of a `train` block fit the outputs."""

import re
from collections.abc import Mapping

from gdldsl.analysis.fields import DeclaredField
from gdldsl.analysis.stages import StageBuilder
from gdldsl.blueprint import signs
from gdldsl.blueprint.arithmetic import Exp
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.metrics import metric_names
from gdldsl.blueprint.origins import may_be_negative
from gdldsl.blueprint.parts import Domains
from gdldsl.diagnostics import Code, Span, error, listing, suggest


def check_loss(output: DeclaredField, loss: str, span: Span) -> None:
    is_category = isinstance(output.typed.type, Category)
    if is_category != (loss == "cross_entropy"):
        takes, remedy = "classes", "choose another, or declare the output as a `category`"
        if is_category:
            takes, remedy = "numbers", 'write "cross_entropy", or pass `losses=` in Python'
        message = f'"{loss}" compares {takes}, and `{output.name}` is a {output.typed}'
        raise error(Code.MISMATCH, message, span, remedy)
    if loss == "poisson" and not signs.is_invariant(output.typed):
        message = f'"poisson" is for counts, and `{output.name}` is no scalar that keeps its sign'
        raise error(Code.MISMATCH, message, span, "choose another loss")


def check_balance(output: DeclaredField, domains: Domains, span: Span) -> None:
    kind = output.typed.type
    if not isinstance(kind, Category) or domains.is_any_size(kind.domain):
        message = f"`{output.name}` has no fixed classes to balance"
        raise error(Code.MISMATCH, message, span, "weigh its samples with `weight_by`")


def check_monitor(
    monitor: str, outputs: Mapping[str, DeclaredField], domains: Domains, span: Span
) -> None:
    offered = {n: metric_names(domains, each.site, each.typed) for n, each in outputs.items()}
    name, _, metric = monitor.partition("/")
    if name not in outputs:
        choices = [f"{output}/{each}" for output in offered for each in offered[output]]
        message = f'`monitor` must be "OUTPUT/METRIC", and there is no output `{name}`'
        raise error(Code.UNKNOWN_NAME, message, span, suggest(monitor, choices))
    channels = outputs[name].typed.channels or 0
    if (found := re.fullmatch(r"(\w+)\[(0|[1-9]\d{0,8})\]", metric)) and int(found[2]) < channels:
        metric = found[1]
    if metric not in offered[name]:
        message = f"`{name}` has no metric `{metric}`"
        raise error(Code.UNKNOWN_NAME, message, span, f"it has {listing(offered[name])}")


def as_rate(builder: StageBuilder, result: str, span: Span, *, is_derived: bool) -> str:
    """The positive mean that "poisson" needs. A derived output gets the usual link, `exp`."""
    if is_derived:
        return builder.derive(Exp(x=result), span)
    if may_be_negative(builder.stages.values(), result):
        message = (
            f'the loss "poisson" needs a positive mean, and `{builder.statement}` may be negative'
        )
        raise error(Code.MISMATCH, message, span, "put it within `exp(...)` or `softplus(...)`")
    return result
