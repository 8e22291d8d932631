"""`gdlc export`."""

from pathlib import Path
from typing import Annotated

import typer

from gdldsl import limits


def export(
    run: Annotated[Path, typer.Argument(help="A folder that `gdlc train` wrote.")],
    out: Annotated[
        Path | None, typer.Option("-o", "--out", help="The file. Default: RUN.pt2 or RUN.onnx.")
    ] = None,
    format_name: Annotated[
        str | None,
        typer.Option("--format", metavar="pt2|onnx", help="Default: the file's ending, else pt2."),
    ] = None,
    iterations: Annotated[
        int | None,
        typer.Option(
            min=1, max=limits.ITERATIONS, help="Steps of a rational filter's solves. Default: 128."
        ),
    ] = None,
    data: Annotated[Path | None, typer.Option(help="Test the file on this data too.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write a run's model for torch.export or ONNX, and test the file at several sizes."""
    from gdldsl.export.exporter import ITERATIONS
    from gdldsl.export.runs import destination, export_run
    from gdldsl.export.signature import describe

    out, format_name = destination(run, out, format_name)
    blueprint, exported = export_run(
        run,
        out,
        format=format_name,
        iterations=iterations or ITERATIONS,
        data=data,
        overwrite=overwrite,
    )
    typer.echo("\n".join(describe(blueprint, exported.wide)))
    if exported.iterations:
        where = f"on {data}" if data else "on small random graphs; `--data` measures it on yours"
        typer.echo(
            f"each solve takes {exported.iterations} steps (`--iterations`), which moves the"
            f" results by {exported.truncation:.1e} of their size {where}"
        )
    elif iterations:
        typer.echo("note: no solve lacks a count, so `--iterations` changes nothing", err=True)
    typer.echo(
        f"agrees with the model on {exported.trials} batches, to {exported.deviation:.1e} of the"
        f" results' size\nwrote {out}"
    )
