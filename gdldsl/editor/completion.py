"""What may be written at a place, judged by the words before it in its statement."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gdldsl.analysis.registry import CALLS
from gdldsl.blueprint.base import Construct
from gdldsl.blueprint.domains import domain_kind
from gdldsl.editor import reference
from gdldsl.editor.hover import written
from gdldsl.editor.outline import DECLARATIONS, OpenCall, Outline, Place, Statement
from gdldsl.editor.reference import KEYWORDS, Entry, Parameter
from gdldsl.syntax.errors import FORMS

FIELD_DOMAINS = ("set", "edges", "queries", "labels", "grid")
VALUES = {
    "domain": "domain",
    "symmetry": "move",
    "locality": "locality",
    "stage": "field",
    "output": "field",
}


class Suggestion(NamedTuple):
    text: str
    kind: str  # "keyword", "call", "type", "parameter", "value", or the keyword that declared it
    entry: Entry


def complete(outline: Outline, place: Place) -> list[Suggestion]:
    kind = place.word.kind if place.word else "name"
    if kind in ("comment", "number"):
        return []
    # A statement cannot refer to itself.
    own = place.before[1].text if place.keyword in DECLARATIONS and place.before[1:] else ""
    found = (s for s in _at(outline, place) if not (s.text == own and s.kind in DECLARATIONS))
    return [each for each in found if kind != "string" or each.text.startswith('"')]


def _at(outline: Outline, place: Place) -> Iterator[Suggestion]:
    keyword, previous, count = place.keyword, place.previous, len(place.before)
    after_value = count > 1 and place.before[-1].ends_value
    if not place.before:
        yield from _keywords(["model"])
    elif place.brackets and not after_value:
        yield from _argument(outline, place) if place.call else _bracketed(outline, place)
    elif place.in_block and not place.brackets:
        yield from _setting(outline, place, after_value or previous in "{,")
    elif previous in "{}" or (after_value and (count > 2 or keyword == "symmetry")):
        if keyword in ("input", "output") and not place.brackets and _ends_with_type(place):
            yield Suggestion("on", "keyword", Entry("on DOMAIN, ..."))
        yield from _keywords(word for word in FORMS if word != "model")
    elif previous == ":":
        yield from _calls("type")
    elif previous in ("on", ","):
        yield from _references(outline, FIELD_DOMAINS)
    elif count > 2 or keyword == "symmetry":
        yield from _value(outline, place)


def _ends_with_type(place: Place) -> bool:
    depth = 0
    for word in place.before[2:]:
        depth += (word.text == "(") - (word.text == ")")
        if not depth and word.text in ("on", "="):
            return False
    return True


def _value(outline: Outline, place: Place) -> Iterator[Suggestion]:
    if place.keyword in VALUES:
        yield from _references(outline, [VALUES[place.keyword]])
    if place.keyword not in VALUES or place.previous in "*/":
        yield from _constants(outline)


def _bracketed(outline: Outline, place: Place) -> Iterator[Suggestion]:
    is_channels = place.keyword != "stage" and all(word.text != "=" for word in place.before)
    return _constants(outline) if is_channels else _value(outline, place)


def _argument(outline: Outline, place: Place) -> Iterator[Suggestion]:
    call = place.call
    assert call
    first = outline.declared.get(call.first)
    if call.name == "range":
        yield from _names(outline.named("const"))
    for form in reference.forms(call.name, first.call if first else ""):
        yield from _argument_of(outline, place, call, form)


def _argument_of(
    outline: Outline, place: Place, call: OpenCall, form: type[Construct]
) -> Iterator[Suggestion]:
    known = reference.parameters_of(form)
    slots = list(known.values())[: form.positional]
    parameter = known.get(call.keyword) if call.keyword else _positional(call, slots)
    if parameter:
        yield from _values_of(outline, parameter)
        labelled = outline.declared.get(call.first)
        if labelled and labelled.call == "labels" and not place.brackets[-1].name:
            strings = (word.text for word in labelled.words if word.kind == "string")
            yield from (Suggestion(text, "value", Entry(written(labelled))) for text in strings)
    if parameter and parameter.takes and place.previous in "*/":
        yield from _names(outline.named("const"))
    if place.brackets[-1] is call and place.previous in "(,":
        filled = slots[: call.position - len(call.given)]
        for name, each in known.items():
            if not (name in call.given or each in filled or each.is_variadic):
                yield Suggestion(f"{name}=", "parameter", each.entry())


def _positional(call: OpenCall, slots: list[Parameter]) -> Parameter | None:
    if call.given or not slots or (call.position >= len(slots) and not slots[-1].is_variadic):
        return None
    return slots[min(call.position, len(slots) - 1)]


def _values_of(outline: Outline, parameter: Parameter) -> Iterator[Suggestion]:
    takes = parameter.takes
    if takes:
        yield from _references(outline, takes.kinds)
    for choice in parameter.choices:
        yield Suggestion(choice, "value", parameter.entry())
    if (takes.literal or takes.uniform) if takes else not parameter.choices:
        yield from _names(outline.named("const"))


def _setting(outline: Outline, place: Place, at_name: bool) -> Iterator[Suggestion]:
    options = reference.train_options(outline.named("output")) if place.keyword == "train" else {}
    if not at_name:
        option = options.get(place.before[-2].text) if place.previous == "=" else None
        yield from _values_of(outline, option) if option else _constants(outline)
        if place.keyword == "data" and place.previous == "=":
            yield from _calls("source")
    elif place.keyword == "train":
        yield from (Suggestion(name, "parameter", each.entry()) for name, each in options.items())
    else:
        yield from _references(outline, ["declared field", "set", "edges"])


def _references(outline: Outline, kinds: Iterable[str]) -> Iterator[Suggestion]:
    for kind in kinds:
        if kind == "field":
            yield from _names(outline.named("input", "stage", "output"))
            yield from _calls("operation")
        elif kind == "declared field":
            yield from _names(outline.named("input", "output"))
        elif kind == "series":
            yield from (call for call in _calls("source") if call.text == "text")
            yield from _names(outline.named("const"))
        elif kind in CALLS:
            yield from _names(outline.named("locality") if kind == "locality" else {})
            yield from _calls(kind)
        else:
            yield from _names(
                {n: s for n, s in outline.named("domain").items() if domain_kind(s.call) == kind}
            )


def _constants(outline: Outline) -> Iterator[Suggestion]:
    yield from _names(outline.named("const"))
    yield Suggestion("range", "call", reference.RANGE)


def _names(declared: dict[str, Statement]) -> Iterator[Suggestion]:
    return (Suggestion(name, s.keyword, Entry(written(s))) for name, s in declared.items())


def _calls(kind: str) -> Iterator[Suggestion]:
    for name in CALLS[kind]:
        if entry := reference.call_entry(name):
            yield Suggestion(name, "type" if kind == "type" else "call", entry)


def _keywords(words: Iterable[str]) -> Iterator[Suggestion]:
    return (Suggestion(word, "keyword", Entry(FORMS[word], KEYWORDS[word])) for word in words)
