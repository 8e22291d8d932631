"""Runs the Lark grammar over a spec, and recovers from errors at the next statement."""

from functools import cache
from pathlib import Path

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken
from lark.parsers.lalr_interactive_parser import InteractiveParser

from gdldsl import limits
from gdldsl.diagnostics import Code, Diagnostic, GdlError, error
from gdldsl.syntax import tree
from gdldsl.syntax.builder import TreeBuilder, token_span
from gdldsl.syntax.errors import KEYWORDS, STATEMENTS, UNREADABLE, explain
from gdldsl.syntax.source import Source


@cache
def _lark() -> Lark:
    package = Path(__file__).resolve().parents[1]
    # A wheel carries the grammar inside the package; an editable install finds it beside it.
    folder = (
        package / "grammars" if (package / "grammars").is_dir() else package.parent / "grammars"
    )
    grammar = (folder / "gdl.lark").read_text(encoding="utf-8")
    # Building the tables takes a fifth of a compile. Lark keeps them if it can write there.
    tables = str(package / "__pycache__" / "gdl.lark.tables")
    return Lark(grammar, parser="lalr", lexer="basic", propagate_positions=True, cache=tables)


def parse(source: Source) -> tree.Model:
    """Raises GdlError with one diagnostic for each statement that cannot be read."""
    return TreeBuilder(source).model(parse_tokens(source, read_tokens(source)))


def parse_tokens(source: Source, tokens: list[Token]) -> Tree[Token]:
    """The grammar's own tree, which knows where each statement starts."""
    return _run(source, tokens, _lark().parse_interactive())


def parse_setting(source: Source) -> tree.Declaration:
    """`NAME = EXPR`, as `--set` and `--bind` take it."""
    parser = _primed("model M { train {")
    *tokens, end = read_tokens(source)
    closing = [Token.new_borrow_pos("RBRACE", "", end)] * 2
    settings = TreeBuilder(source).model(_run(source, [*tokens, *closing, end], parser, 2)).train
    if len(settings) != 1:
        raise error(Code.ARGUMENT, "expected one NAME=VALUE", token_span(source, end))
    return settings[0]


def _primed(opening: str) -> InteractiveParser:
    parser = _lark().parse_interactive()
    for token in _lark().lex(opening):
        token.line = token.end_line = 1
        parser.feed_token(token)
    return parser


def read_tokens(source: Source) -> list[Token]:
    """All tokens, then `$END`. An UNREADABLE token stands for the rest of its line."""
    tokens: list[Token] = []
    text = source.text
    for _ in range(limits.SHOWN_ERRORS):
        try:
            for token in _lark().lex(text):
                tokens.append(token)
                if len(tokens) > limits.SPEC_TOKENS:
                    message = f"a spec has at most {limits.SPEC_TOKENS:,} words and symbols"
                    remedy = "write long lists with `range` or a count"
                    raise error(Code.LIMIT, message, token_span(source, token), remedy)
            break
        except UnexpectedCharacters as bad:
            line, column = bad.line, bad.column
            tokens.append(Token(UNREADABLE, bad.char, 0, line, column, line, column + 1))
            text = "\n" * line + "\n".join(source.lines[line:])
    end = (tokens[-1].end_line, tokens[-1].end_column) if tokens else (1, 1)
    return [*tokens, Token("$END", "", 0, *end, *end)]


def _run(
    source: Source, tokens: list[Token], parser: InteractiveParser, braces: int = 0
) -> Tree[Token]:
    errors: list[Diagnostic] = []
    open_brackets: list[Token] = []
    position = start = 0
    while position < len(tokens) and len(errors) < limits.SHOWN_ERRORS:
        token = tokens[position]
        if token.type in KEYWORDS:
            choices = parser.choices()
            if "NAME" in choices and (braces > 1 or token.type not in choices):
                token = token.update(type="NAME")
        stack = parser.parser_state.state_stack.copy()
        try:
            result = parser.feed_token(token)
        except UnexpectedToken:
            parser.parser_state.state_stack[:] = stack
            diagnostic, position = explain(
                source, tokens, position, _accepted(parser), open_brackets
            )
            errors.append(diagnostic)
            position = start = _next_statement(tokens, max(position, start + 1))
            parser, braces, open_brackets = _primed("model M {"), 1, []
            continue
        if token.type == "$END" and not errors:
            return result
        braces += (token.type == "LBRACE") - (token.type == "RBRACE")
        if token.type in ("LPAR", "LSQB", "LBRACE"):
            open_brackets.append(token)
        elif token.type in ("RPAR", "RSQB", "RBRACE") and open_brackets:
            open_brackets.pop()
        position += 1
    raise GdlError(*errors)


def _accepted(parser: InteractiveParser) -> set[str]:
    """The terminals that could come next. An LALR state lists more, so each is tried out."""
    table = parser.parser_state.parse_conf.states
    accepted = set()
    for terminal in (name for name in parser.choices() if name.isupper()):
        stack = parser.parser_state.state_stack.copy()
        while step := table[stack[-1]].get(terminal):
            action, rule = step
            if action.name == "Shift":
                accepted.add(terminal)
                break
            del stack[len(stack) - len(rule.expansion) :]
            if rule.origin.name == "start":
                accepted.add(terminal)
                break
            stack.append(table[stack[-1]][rule.origin.name][1])
    return accepted


def _next_statement(tokens: list[Token], start: int) -> int:
    """The position of the next line that begins a statement, or else the end."""
    for position in range(start, len(tokens) - 1):
        token, before, after = tokens[position], tokens[position - 1], tokens[position + 1]
        if token.type in STATEMENTS and token.line != before.line and after.type != "EQUAL":
            return position
    return len(tokens)
