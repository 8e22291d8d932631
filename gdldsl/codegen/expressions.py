"""Terms as Python expressions. Constants get names, and are defined once."""

import json
from collections.abc import Mapping

from gdldsl import ir
from gdldsl.codegen.layout import Binds, Code, Operator, brackets, code
from gdldsl.ir import terms
from gdldsl.ir.terms import Constant, Term, apply
from gdldsl.runtime.layouts import Index, Layout

BINDS = {"|": Binds.UNION, "**": Binds.POWER}
BINDS |= dict.fromkeys("+-", Binds.SUM) | dict.fromkeys("*/", Binds.PRODUCT)


class Expressions:
    """Collects the `constants`, and the global names and the `attributes` that its code reads.

    `renamed` has the names that the runtime's definitions take where the spec has their own.
    """

    def __init__(
        self, listed: Mapping[Index, Term], names: ir.Namer, renamed: Mapping[str, str]
    ) -> None:
        self.listed, self.names, self.renamed = listed, names, renamed
        self.constants: dict[str, Code] = {}
        self.globals: dict[str, None] = {}
        self.attributes: set[str] = set()
        self._named: dict[Term, str] = {}

    def name(self, text: str) -> str:
        first, *attributes = text.split(".")
        self.globals[first] = None
        self.attributes.update(attributes)
        return ".".join([self.renamed.get(first, first), *attributes])

    def __call__(self, term: Term) -> Code:
        match term:
            case Code():
                return term
            case terms.Name(text):
                return code(self.name(text))
            case ir.Member(name):
                return code(f"self.{name}")
            case terms.Apply(function, arguments, keywords):
                given = [*map(self, arguments), *(code(f"{k}=", self(x)) for k, x in keywords)]
                given.sort(key=lambda each: each.parts[0] == "**")
                return code(self(function), brackets("()", given))
            case terms.Attribute(owner, name):
                self.attributes.add(name)
                return code(self(owner).at_least(Binds.ATOM), f".{name}")
            case terms.Lookup(owner, key):
                keys = key if type(key) is tuple else (key,)
                shown = ", ".join(self(each).text for each in keys)
                return code(self(owner).at_least(Binds.ATOM), f"[{shown}]")
            case terms.Span(start, stop):
                return code(f"{'' if start is None else start}:{'' if stop is None else stop}")
            case terms.Infix(operator, left, right):
                return _infix(operator, self(left), self(right))
            case terms.Negated(inner):
                return code("-", self(inner).at_least(Binds.POWER), binds=Binds.SIGN)
            case terms.Starred(inner):
                return code("*", self(inner))
            case terms.Listed(items):
                return code(brackets("[]", map(self, items)))
            case terms.Keyed(items):
                return code(brackets("{}", (code(self(k), ": ", self(x)) for k, x in items)))
            case terms.Repeated(item, count):
                each = code(self(item), Operator(" for "), f"_ in range({count})")
                return code(brackets("[]", [each]))
            case Constant(hint, defined):
                return self._constant(term, hint, defined)
            case Index():
                return self._index(term)
            case Layout():
                return self._layout(term)
            case (only,):
                return code(brackets("()", [code(self(only), ",")]))
            case tuple():
                return code(brackets("()", map(self, term)))
            case str():
                return code(json.dumps(term, ensure_ascii=False))
            case int() | float():
                return code(repr(term), binds=Binds.SIGN if term < 0 else Binds.ATOM)
        return code({None: "None", ...: "..."}[term])  # type: ignore[index]

    def _constant(self, key: Term, hint: str, defined: Term) -> Code:
        if key not in self._named:
            definition = self(defined)
            # Beyond ASCII, a change of case can make a name that Python reads as another.
            name = hint.upper() if hint.isascii() else hint
            looks_like_a_digit = name in ("I", "O")
            self._named[key] = self.names.fresh(f"{name}_" if looks_like_a_digit else name)
            self.constants[self._named[key]] = definition
        return code(self._named[key])

    def _index(self, index: Index) -> Code:
        options = {name: value or None for name, value in index._asdict().items()}
        built = apply("Index", options.pop("name") or "", options.pop("size"), **options)
        hint = f"{index.name}_signed" if index.signs and index.name != "sign" else index.name
        return self._constant(index, hint, self.listed.get(index, built))

    def _layout(self, layout: Layout) -> Code:
        axes, channels, fibre, symmetric, channels_last = layout
        if channels_last:
            hint = "_".join([*(axis.name for axis in axes), "state", str(layout.features)])
            built = apply("Layout", axes, channels, fibre, channels_last=True)
            return self._constant(layout, hint, built)
        rest = [fibre] if fibre else []
        return self(apply("Layout", axes, channels, *rest, symmetric=symmetric or None))


def _infix(operator: str, left: Code, right: Code) -> Code:
    """The order of the operations is kept, since rounding depends on it."""
    binds = BINDS[operator]
    if binds == Binds.POWER:
        left, right = left.at_least(Binds.ATOM), right.at_least(Binds.SIGN)
    else:
        left, right = left.at_least(binds), right.at_least(binds + 1)
    sign = Operator(f" {operator} ") if binds == Binds.SUM else f" {operator} "
    return code(left, sign, right, binds=binds)
