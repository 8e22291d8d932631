"""The `data` block, and its override `--bind`."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from gdldsl.analysis.calls import Binder, Bound, validated
from gdldsl.analysis.constants import Constants, show
from gdldsl.analysis.fields import DeclaredField
from gdldsl.analysis.registry import CALLS
from gdldsl.analysis.scope import Scope
from gdldsl.analysis.settings import by_name
from gdldsl.analysis.spheres import check_components
from gdldsl.blueprint.base import Label
from gdldsl.blueprint.domains import Edges, Set
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.parts import Domains
from gdldsl.blueprint.series import check_series
from gdldsl.blueprint.series_sources import Frames, Text
from gdldsl.blueprint.source_calls import Declared, SourceCall
from gdldsl.blueprint.sources import DataSource
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error, suggest
from gdldsl.syntax import tree
from gdldsl.syntax.parser import parse_setting
from gdldsl.syntax.source import Source


def data_sources(
    block: Sequence[tree.Declaration], binder: Binder, fields: Mapping[str, DeclaredField]
) -> dict[str, DataSource]:
    scope, domains = binder.scope, binder.domains
    written = [each.name.text for each in scope.written("input", "output", "domain")]
    # A declaration that failed may have been meant to have a source, which is no further error.
    bindable = [n for n in written if n not in domains or isinstance(domains[n], Set | Edges)]
    given: dict[str, Bound] = {}
    for name, setting in by_name(block, scope).items():
        assert setting.value is not None
        with scope.recovering():
            _check_name(setting.name, bindable)
            given[name] = _evaluated(setting.value, binder)
    sources = {name: bound.value for name, bound in given.items()}
    if len(written) == len(fields) + len(domains) and len(given) == len(block):
        typed = {name: (field.site, field.typed) for name, field in fields.items()}
        outputs = [each.name.text for each in scope.written("output")]
        for name, bound in given.items():
            with scope.recovering(), bound.locating():
                _check_source(name, Declared(Domains(domains), typed, sources, outputs))
    return sources


def rebind(blueprint: Blueprint, bindings: Sequence[str]) -> Blueprint:
    """Applies `--bind FIELD=SOURCE`. Names need no quotes there, and lists no brackets."""
    typed = {each.name: (each.site, each.typed) for each in blueprint.fields}
    listed = [name for name in blueprint.edges if name not in blueprint.queries]
    outputs = [each.name for each in blueprint.outputs]
    sources, spans = dict(blueprint.data), {}
    for binding in bindings:
        name, _, text = (piece.strip() for piece in binding.partition("="))
        span = spans[name] = Span("--bind", 1, 1, len(binding), binding)
        if not text:
            raise error(Code.ARGUMENT, "expected FIELD=SOURCE", span, "write it without spaces")
        _check_name(tree.Name(name, span), [*typed, *blueprint.sets, *listed])
        source, before = _bound_source(text, span), sources.get(name)
        if isinstance(before, Frames) and not isinstance(source, SourceCall):
            source = _with_series(before, source, span)
        sources[name] = source
    for name in dict.fromkeys([*spans, *sources]) if spans else ():
        try:
            _check_source(name, Declared(blueprint.lookup, typed, sources, outputs))
        except Refusal as refusal:
            raise refusal.at(spans.get(name, Span("--bind"))) from None
    blueprint = blueprint.model_copy(update={"data": sources})
    if spans:
        check_frames(blueprint, (), defaultdict(lambda: Span("--bind"), spans))
    return blueprint


def check_frames(
    blueprint: Blueprint, block: Sequence[tree.Declaration], spans: Mapping[str, Span]
) -> None:
    """What a series needs of the whole model. An error stands at its source in the `block`."""
    try:
        check_series(blueprint)
    except Refusal as refusal:
        written = (s.value.span for s in block if s.value and s.name.text == refusal.about)
        raise refusal.at(next(written, None) or spans[refusal.about]) from None


def _with_series(frames: Frames, names: Label | tuple[Label, ...], span: Span) -> Frames:
    """The same offsets of another array, column or file."""
    is_text = isinstance(frames.series, Text) and isinstance(names, str)
    series = Text(file=str(names)) if is_text else names
    return validated(Frames, dict(frames) | {"series": series}, {}, span)


def _check_name(name: tree.Name, bindable: Collection[str]) -> None:
    if name.text not in bindable:
        message = f"there is no input, output, set or `edges` called `{name.text}`"
        raise error(Code.UNKNOWN_NAME, message, name.span, suggest(name.text, bindable))


def _check_source(name: str, declared: Declared) -> None:
    source = declared.sources[name]
    if name in declared.fields and isinstance(source, tuple | Frames):
        names = source.names if isinstance(source, Frames) else source
        check_components(name, declared.fields[name][1], names, declared.domains)
    if not isinstance(source, SourceCall):
        if isinstance(declared.domains.by_name.get(name), Set):
            message = f"`{name}` is a set, whose source is a call"
            raise Refusal(Code.WRONG_KIND, message, f'write `{name} = table("FILE", id="COLUMN")`')
        return
    calls = {n: s for n, s in declared.sources.items() if isinstance(s, SourceCall)}
    first = next((n for n, call in calls.items() if call.chooses_reader), name)
    if source.chooses_reader and type(calls[first]) is not type(source):
        message = f"the sources of `{first}` and `{name}` are of different formats"
        raise Refusal(Code.MISMATCH, message, "use one kind of these calls in a spec")
    source.check(name, declared)


def _evaluated(expression: tree.Expression, binder: Binder) -> Bound:
    if isinstance(expression, tree.Call) and expression.function.text != "range":
        return binder.bind(expression, "source")
    value = binder.constants.evaluate(expression)
    return Bound(_plain_source(value, expression.span), expression.span, {})


def _plain_source(value: object, span: Span) -> DataSource:
    labels = _flattened(value, span)
    return tuple(labels) if isinstance(value, tuple) else labels[0]


def _flattened(value: object, span: Span) -> list[Label]:
    if isinstance(value, tuple) and value:
        return [label for item in value for label in _flattened(item, span)]
    if isinstance(value, str) or (type(value) is int and value >= 0):
        return [value]
    remedy = "write a name in quotes, a column number from 0, or a list of these"
    raise error(Code.BAD_VALUE, f"{show(value)} is not a source of data", span, remedy)


def _bound_source(text: str, span: Span) -> DataSource:
    constants = Constants(Scope(tree.Model(tree.Name("Bind", span), (), (), (), ())), {})
    # A shell takes the quotes off `virial("KEY")`.
    call = re.fullmatch(r"""(\w+)\(\s*["']?([^"'(),=]+?)["']?\s*\)""", text)
    if call and call[1] in CALLS["source"]:
        text = f"{call[1]}({json.dumps(call[2], ensure_ascii=False)})"
    if text.startswith(tuple(f"{name}(" for name in CALLS["source"])):
        with constants.scope.recovering():
            bound = Binder(constants.scope, constants).bind(_parsed(text), "source")
        constants.scope.stop_on_errors()
        source: DataSource = bound.value
        return source
    try:
        value: object = constants.evaluate(_parsed(text))
    except GdlError:
        if text.startswith(('"', "range(")):
            raise
        listed = "," in text or (text[0], text[-1]) == ("[", "]")
        words = [word.strip() for word in (text.strip("[]").split(",") if listed else [text])]
        labels = [int(w) if w.isdecimal() and len(w) < 10 else w.strip("\"'") for w in words]
        value = tuple(labels) if listed else labels[0]
    return _plain_source(value, span)


def _parsed(text: str) -> tree.Expression:
    value = parse_setting(Source(f"source={text}", "--bind")).value
    assert value is not None
    return value
