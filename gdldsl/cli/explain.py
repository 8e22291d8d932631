"""`gdlc explain`."""

from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Settings, SpecArgument, compile_and_warn
from gdldsl.cli.options import Overwrite, weight_files
from gdldsl.files import Writer, marked

PAGE = marked("a page of `gdlc explain`", " \N{MIDDLE DOT} gdlc explain</title>".encode())


def explain(
    spec: SpecArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print the facts as JSON.")] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write one page with pictures and the check's results."),
    ] = None,
    weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw and check these safetensors weights."),
    ] = None,
    size: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=N", help="State costs at this size: atoms=500, pixels=64x48."),
    ] = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Leave the check out of the page.")
    ] = False,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Show what was derived from a spec, and why: its group, stages, parameters, cost and paths."""
    compiled = compile_and_warn(spec, settings, weights=weights)
    writer = Writer([spec, *weight_files(weights)], overwrite)
    if html:
        writer.check(html, PAGE)

    from gdldsl.explain.sizes import stated_sizes

    sizes = stated_sizes(compiled.blueprint, size or [])

    from gdldsl.check.harness.loading import load_weights
    from gdldsl.explain import explanation, text
    from gdldsl.explain.built import Built
    from gdldsl.explain.paths import paths_of

    built = Built(compiled, None if weights is None else load_weights(weights))
    facts = explanation.explain(built, sizes, paths_of(built))
    if html:
        from gdldsl.compiler import model_of
        from gdldsl.explain.page import render_page
        from gdldsl.verify import audit_model

        verdicts, build = None, compiled.model_class()
        if not no_check:
            audit = audit_model(compiled.blueprint, build, weights=built.weights, resize=model_of)
            verdicts = audit.findings
        writer.write(html, render_page(built, facts, verdicts).encode(), PAGE)
        typer.echo(f"wrote {html}", err=as_json)
    if as_json or not html:
        typer.echo(facts.to_json() if as_json else text.render(facts))
