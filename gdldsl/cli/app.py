"""The commands of `gdlc`."""

import io
import sys
from typing import Annotated

import typer

from gdldsl.cli.ablate import ablate
from gdldsl.cli.check import check
from gdldsl.cli.compile import compile_specs
from gdldsl.cli.discover import discover
from gdldsl.cli.editing import fmt, lsp, new
from gdldsl.cli.explain import explain
from gdldsl.cli.export import export
from gdldsl.cli.predict import predict
from gdldsl.cli.relevance import relevance
from gdldsl.cli.training import train
from gdldsl.cli.transfer import transfer

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("compile")(compile_specs)
app.command()(discover)
for command in (check, explain, train, predict, relevance, export, transfer, ablate, new, fmt, lsp):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"gdlc {version('gdldsl')}")
        raise typer.Exit


@app.callback()
def gdlc(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Compile a .gdl spec into an exactly symmetric PyTorch model; check it; train it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on standard error
