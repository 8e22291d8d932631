"""`gdlc transfer`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings, Settings, SpecArgument, compile_and_warn, read_and_tell
from gdldsl.cli.options import Overwrite, weight_files
from gdldsl.diagnostics import Code, Refusal, Span, error


class SpaceName(StrEnum):
    CIRCLE = "circle"
    SPHERE = "sphere"
    TORUS = "torus"


def transfer(
    spec: SpecArgument,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use these safetensors weights, not random ones."),
    ] = None,
    perturb: Annotated[
        bool, typer.Option("--perturb", help="Drop and add edges, and drop nodes, of --data.")
    ] = False,
    data: Annotated[Path | None, typer.Option(help="The graph to perturb.")] = None,
    space: Annotated[
        list[SpaceName] | None,
        typer.Option(help="Sample this space at growing sizes. Repeatable. Default: the sphere."),
    ] = None,
    graphon: Annotated[
        bool, typer.Option("--graphon", help="Draw from a block model and a smooth kernel.")
    ] = False,
    nodes: Annotated[
        int | None, typer.Option(min=128, max=8192, help="About the size of the largest graph.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Seed of the weights, graphs and signals.")
    ] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the errors, as PNG, SVG or PDF.")
    ] = None,
    overwrite: Overwrite = False,
    settings: Settings = None,
    bindings: Bindings = None,
) -> None:
    """Measure whether a model means the same on different graphs of one thing.

    Exits 1 if an error exceeds its bound.
    """
    if perturb and not data:
        remedy = "give it with `--data PATH`"
        raise error(Code.ARGUMENT, "there is no graph to perturb", Span("--perturb"), remedy)
    compiled = compile_and_warn(spec, settings, bindings)

    from gdldsl.data.footprint import writer_beside
    from gdldsl.data.series.dataset import excerpt
    from gdldsl.studies.transfer.plot import check_plot_path, write_plot
    from gdldsl.studies.transfer.studies import measure_transfer

    writer = writer_beside([data], compiled.blueprint, [spec, *weight_files(weights)], overwrite)
    if plot:
        check_plot_path(plot, writer)
    dataset = read_and_tell(data, compiled.blueprint, bindings, targets=False) if data else None
    try:
        report = measure_transfer(
            compiled,
            weights=weights,
            perturbed=dataset and excerpt(dataset),
            spaces=space or ([] if data or graphon else [SpaceName.SPHERE]),
            graphons=graphon,
            nodes=nodes,
            seed=seed,
        )
    except Refusal as refusal:
        raise refusal.at(Span(str(spec))) from None
    typer.echo(report.to_json() if as_json else report.render())
    if plot:
        write_plot(report, plot, writer)
    if not report.passed:
        raise typer.Exit(1)
