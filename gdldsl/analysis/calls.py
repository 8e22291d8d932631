"""Binds a call's arguments to the parameters that its class declares."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from gdldsl.analysis.constants import Constants, show
from gdldsl.analysis.registry import CALLS, a, first_kinds, forms_of, kind_of, marker, parameters
from gdldsl.analysis.scope import AlreadyReported, Scope, defined
from gdldsl.blueprint.base import Construct, Takes, Variadic
from gdldsl.blueprint.domains import Domain, domain_kind
from gdldsl.diagnostics import Code, Diagnostic, GdlError, Refusal, Span, error, listing, suggest
from gdldsl.syntax import tree

Model = TypeVar("Model", bound=BaseModel)
Resolver = Callable[[tree.Expression], Sequence[object]]


class Bound(NamedTuple):
    """A checked call, and where its arguments stand. `items` has each field and locality."""

    value: Any
    span: Span
    spans: Mapping[str, Span]
    items: Sequence[tuple[object, Span]] = ()

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turns a Refusal in the block into an error at the argument that it is about."""
        try:
            yield
        except Refusal as refusal:
            raise refusal.at(self.spans.get(refusal.about, self.span)) from None


class Binder:
    def __init__(self, scope: Scope, constants: Constants) -> None:
        self.scope, self.constants = scope, constants
        self.domains: dict[str, Domain] = {}
        # For the kinds of argument that are expressions in their own right.
        self.resolvers: dict[str, Resolver] = {
            "declared field": self._declared_field,
            "series": self._series,
        }

    def bind(self, expression: tree.Expression, kind: str) -> Bound:
        """The domain, type, move, locality or operation that `expression` calls."""
        construct = self._construct(expression, kind)
        assert isinstance(expression, tree.Call)
        arguments = self.arguments(expression, construct)
        values, items = {}, list[tuple[object, Span]]()
        for name, given in arguments.items():
            with self.scope.recovering():
                values[name] = self._value(construct, name, given, items)
        if len(values) < len(arguments):
            raise AlreadyReported
        spans = {name: given[0].span for name, given in arguments.items()}
        value = validated(construct, values, spans, expression.span)
        return Bound(value, expression.span, spans, items)

    def _construct(self, expression: tree.Expression, kind: str) -> type[Construct]:
        choices = CALLS[kind]
        if not isinstance(expression, tree.Call):
            remedy = f"write a call of {listing(choices, 'or')}"
            if isinstance(expression, tree.Name) and expression.text in choices:
                remedy = f"write `{expression.text}(...)`"
            raise error(Code.WRONG_KIND, f"expected {a(kind)}", expression.span, remedy)
        name, span = expression.function
        if name in choices:
            return self._form(expression, choices[name])
        if other := kind_of(name):
            message = f"expected {a(kind)}, but `{name}` is {a(other)}"
            raise error(Code.WRONG_KIND, message, span, suggest("", choices))
        remedy = suggest(name, choices)
        raise error(Code.UNKNOWN_CALL, f"there is no {kind} `{name}`", span, remedy)

    def _form(self, call: tree.Call, forms: Sequence[type[Construct]]) -> type[Construct]:
        """The one that takes the call's domain, or else the one that has its keywords."""
        keywords = {keyword.text for keyword, _ in call.arguments if keyword}
        first = next((value for _, value in call.arguments), None)
        domain = self.domains.get(first.text) if isinstance(first, tree.Name) else None
        return max(
            forms,
            key=lambda form: (
                domain is not None and domain_kind(domain.call) in first_kinds(form),
                len(keywords.intersection(parameters(form))),
            ),
        )

    def arguments(
        self, call: tree.Call, construct: type[Construct]
    ) -> dict[str, list[tree.Expression]]:
        """The expressions given for each parameter."""
        function, names = call.function.text, parameters(construct)
        slots = names[: construct.positional]
        given: dict[str, list[tree.Expression]] = {}
        keywords = False
        for position, (keyword, value) in enumerate(call.arguments):
            span = keyword.span if keyword else value.span
            if keyword:
                name, keywords = keyword.text, True
            elif keywords:
                message = "a positional argument cannot follow a keyword"
                raise error(Code.CALL_ARGUMENTS, message, span, "move it to the front")
            else:
                name = self._slot(construct, slots, position, value)
            if not name:
                message = f"`{function}` takes {len(slots)} positional argument(s)"
                remedy = f"its parameters are {listing(names)}; give the later ones by keyword"
                raise error(Code.CALL_ARGUMENTS, message, span, remedy)
            if name not in names:
                message = f"`{function}` has no parameter `{name}`"
                if any(name in parameters(form) for form in forms_of(function)):
                    message += f" on {a(first_kinds(construct)[0])}"
                remedy = suggest(name, names)
                raise error(Code.CALL_ARGUMENTS, message, span, remedy)
            if name in given and (keyword or not marker(construct, name, Variadic)):
                raise error(Code.CALL_ARGUMENTS, f"`{name}` is given twice", span, "remove one")
            given.setdefault(name, []).append(value)
        for name in names:
            if name not in given and construct.model_fields[name].is_required():
                remedy = f"write `{function}({'..., ' if call.arguments else ''}{name}=...)`"
                raise error(Code.CALL_ARGUMENTS, f"`{function}` needs `{name}`", call.span, remedy)
        return given

    def _slot(
        self, construct: type[Construct], slots: list[str], position: int, value: tree.Expression
    ) -> str:
        if position < len(slots):
            return slots[position]
        if construct.trailing and (isinstance(value, tree.List) or self.constants.holds(value)):
            return construct.trailing
        return next((name for name in slots[-1:] if marker(construct, name, Variadic)), "")

    def _value(
        self,
        construct: type[Construct],
        name: str,
        given: list[tree.Expression],
        items: list[tuple[object, Span]],
    ) -> object:
        """Adds to `items` what each expression of `given` stands for."""
        takes = marker(construct, name, Takes)
        if takes is None:
            constants = tuple(map(self.constants.evaluate, given))
            return constants if marker(construct, name, Variadic) else constants[0]
        if takes.literal and not self._names_no_constant(given[0]):
            if isinstance(constant := self.constants.evaluate(given[0]), str):
                remedy = "write a count, a list of values, or a domain's name without quotes"
                raise error(Code.BAD_VALUE, f"`{name}` cannot be text", given[0].span, remedy)
            return constant
        if takes.uniform and not self._names_no_constant(given[0]):
            return (self.constants.evaluate(given[0]),)
        if takes.many:
            given = [item for e in given for item in (e.items if isinstance(e, tree.List) else [e])]
        resolve = self.resolvers.get(takes.kinds[0], lambda e: [self.domain(e, takes.kinds)])
        found = []
        for expression in given:
            with self.scope.recovering():
                found.append(resolve(expression))
                items += [(value, expression.span) for value in found[-1]]
        if len(found) < len(given):
            raise AlreadyReported
        values = tuple(dict.fromkeys(value for values in found for value in values))
        return values if takes.many else values[0]

    def _names_no_constant(self, expression: tree.Expression) -> bool:
        return isinstance(expression, tree.Name) and not self.constants.holds(expression)

    def domain(self, expression: tree.Expression, kinds: Sequence[str]) -> str:
        wanted = " or ".join(map(a, kinds))
        name = _as_name(expression, wanted, "domain")
        self.scope.resolve(name, ("domain",), wanted)
        if domain_kind(found := defined(self.domains, name.text).call) not in kinds:
            raise self.scope.wrong_kind(name, a(found), wanted)
        return name.text

    def _series(self, expression: tree.Expression) -> list[object]:
        if isinstance(expression, tree.Call) and expression.function.text != "range":
            return [self.bind(expression, "source").value]
        return [self.constants.evaluate(expression)]

    def _declared_field(self, expression: tree.Expression) -> list[str]:
        name = _as_name(expression, "an input or output", "input")
        self.scope.resolve(name, ("input", "output"), "an input or output")
        return [name.text]


def _as_name(expression: tree.Expression, wanted: str, keyword: str) -> tree.Name:
    if not isinstance(expression, tree.Name):
        remedy = f"declare it with `{keyword}`, and write its name here without quotes"
        raise error(Code.WRONG_KIND, f"expected the name of {wanted}", expression.span, remedy)
    return expression


# What each of pydantic's complaints asks for, the most telling first.
_DEMANDS = {
    "less_than_equal": "at most {le:,}",
    "less_than": "below {lt:g}",
    "greater_than_equal": "at least {ge:g}",
    "greater_than": "above {gt:g}",
    "too_short": "a list of at least {min_length}",
    "too_long": "a list of at most {max_length}",
    "value_error": "a name, of letters, digits and `_`",
    "missing": "a longer list",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text",
    "bool_type": "`true` or `false`",
    "tuple_type": "a list",
}


def validated(
    model: type[Model], values: dict[str, Any], spans: Mapping[str, Span], whole: Span
) -> Model:
    """`model(**values)`, with pydantic's complaints said in the language's terms."""
    try:
        return model(**values)
    except ValidationError as failure:
        complaints = failure.errors()
    diagnostics: list[Diagnostic] = []
    for name in dict.fromkeys(str(complaint["loc"][0]) for complaint in complaints):
        own = [c for c in complaints if c["loc"][0] == name]
        code, found = Code.BAD_VALUE, values[name]
        if own[0]["type"] == "literal_error":
            annotation = model.model_fields[name].annotation
            options = [o for t in get_args(annotation) for o in get_args(t) or [t]]
            choices = [option for option in options if isinstance(option, str)]
            demand = " or ".join(map(show, choices))
            remedy = suggest(str(found), choices, "write one of these, in quotes")
        else:
            # Of a union's members, the one that got furthest says most.
            ranks = list(_DEMANDS)
            known = [c for c in own if c["type"] in _DEMANDS]
            best = min(known, key=lambda c: (-len(c["loc"]), ranks.index(c["type"])))
            demand, found = _DEMANDS[best["type"]].format(**best.get("ctx", {})), best["input"]
            remedy = f"write {demand} here"
            code = Code.LIMIT if best["type"] == "less_than_equal" else code
        subject = f"`{name}`" if found == values[name] else f"each item of `{name}`"
        message = f"{subject} must be {demand}, not {show(found)}"
        diagnostics += error(code, message, spans.get(name, whole), remedy).diagnostics
    raise GdlError(*diagnostics)
