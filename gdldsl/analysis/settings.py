"""The `train` block, and the override `--set`."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from gdldsl.analysis.calls import validated
from gdldsl.analysis.constants import Constants
from gdldsl.analysis.fields import DeclaredField
from gdldsl.analysis.objectives import check_balance, check_loss, check_monitor
from gdldsl.analysis.scope import Scope, check_once, defined
from gdldsl.blueprint.parts import Domains
from gdldsl.blueprint.settings import OPTIONS, OutputOptions, TrainOptions
from gdldsl.diagnostics import Code, Span, error, suggest
from gdldsl.syntax import tree
from gdldsl.syntax.parser import parse_setting
from gdldsl.syntax.source import Source

# The options that take text, with a value that is neither quoted, a list, nor a word or number.
_BARE_TEXT = re.compile(
    r"""\s*(monitor|split_by|order_by|weight_by)\s*=\s*+(?!["[]|range\(|\w*$)(.*)"""
)


def _options(scope: Scope) -> list[str]:
    outputs = [output.name.text for output in scope.written("output")]
    return [*OPTIONS, *(f"{n}_{option}" for n in outputs for option in OutputOptions.model_fields)]


def read_settings(settings: Sequence[str], scope: Scope) -> dict[str, tree.Expression]:
    """The `--set` values by name. A bare word that names no constant is text, as is all
    that follows an option that takes text.
    """
    constants = [declaration.name.text for declaration in scope.written("const")]
    known = [*constants, *_options(scope)]
    values = {}
    for setting in settings:
        if (bare := _BARE_TEXT.fullmatch(setting.strip())) and bare[1] not in constants:
            setting = f"{bare[1]}={json.dumps(bare[2])}"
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
    block: Sequence[tree.Declaration],
    overrides: dict[str, tree.Expression],
    constants: Constants,
    fields: Mapping[str, DeclaredField],
    domains: Domains,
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
        own = {
            name: _output_options(name, values, spans)
            for name in (output.name.text for output in scope.written("output"))
        }
        general: dict[str, Any] = {name: value for name, value in values.items() if name in OPTIONS}
        general["weights"] = {n: o.weight for n, o in own.items() if "weight" in o.model_fields_set}
        general["losses"] = {name: each.loss for name, each in own.items() if each.loss}
        general["balanced"] = tuple(name for name, each in own.items() if each.balance)
        options = validated(TrainOptions, general, spans, Span("train"))
        outputs = {name: defined(fields, name) for name in own}
        for name, loss in options.losses.items():
            check_loss(outputs[name], loss, spans[f"{name}_loss"])
        for name in options.balanced:
            check_balance(outputs[name], domains, spans[f"{name}_balance"])
        if options.monitor is not None:
            check_monitor(options.monitor, outputs, domains, spans["monitor"])
        _check_split(options, spans, scope)
        return options
    return TrainOptions()


def _output_options(output: str, values: dict[str, Any], spans: dict[str, Span]) -> OutputOptions:
    written = {o: f"{output}_{o}" for o in OutputOptions.model_fields if f"{output}_{o}" in values}
    given = {option: values[name] for option, name in written.items()}
    located = {option: spans[name] for option, name in written.items()}
    return validated(OutputOptions, given, located, Span("train"))


def option_spans(
    block: Sequence[tree.Declaration], overrides: dict[str, tree.Expression]
) -> dict[str, Span]:
    """Where each option is set, under `train.NAME`."""
    values = {setting.name.text: setting.value for setting in block} | overrides
    return {f"train.{name}": value.span for name, value in values.items() if value}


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
