"""The arguments that several commands take."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from gdldsl.compiler import Compiled

SpecArgument = Annotated[Path, typer.Argument(metavar="SPEC", help="A .gdl file.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Override a const or a train option."),
]
Bindings = Annotated[
    list[str] | None,
    typer.Option("--bind", metavar="FIELD=SOURCE", help="Say where a field is in the data."),
]


def compile_and_warn(
    spec: Path, settings: list[str] | None = None, bindings: list[str] | None = None
) -> "Compiled":
    from gdldsl.compiler import compile_file

    compiled = compile_file(spec, settings or (), bindings or ())
    for warning in compiled.warnings:
        print(warning.render(), end="\n\n", file=sys.stderr)
    return compiled
