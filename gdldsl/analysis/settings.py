"""The `data` and `train` blocks, and their overrides `--bind` and `--set`."""

import json
import re
from collections.abc import Collection, Sequence

from gdldsl.analysis.calls import Binder, validated
from gdldsl.analysis.constants import Constants, show
from gdldsl.analysis.registry import CALLS
from gdldsl.analysis.scope import Scope, check_once
from gdldsl.blueprint.base import Label
from gdldsl.blueprint.field_types import Tensor
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.settings import OPTIONS, DataSource, TrainOptions, Virial
from gdldsl.diagnostics import Code, GdlError, Span, error, suggest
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


def _by_name(block: Sequence[tree.Declaration], scope: Scope) -> dict[str, tree.Declaration]:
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
    for name, setting in _by_name(block, scope).items():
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
        return validated(TrainOptions, values | {"weights": weights}, spans, Span("train"))
    return TrainOptions()


def _weight(name: str, value: object, span: Span) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e30:
        message = f"`{name}` must be a number from 0 to 1e30, not {show(value)}"
        raise error(Code.BAD_VALUE, message, span, "write such a number; the default is 1")
    return float(value)


def data_sources(
    block: Sequence[tree.Declaration], fields: Collection[str], constants: Constants
) -> dict[str, DataSource]:
    sources = {}
    for name, setting in _by_name(block, constants.scope).items():
        assert setting.value is not None
        with constants.scope.recovering():
            _check_field(setting.name, fields)
            sources[name] = _source(_evaluated(setting.value, constants), setting.value.span)
            if isinstance(sources[name], Virial):
                _check_virial(name, _is_declared_tensor(name, constants.scope), setting.value.span)
    return sources


def _evaluated(expression: tree.Expression, constants: Constants) -> object:
    if isinstance(expression, tree.Call) and expression.function.text != "range":
        return Binder(constants.scope, constants).bind(expression, "source").value
    return constants.evaluate(expression)


def _is_declared_tensor(name: str, scope: Scope) -> bool:
    signature = scope.declarations[name].signature
    if signature is None or signature.domains or not isinstance(signature.type, tree.Call):
        return False
    return signature.type.function.text == "tensor"


def _check_virial(name: str, is_tensor: bool, span: Span) -> None:
    if not is_tensor:
        message = f"`virial` gives a stress, and `{name}` is no `tensor` of the whole sample"
        raise error(Code.MISMATCH, message, span, "write the name of its source alone, in quotes")


def _check_field(name: tree.Name, fields: Collection[str]) -> None:
    if name.text not in fields:
        message = f"there is no input, output or `edges` called `{name.text}`"
        raise error(Code.UNKNOWN_NAME, message, name.span, suggest(name.text, fields))


def _flattened(value: object, span: Span) -> list[Label]:
    if isinstance(value, tuple) and value:
        return [label for item in value for label in _flattened(item, span)]
    if isinstance(value, str) or (type(value) is int and value >= 0):
        return [value]
    remedy = "write a name in quotes, a column number from 0, or a list of these"
    raise error(Code.BAD_VALUE, f"{show(value)} is not a source of data", span, remedy)


def _source(value: object, span: Span) -> DataSource:
    if isinstance(value, Virial):
        return value
    labels = _flattened(value, span)
    return tuple(labels) if isinstance(value, tuple) else labels[0]


def rebind(blueprint: Blueprint, bindings: Sequence[str]) -> Blueprint:
    """Applies `--bind FIELD=SOURCE`. Names need no quotes there, and lists no brackets."""
    declared: list[Input | Output] = [*blueprint.inputs, *blueprint.outputs]
    fields = [each.name for each in declared]
    tensors = [f.name for f in declared if isinstance(f.typed.type, Tensor) and not f.site.domains]
    sources = dict(blueprint.data)
    for binding in bindings:
        field, _, text = (piece.strip() for piece in binding.partition("="))
        span = Span("--bind", 1, 1, len(binding), binding)
        if not text:
            raise error(Code.ARGUMENT, "expected FIELD=SOURCE", span, "write it without spaces")
        _check_field(tree.Name(field, span), [*fields, *blueprint.edges])
        sources[field] = _source(_bound_value(text, span), span)
        if isinstance(sources[field], Virial):
            _check_virial(field, field in tensors, span)
    return blueprint.model_copy(update={"data": sources})


def _bound_value(text: str, span: Span) -> object:
    constants = Constants(Scope(tree.Model(tree.Name("Bind", span), (), (), (), ())), {})
    # A shell takes the quotes off `virial("KEY")`.
    call = re.fullmatch(r"""(\w+)\(\s*["']?([^"'(),=]+?)["']?\s*\)""", text)
    if call and call[1] in CALLS["source"]:
        text = f"{call[1]}({json.dumps(call[2], ensure_ascii=False)})"
    try:
        value = parse_setting(Source(f"source={text}", "--bind")).value
        assert value is not None
        return _evaluated(value, constants)
    except GdlError:
        if text.startswith(('"', *(f"{name}(" for name in ("range", *CALLS["source"])))):
            raise
    listed = "," in text or (text[0], text[-1]) == ("[", "]")
    words = [word.strip() for word in (text.strip("[]").split(",") if listed else [text])]
    labels = [int(w) if w.isdecimal() and len(w) < 10 else w.strip("\"'") for w in words]
    return tuple(labels) if listed else labels[0]
