"""The driver: parse, analyse, lower, emit."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from gdldsl import loading
from gdldsl.analysis import Analysed, analyse, rebind
from gdldsl.blueprint.model import Blueprint
from gdldsl.codegen import emit
from gdldsl.diagnostics import Diagnostic, GdlError, Refusal
from gdldsl.lowering import lower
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
    return loading.model_class(emit(lower(blueprint)), blueprint.name)


def analyse_text(text: str) -> Blueprint:
    return analyse(parse(Source(text, "<spec>"))).blueprint


def analyse_file(path: Path) -> Analysed:
    return analyse(parse(Source.read(path)))


def compile_text(text: str, settings: Sequence[str] = (), bindings: Sequence[str] = ()) -> Compiled:
    return _compile(Source(text, "<spec>"), settings, bindings)


def compile_file(
    path: Path, settings: Sequence[str] = (), bindings: Sequence[str] = ()
) -> Compiled:
    return _compile(Source.read(path), settings, bindings)


def _compile(source: Source, settings: Sequence[str], bindings: Sequence[str]) -> Compiled:
    analysed = analyse(parse(source), settings)
    blueprint = rebind(analysed.blueprint, bindings)
    try:
        plan = lower(blueprint)
    except Refusal as refusal:
        raise GdlError(*analysed.diagnostics([refusal])) from None
    warnings = analysed.warnings + analysed.diagnostics(plan.warnings)
    return Compiled(source.text, blueprint, emit(plan), plan.group, warnings)
