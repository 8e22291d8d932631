"""`gdlc export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gdldsl import limits
from gdldsl.diagnostics import counted, print_notes

if TYPE_CHECKING:
    from gdldsl.export.lammps.folder import Written


def export(
    run: Annotated[Path, typer.Argument(help="A folder that `gdlc train` wrote.")],
    out: Annotated[
        Path | None, typer.Option("-o", "--out", help="The file or folder. Default: RUN.FORMAT.")
    ] = None,
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format", metavar="pt2|onnx|lammps", help="Default: the file's ending, else pt2."
        ),
    ] = None,
    iterations: Annotated[
        int | None,
        typer.Option(
            min=1, max=limits.ITERATIONS, help="Steps of a rational filter's solves. Default: 128."
        ),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Test on this data too. LAMMPS starts from its first frame.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that exist.")
    ] = False,
) -> None:
    """Write a run's model for torch.export, ONNX or LAMMPS, and test what is written."""
    from gdldsl.export.exporter import ITERATIONS, Exported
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
    if iterations and not (isinstance(exported, Exported) and exported.iterations):
        typer.echo("note: no solve lacks a count, so `--iterations` changes nothing", err=True)
    if not isinstance(exported, Exported):
        _report_folder(exported, out, has_structure=data is not None)
        return
    typer.echo("\n".join(describe(blueprint, exported.wide)))
    if exported.iterations:
        where = f"on {data}" if data else "on small random graphs; `--data` measures it on yours"
        typer.echo(
            f"each solve takes {exported.iterations} steps (`--iterations`), which moves the"
            f" results by {exported.truncation:.1e} of their size {where}"
        )
    typer.echo(
        f"agrees with the model on {exported.trials} batches, to {exported.deviation:.1e} of the"
        f" results' size\nwrote {out}"
    )


def _report_folder(written: "Written", out: Path, has_structure: bool) -> None:
    elements, models = written.description["elements"], len(written.description["members"])
    known = ", ".join(elements)
    if len(elements) > 1 and not written.description["tells_elements_apart"]:
        known = "one element, which must be that of training"
    boxes = "periodic or open" if written.description["cells"] else "open"
    typer.echo(f"a potential for {known}, with {boxes} boundaries, in eV and angstroms")
    if models > 1:
        typer.echo(f"it is the mean of all {models} models, as in the calculator")
    typer.echo(
        f"agrees with the calculator on {counted(written.trials, 'structure')}, to"
        f" {written.deviation:.1e} of the results' size\n"
        f"wrote {out}; in it, run `lmp -in in.lammps`"
    )
    if not has_structure:
        note = "the script reads your atoms from `structure.data`; `--data FILE.xyz` writes that"
        print_notes(out, note)
