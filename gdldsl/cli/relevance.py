"""`gdlc relevance`."""

import re
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings
from gdldsl.cli.options import Data, Device, Overwrite
from gdldsl.diagnostics import Code, Span, counted, error


def relevance(
    run: Annotated[Path, typer.Argument(help="A folder that `gdlc train` wrote.")],
    data: Data,
    out: Annotated[Path, typer.Option("-o", "--out", help="The .npz file to write.")],
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also a page that draws the first samples.")
    ] = None,
    samples: Annotated[
        str | None, typer.Option(metavar="0-9,N", help="Explain only these, counted from 0.")
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(metavar="0-9,N", help="Explain only the output at these elements or edges."),
    ] = None,
    queries: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The pairs to explain, for a run with `queries`."),
    ] = None,
    outputs: Annotated[
        list[str] | None, typer.Option("--output", metavar="NAME", help="Explain only this output.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME", help="Replace only this input or these edges."),
    ] = None,
    channels: Annotated[
        bool, typer.Option("--channels", help="Give each channel its own number.")
    ] = False,
    restarts: Annotated[int, typer.Option(help="How many searches to take the mean of.")] = 8,
    seed: Annotated[int, typer.Option(help="Fixes the random draws.")] = 0,
    overwrite: Overwrite = False,
    bindings: Bindings = None,
    device: Device = None,
) -> None:
    """Show which elements, edges, labels or cells of its input each prediction rests on."""
    if out.suffix.lower() != ".npz":
        message = "relevance is written as arrays"
        raise error(Code.ARGUMENT, message, Span(str(out)), "end the name in `.npz`")
    if html and html.resolve() == out.resolve():
        message = "the page would replace the arrays"
        raise error(Code.ARGUMENT, message, Span("--html"), "give it another name")
    chosen = _numbers(samples, "--samples"), _numbers(rows, "--rows")

    from gdldsl.cli.progress import shown_steps
    from gdldsl.studies.relevance.files import explained
    from gdldsl.studies.relevance.request import Request
    from gdldsl.training.devices import check_device, choose_device
    from gdldsl.training.runs.run import StoredRun

    request = Request(outputs, inputs, *chosen, queries, channels, restarts, seed)
    stored, place = StoredRun.open(run), choose_device(device)
    check_device(place, stored.model, stored.blueprint)
    stored.model.to(place)
    with shown_steps(data, "explaining") as progress:
        found = explained(stored, bindings or [], request, data, out, html, overwrite, progress)
    summary = f"explained {counted(found.count, 'sample')}"
    if found.errors and restarts > 1:
        summary += f"; a sample's largest standard error is typically {median(found.errors):.2f}"
    typer.echo(f"{summary}\nwrote {out}" + (f" and {html}" if html else ""))


def _numbers(text: str | None, option: str) -> list[range] | None:
    if text is None:
        return None
    found = []
    for word in re.sub(r"\s*-\s*", "-", text).replace(",", " ").split() or [""]:
        ends = re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", word)
        if not (ends and (numbers := range(int(ends[1]), int(ends[2] or ends[1]) + 1))):
            message = f"`{text}` is not a list of numbers and rising ranges"
            raise error(Code.ARGUMENT, message, Span(option), f"write it as in `{option} 0-9,17`")
        found.append(numbers)
    return found
