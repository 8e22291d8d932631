"""What several commands have in common."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from gdldsl.diagnostics import GdlError, print_notes

if TYPE_CHECKING:
    from gdldsl.blueprint.model import Blueprint
    from gdldsl.compiler import Compiled
    from gdldsl.data.dataset import Dataset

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
    spec: Path,
    settings: list[str] | None = None,
    bindings: list[str] | None = None,
    *,
    stored: bool = False,
    weights: Path | None = None,
) -> "Compiled":
    """`weights` that are a run's folder bring the widths that were chosen for it."""
    from gdldsl.compiler import compile_file

    trained = None
    if weights and weights.is_dir():
        from gdldsl.training.runs.folder import finished_blueprint

        trained = finished_blueprint(weights)
    compiled = compile_file(spec, settings or (), bindings or (), stored=stored, trained=trained)
    for warning in compiled.warnings:
        print(warning.render(), end="\n\n", file=sys.stderr)
    return compiled


def for_each(paths: Iterable[Path], handle: Callable[[Path], int]) -> NoReturn:
    """Goes on past a bad file, and exits with the worst status."""
    status = 0
    for path in paths:
        try:
            status = max(status, handle(path))
        except GdlError as failure:
            typer.echo(failure, err=True)
            status = 2
    raise typer.Exit(status)


def bound_fields(bindings: list[str] | None) -> set[str]:
    return {binding.partition("=")[0].strip() for binding in bindings or []}


def read_and_tell(
    path: Path, blueprint: "Blueprint", bindings: list[str] | None, targets: bool = True
) -> "Dataset":
    """Reads a data set, and prints what the reader noted."""
    from gdldsl.data.reading import read_dataset

    dataset = read_dataset(path, blueprint, targets=targets, bound=bound_fields(bindings))
    print_notes(path, *dataset.notes)
    return dataset
