"""`gdlc discover`."""

from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings, Settings, SpecArgument, bound_fields, compile_and_warn
from gdldsl.cli.options import Data, Overwrite
from gdldsl.diagnostics import Span


def discover(
    spec: SpecArgument,
    data: Data,
    test: Annotated[
        Path | None, typer.Option(help="Test the worth on this, and search all of the data.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", metavar="NEW.gdl", help="Write the spec with what holds."),
    ] = None,
    effort: Annotated[float, typer.Option(help="Multiplies all training.")] = 1.0,
    worth: Annotated[bool, typer.Option(help="Train with what was found, and without.")] = True,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="Of the split and the search.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    overwrite: Overwrite = False,
    settings: Settings = None,
    bindings: Bindings = None,
) -> None:
    """Find the symmetries that the data has, and judge those that the spec declares."""
    compiled = compile_and_warn(spec, settings, bindings)

    from gdldsl.cli.progress import shown_steps
    from gdldsl.data.footprint import writer_beside
    from gdldsl.studies.discovery import study

    writer = writer_beside([data, test], compiled.blueprint, [spec], overwrite)
    if out:
        writer.check(out)
    plan = study.Plan(
        seed=seed,
        effort=effort,
        worth=worth,
        settings=settings or (),
        bindings=bindings or (),
        bound=bound_fields(bindings),
    )
    with shown_steps(data, "searching") as tell:
        found = study.discover(compiled, Span(str(spec)), {"data": data, "test": test}, plan, tell)
    typer.echo(found.to_json() if as_json else found.render())
    if out:
        writer.write(out, found.spec.encode())
        typer.echo(f"wrote {out}", err=True)
    elif found.lines:
        typer.echo("`-o NEW.gdl` writes the spec with these lines", err=True)
    raise typer.Exit(1 if found.refuted else 0)
