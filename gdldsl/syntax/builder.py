"""Lark's parse tree to the syntax tree."""

import json
from typing import Any

from lark import Token, Tree

from gdldsl import limits
from gdldsl.diagnostics import Code, Span, error
from gdldsl.syntax import tree
from gdldsl.syntax.source import Source

Parsed = Tree[Any]


def token_span(source: Source, token: Token) -> Span:
    return source.span(
        token.line or 1, token.column or 1, token.end_line or 1, token.end_column or 1
    )


class TreeBuilder:
    def __init__(self, source: Source) -> None:
        self.source = source

    def model(self, parsed: Parsed) -> tree.Model:
        children: list[Any] = parsed.children
        name, *statements = children
        declarations, symmetries = [], []
        blocks: dict[str, list[tree.Declaration]] = {"data": [], "train": []}
        for count, statement in enumerate(statements):
            if count == limits.STATEMENTS:
                message = f"a model has at most {limits.STATEMENTS} statements"
                raise error(Code.LIMIT, message, self._span(statement), "use `depth=` to repeat")
            keyword = str(statement.data)
            if keyword in blocks:
                blocks[keyword] += [self._declaration(keyword, s) for s in statement.children]
            elif keyword == "symmetry":
                moves = tuple(map(self._expression, statement.children))
                symmetries.append(tree.SymmetryLine(moves, self._span(statement)))
            else:
                declarations.append(self._declaration(keyword, statement))
        data, train = map(tuple, blocks.values())
        return tree.Model(self._name(name), tuple(declarations), tuple(symmetries), data, train)

    def _declaration(self, keyword: str, parsed: Parsed) -> tree.Declaration:
        children: list[Any] = parsed.children
        name, *rest = children
        signature = None
        if keyword in ("input", "output"):
            typed, on, *rest = rest
            base, channels = typed.children
            signature = tree.Signature(
                self._name(base.children[0]) if base.data == "name" else self._call(base, 0),
                self._expression(channels) if channels else None,
                tuple(self._name(domain.children[0]) for domain in on.children) if on else (),
            )
        value = self._expression(rest[0]) if rest and rest[0] else None
        return tree.Declaration(keyword, self._name(name), value, signature)

    def _expression(self, parsed: Parsed, depth: int = 0) -> tree.Expression:
        span = self._span(parsed)
        if depth > limits.NESTING:
            message = f"an expression nests at most {limits.NESTING} deep"
            raise error(Code.LIMIT, message, span, "name a part of it with `const` or `stage`")
        children: list[Any] = parsed.children
        match parsed.data:
            case "number":
                return tree.Constant(checked_number(float(children[0]), span), span)
            case "string":
                return tree.Constant(_string(children[0], span), span)
            case "name" if children[0] in ("true", "false"):
                return tree.Constant(children[0] == "true", span)
            case "name":
                return self._name(children[0])
            case "list":
                return tree.List(tuple(self._expression(c, depth + 1) for c in children), span)
            case "negation":
                operand = self._expression(children[1], depth + 1)
                return tree.Binary(tree.Constant(-1, span), "*", operand, span)
            case "binary":
                left, right = (self._expression(c, depth + 1) for c in children[::2])
                return tree.Binary(left, str(children[1]), right, span)
        return self._call(parsed, depth)

    def _call(self, parsed: Parsed, depth: int) -> tree.Call:
        children: list[Any] = parsed.children
        arguments = tuple(
            tree.Argument(
                self._name(argument.children[0]) if argument.data == "keyword_argument" else None,
                self._expression(argument.children[-1], depth + 1),
            )
            for argument in children[1:]
        )
        return tree.Call(self._name(children[0]), arguments, self._span(parsed))

    def _name(self, token: Token) -> tree.Name:
        return tree.Name(str(token), token_span(self.source, token))

    def _span(self, parsed: Parsed) -> Span:
        meta = parsed.meta
        return self.source.span(meta.line, meta.column, meta.end_line, meta.end_column)


def checked_number(value: float, span: Span) -> int | float:
    """`value`, as an integer where it is whole."""
    if abs(value) > limits.NUMBER:
        raise error(Code.LIMIT, f"a number is at most {limits.NUMBER:g}", span, "use smaller units")
    return int(value) if value == int(value) else value


def _string(text: str, span: Span) -> str:
    try:
        value: str = json.loads(text, strict=False)
        value.encode()
    except ValueError:
        remedy = 'write a backslash as `\\\\` and a quote as `\\"`'
        raise error(Code.SYNTAX, "this string has an unknown escape", span, remedy) from None
    if "\ufffd" in value:
        raise error(Code.SYNTAX, "this string is not UTF-8", span, "save the file as UTF-8")
    return value
