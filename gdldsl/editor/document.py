"""One version of an open spec, and what the compiler makes of it."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from gdldsl import limits
from gdldsl.analysis import Analysed, analyse, unread_operands
from gdldsl.diagnostics import Diagnostic, GdlError, Refusal
from gdldsl.editor.formatter import BYTE_ORDER_MARK, plain_lines
from gdldsl.editor.outline import Outline, Statement
from gdldsl.lowering import with_widths
from gdldsl.lowering.model import lower_program
from gdldsl.lowering.program import Program
from gdldsl.passes import optimized
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source

PATH = "<editor>"
SALVAGE_ROUNDS = 8
# An output that depends on nothing of the author's, since analysis needs one.
SPARE = "input spare__: scalar output spared__: scalar = spare__"


class Derived(NamedTuple):
    diagnostics: tuple[Diagnostic, ...]
    program: Program | None = None  # as far as lowering got
    group: str = ""


class Document:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = plain_lines(text).split("\n")
        # A space in place of the mark keeps the columns.
        marked = text.startswith(BYTE_ORDER_MARK)
        self.plain = " " * marked + "\n".join(self.lines)[marked:]

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.plain[: limits.SPEC_CHARACTERS].split("\n"))

    @cached_property
    def analysed(self) -> Analysed | GdlError:
        try:
            return analyse(parse(Source(self.plain, PATH)))
        except GdlError as failure:
            return failure

    @property
    def early_diagnostics(self) -> tuple[Diagnostic, ...]:
        """Those that need no lowering, which takes seconds for a large group."""
        found = self.analysed
        return found.diagnostics if isinstance(found, GdlError) else found.warnings

    @cached_property
    def derived(self) -> Derived:
        """All of compiling but the writing of code, which finds no error."""
        if isinstance(self.analysed, GdlError):
            return Derived(self.early_diagnostics)
        analysed, program = self.analysed, None
        try:
            program = Program(with_widths(analysed.blueprint))
            module = optimized(lower_program(program))
        except Refusal as refusal:
            return Derived(analysed.warnings + analysed.diagnostics([refusal]), program)
        errors, unused = unread_operands(analysed, program.ignored)
        warnings = analysed.warnings + unused + analysed.diagnostics(module.warnings)
        return Derived(errors or warnings, program, module.group)

    @cached_property
    def program(self) -> Program | None:
        """That of the spec, or else of its statements that no error touches."""
        if self.derived.program:
            return self.derived.program
        statements = list(filter(_parses, self.outline.statements[: limits.STATEMENTS]))
        for _ in range(SALVAGE_ROUNDS):
            lines = [f"model M {{ {SPARE}", *(each.text for each in statements), "}"]
            diagnostics, program, _ = Document("\n".join(lines)).derived
            if program:
                return program
            faulty = {each.span.line for each in diagnostics}
            statements = [each for line, each in enumerate(statements, 2) if line not in faulty]
        return None


def _parses(statement: Statement) -> bool:
    with suppress(GdlError):
        parse(Source(f"model M {{ {statement.text} }}", PATH))
        return True
    return False
