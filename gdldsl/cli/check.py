"""`gdlc check`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Settings, SpecArgument, compile_and_warn


def check(
    spec: SpecArgument,
    module: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="Test the model that NAME() builds instead."),
    ] = None,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use these safetensors weights, not random ones."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Seed of the weights, inputs and moves.")
    ] = 0,
    size: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[GRID=]HxW", help="Test a grid of any size at this size. Repeatable."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    settings: Settings = None,
) -> None:
    """Test a model against the symmetries of a spec. Exits 1 if a property does not hold."""
    compiled = compile_and_warn(spec, settings)

    from gdldsl.compiler import model_of
    from gdldsl.verify import check_model
    from gdldsl.verify.loading import load_builder, load_weights
    from gdldsl.verify.sizes import parse_sizes

    sizes = parse_sizes(compiled.blueprint, size or [])
    # What a user's code prints must not end up in the report.
    with redirect_stdout(sys.stderr):
        state = None if weights is None else load_weights(weights)
        build = compiled.model_class() if module is None else load_builder(module)
        resize = model_of if module is None else None
        report = check_model(
            compiled.blueprint, build, seed=seed, weights=state, resize=resize, sizes=sizes
        )
    typer.echo(report.to_json() if as_json else report.render())
    if not report.passed:
        raise typer.Exit(1)
