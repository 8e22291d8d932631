"""Evaluates constant expressions: numbers, text, lists, arithmetic and `range`."""

import operator

from gdldsl import limits
from gdldsl.analysis.registry import a, kind_of
from gdldsl.analysis.scope import Scope, defined
from gdldsl.diagnostics import Code, Span, error, suggest
from gdldsl.syntax import tree
from gdldsl.syntax.builder import checked_number

Constant = bool | int | float | str | tuple["Constant", ...]
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def show(value: object) -> str:
    """A constant as a spec writes it, cut short."""
    if isinstance(value, tuple):
        return "[" + ", ".join(map(show, value[:6])) + (", ...]" if len(value) > 6 else "]")
    return f'"{value[:40]}"' if isinstance(value, str) else str(value).lower()


class Constants:
    def __init__(self, scope: Scope, overrides: dict[str, tree.Expression]) -> None:
        self.scope = scope
        self.values: dict[str, Constant] = {}
        self._items: dict[str, int] = {}  # the list items in each constant
        self._spent = 0
        for declaration in scope.ordered("const"):
            name, before = declaration.name.text, self._spent
            expression = overrides.get(name, declaration.value)
            assert expression is not None
            with scope.recovering():
                value = self.evaluate(expression)
                if _nests(value, 3):
                    message = "lists nest at most 3 deep"
                    raise error(Code.LIMIT, message, expression.span, "flatten this list")
                self.values[name], self._items[name] = value, self._spent - before

    def holds(self, expression: tree.Expression) -> bool:
        """Whether `expression` is a constant, rather than a field, domain or locality."""
        return all(
            node.function.text == "range"
            if isinstance(node, tree.Call)
            else (declared := self.scope.declarations.get(node.text)) is not None
            and declared.keyword == "const"
            for node in tree.walk(expression)
            if isinstance(node, tree.Call | tree.Name)
        )

    def evaluate(self, expression: tree.Expression) -> Constant:
        match expression:
            case tree.Constant(value, _):
                return value
            case tree.Name(text, span):
                self.scope.resolve(expression, ("const",), "a constant")
                self._spend(defined(self._items, text), span)
                return self.values[text]
            case tree.List(items, span):
                self._spend(len(items), span)
                return tuple(map(self.evaluate, items))
            case tree.Binary(left, symbol, right, span):
                first, second = self.number(left), self.number(right)
                if symbol == "/" and second == 0:
                    raise error(Code.BAD_VALUE, "division by zero", right.span, "change this value")
                return checked_number(OPERATORS[symbol](first, second), span)
            case tree.Call():
                return self._range(expression)

    def number(self, expression: tree.Expression) -> int | float:
        value = self.evaluate(expression)
        if isinstance(value, bool | str | tuple):
            message = f"expected a number, found {show(value)}"
            raise error(Code.BAD_VALUE, message, expression.span, "write a number here")
        return value

    def whole_number(self, expression: tree.Expression) -> int:
        value = self.number(expression)
        if not isinstance(value, int):
            message = f"expected a whole number, found {value}"
            raise error(Code.BAD_VALUE, message, expression.span, "write a whole number here")
        return value

    def _range(self, call: tree.Call) -> tuple[int, ...]:
        name, span = call.function
        if kind := kind_of(name):
            message = f"expected a constant, but `{name}` is {a(kind)}"
            raise error(Code.WRONG_KIND, message, span, "write a number, text or a list here")
        if name != "range":
            remedy = suggest(name, ["range"], "the only call that makes a constant is `range`")
            raise error(Code.UNKNOWN_CALL, f"there is no call `{name}`", span, remedy)
        bounds = [self.whole_number(argument.value) for argument in call.arguments]
        keywords = any(argument.keyword for argument in call.arguments)
        if keywords or not 1 <= len(bounds) <= 3 or bounds[2:] == [0]:
            raise error(
                Code.CALL_ARGUMENTS,
                "`range` takes one to three whole numbers without keywords, and no step of 0",
                call.span,
                "write `range(stop)` or `range(start, stop, step)`",
            )
        self._spend(len(range(*bounds)), call.span)
        return tuple(range(*bounds))

    def _spend(self, items: int, span: Span) -> None:
        if self._spent + items > limits.LIST_ITEMS:
            message = f"the lists of a spec hold at most {limits.LIST_ITEMS:,} items together"
            raise error(Code.LIMIT, message, span, "give a count in place of a list: `labels(n)`")
        self._spent += items


def _nests(value: Constant, deeper_than: int) -> bool:
    return isinstance(value, tuple) and (
        deeper_than == 0 or any(_nests(item, deeper_than - 1) for item in value)
    )
