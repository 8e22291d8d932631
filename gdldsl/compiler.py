"""The driver: parse, analyse, lower, optimize, emit."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gdldsl import loading
from gdldsl.analysis import Analysed, analyse, rebind, unread_operands
from gdldsl.blueprint.model import Blueprint
from gdldsl.codegen import emit
from gdldsl.diagnostics import Diagnostic, GdlError, Refusal
from gdldsl.lowering import lower, with_widths
from gdldsl.lowering.model import lower_program
from gdldsl.lowering.program import Program
from gdldsl.passes import optimized
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source

if TYPE_CHECKING:
    from torch import nn


class Compiled(NamedTuple):
    text: str  # the spec
    blueprint: Blueprint
    code: str  # the generated module
    group: str  # the symmetry group, in words
    warnings: tuple[Diagnostic, ...]

    def model_class(self) -> "type[nn.Module]":
        return loading.model_class(self.code, self.blueprint.name)


def model_of(blueprint: Blueprint) -> "type[nn.Module]":
    """Raises Refusal for a blueprint that cannot be built."""
    return loading.model_class(emit(optimized(lower(blueprint))), blueprint.name)


def analyse_text(text: str) -> Blueprint:
    return analyse(parse(Source(text, "<spec>"))).blueprint


def analyse_file(path: Path) -> Analysed:
    return analyse(parse(Source.read(path)))


def compile_text(
    text: str, settings: Sequence[str] = (), bindings: Sequence[str] = (), *, stored: bool = False
) -> Compiled:
    """The spec of a `stored` run may have operands that reach no result: its weights exist."""
    return _compile(Source(text, "<spec>"), settings, bindings, stored)


def compile_file(
    path: Path,
    settings: Sequence[str] = (),
    bindings: Sequence[str] = (),
    *,
    stored: bool = False,
    trained: Blueprint | None = None,
) -> Compiled:
    """If a run was `trained` from this spec, the model gets the widths that its weights have."""
    return _compile(Source.read(path), settings, bindings, stored, trained)


def _compile(
    source: Source,
    settings: Sequence[str],
    bindings: Sequence[str],
    stored: bool,
    trained: Blueprint | None = None,
) -> Compiled:
    analysed = analyse(parse(source), settings)
    blueprint = rebind(analysed.blueprint, bindings)
    try:
        blueprint = with_widths(blueprint.with_widths_of(trained) if trained else blueprint)
        program = Program(blueprint)
        module = optimized(lower_program(program))
    except Refusal as refusal:
        raise GdlError(*analysed.diagnostics([refusal])) from None
    errors, unused = unread_operands(analysed, program.ignored)
    if errors and not stored:
        raise GdlError(*errors)
    warnings = analysed.warnings + unused + analysed.diagnostics(module.warnings)
    return Compiled(source.text, blueprint, emit(module), module.group, warnings)
