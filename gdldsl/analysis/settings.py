"""The `train` block, and the override `--set`."""

from collections.abc import Sequence

from gdldsl.analysis.calls import validated
from gdldsl.analysis.constants import Constants, show
from gdldsl.analysis.scope import Scope, check_once
from gdldsl.blueprint.settings import OPTIONS, TrainOptions
from gdldsl.diagnostics import Code, Span, error, suggest
from gdldsl.syntax import tree
from gdldsl.syntax.parser import parse_setting
from gdldsl.syntax.source import Source


def _weight_options(scope: Scope) -> dict[str, str]:
    """The outputs, by the option that weighs each in the loss."""
    return {f"{output.name.text}_weight": output.name.text for output in scope.written("output")}


def _options(scope: Scope) -> list[str]:
    return [*OPTIONS, *_weight_options(scope)]


def read_settings(settings: Sequence[str], scope: Scope) -> dict[str, tree.Expression]:
    """The `--set` values by name. A bare word that names no constant is text."""
    constants = [declaration.name.text for declaration in scope.written("const")]
    known = [*constants, *_options(scope)]
    values = {}
    for setting in settings:
        _, name, value, _ = parse_setting(Source(setting, "--set"))
        if name.text not in known:
            message = f"`{name.text}` is neither a `const` of this spec nor a `train` option"
            raise error(Code.UNKNOWN_NAME, message, name.span, suggest(name.text, known))
        assert value is not None
        if isinstance(value, tree.Name) and value.text not in constants:
            value = tree.Constant(value.text, value.span)
        values[name.text] = value
    return values


def by_name(block: Sequence[tree.Declaration], scope: Scope) -> dict[str, tree.Declaration]:
    settings: dict[str, tree.Declaration] = {}
    for setting in block:
        with scope.recovering():
            check_once(setting.name, settings)
            settings[setting.name.text] = setting
    return settings


def train_options(
    block: Sequence[tree.Declaration], overrides: dict[str, tree.Expression], constants: Constants
) -> TrainOptions:
    scope, known = constants.scope, _options(constants.scope)
    expressions = {}
    for name, setting in by_name(block, scope).items():
        with scope.recovering():
            if name not in known:
                message = f"there is no training option `{name}`"
                raise error(Code.UNKNOWN_NAME, message, setting.name.span, suggest(name, known))
            assert setting.value is not None
            expressions[name] = setting.value
    expressions |= {name: value for name, value in overrides.items() if name in known}
    with scope.recovering():
        values = {name: constants.evaluate(value) for name, value in expressions.items()}
        spans = {name: value.span for name, value in expressions.items()}
        weights = {
            output: _weight(name, values.pop(name), spans[name])
            for name, output in _weight_options(scope).items()
            if name in values
        }
        options = validated(TrainOptions, values | {"weights": weights}, spans, Span("train"))
        _check_split(options, spans, scope)
        return options
    return TrainOptions()


def _check_split(options: TrainOptions, spans: dict[str, Span], scope: Scope) -> None:
    for name in options.annotations:
        if name in scope.declarations and scope.declarations[name].keyword != "const":
            message = f"`{name}` is both this option and a name that the spec declares"
            raise error(Code.MISMATCH, message, spans[name], "rename what the spec declares")
    if options.hold_out == "smallest" and options.split_by is None:
        message, remedy = "there are no groups, of which to hold out the smallest", "add `split_by`"
        raise error(Code.MISMATCH, message, spans["hold_out"], remedy)
    if options.hold_out == "smallest" and options.order_by is not None:
        message = "`hold_out` and `order_by` both say what is held out"
        raise error(Code.MISMATCH, message, spans["hold_out"], "keep one of them")


def _weight(name: str, value: object, span: Span) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e30:
        message = f"`{name}` must be a number from 0 to 1e30, not {show(value)}"
        raise error(Code.BAD_VALUE, message, span, "write such a number; the default is 1")
    return float(value)
