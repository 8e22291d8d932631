"""`gdlc new`, `gdlc fmt` and `gdlc lsp`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import for_each
from gdldsl.diagnostics import Span

KINDS = "board, graph, image, labels, links, mesh, molecule, points, sequence, set or sphere."
STANDARD_INPUT = Path("-")


def new(
    kind: Annotated[str, typer.Argument(metavar="KIND", help=KINDS)],
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A new file. Default: print the spec.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Start a spec from a commented example for a kind of domain."""
    from gdldsl.editor.starting import starter, write_starter

    if file in (None, STANDARD_INPUT):
        typer.echo(starter(kind), nl=False)
    elif file:
        write_starter(kind, file, overwrite)
        typer.echo(f"wrote {file}")


def fmt(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Specs, folders of them, or - for standard input."),
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; exit with 1 if a file would change.")
    ] = False,
) -> None:
    """Format specs in place. Comments stay, and so does the meaning."""
    from gdldsl.editor.spec_files import specs_at

    specs = [spec for given in paths for spec in specs_at(given)]
    for_each(specs, lambda path: _format(path, check))


def _format(path: Path, check: bool) -> int:
    from gdldsl.editor.spec_files import format_file, format_stream

    if path == STANDARD_INPUT:
        content, formatted = format_stream(sys.stdin.buffer, "<stdin>")
        if not check:
            typer.echo(formatted, nl=False)
            return 0
        changed = formatted != content
    else:
        changed = format_file(path, write=not check)
    if changed:
        typer.echo(f"{'would format' if check else 'formatted'} {path}")
    return int(changed and check)


def lsp(
    stdio: Annotated[
        bool, typer.Option("--stdio", help="Changes nothing; some editors pass it.")
    ] = False,
) -> None:
    """Serve an editor over standard input and output, by the Language Server Protocol."""
    from gdldsl.extras import require_extra

    require_extra("lsp", "the language server", Span("gdlc lsp"))
    from gdldsl.editor.server import serve

    serve()
