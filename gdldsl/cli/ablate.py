"""`gdlc ablate`."""

import itertools
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings, Settings, SpecArgument, bound_fields, compile_and_warn
from gdldsl.cli.options import Data, Device, Overwrite
from gdldsl.diagnostics import Code, Span, error, print_notes
from gdldsl.files import Kind, marked

LONGEST = 86_400  # seconds
RESULTS = marked("a result of `gdlc ablate`", b'"seconds":', b'"runs":', b'"certificates":')


def ablate(
    spec: SpecArgument,
    data: Data,
    test: Annotated[Path | None, typer.Option(help="Test on this, not on held-out orbits.")] = None,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", help="The folder for the results. Default: ablations/SPEC."),
    ] = None,
    seconds: Annotated[float, typer.Option(help="The time of each training.")] = 5.0,
    sizes: Annotated[
        str | None, typer.Option(metavar="N,N,...", help="Training samples. Default: up to all.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How often to repeat it all.")] = 3,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="The first seed.")] = 0,
    copies: Annotated[
        int, typer.Option(min=2, max=1024, help="The most moves to average over in a test.")
    ] = 16,
    bound: Annotated[bool, typer.Option(help="Give a PAC-Bayes bound for classes.")] = True,
    device: Device = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    overwrite: Overwrite = False,
    settings: Settings = None,
    bindings: Bindings = None,
) -> None:
    """Is the symmetry worth it? Train the model and three twins without it, for equal times."""
    counts = _sizes(sizes)
    if not 0 < seconds <= LONGEST:
        message = f"`--seconds` is {seconds:g}"
        raise error(Code.ARGUMENT, message, Span("--seconds"), f"give over 0, up to {LONGEST:,}")
    compiled, where = compile_and_warn(spec, settings, bindings), Span(str(spec))

    from gdldsl.check.isolation import one_thread
    from gdldsl.data.footprint import writer_beside
    from gdldsl.data.splits.role_reading import read_roles
    from gdldsl.studies.ablation.plot import curves
    from gdldsl.studies.ablation.study import Study, StudyPlan
    from gdldsl.studies.ablation.twin import twin_of
    from gdldsl.training.devices import choose_device
    from gdldsl.training.runs.experiment import Job, program_of

    out = out or Path("ablations", spec.stem)
    program_of(compiled, Job(data=data, out=out), where)  # refuses what cannot be trained
    writer = writer_beside([data, test], compiled.blueprint, [spec], overwrite)
    results, picture, copy = out / "ablation.json", out / "curves.png", out / "ablated.gdl"
    # The other two are known by the results that stand beside them.
    kind = Kind(RESULTS.noun, lambda _: results.is_file() and RESULTS.is_own(results))
    for path in (results, picture, copy):
        writer.check(path, kind)
    plan = StudyPlan(
        seconds=seconds,
        seeds=range(seed, seed + seeds),
        sizes=counts,
        copies=copies,
        bounds=bound,
        device=choose_device(device),
    )
    with ExitStack() as held:
        sources = {"data": data, "test": test}
        read, notes, _ = read_roles(sources, compiled.blueprint, held, bound=bound_fields(bindings))
    for place, note in notes:
        print_notes(place, note)
    twin = twin_of(compiled, settings or (), list(read.values()), where)
    study = Study(compiled, twin, read["data"], read.get("test"), plan)
    bounds = "; a classifier's bounds take longer, unless `--no-bound`" if bound else ""
    typer.echo(f"{study.trainings} trainings of {seconds:g} s{bounds}", err=True)
    done = itertools.count(1)
    with one_thread():
        found = study.run(
            lambda what: typer.echo(f"[{next(done)}/{study.trainings}] {what}", err=True)
        )
    typer.echo(found.to_json() if as_json else found.render())
    writer.write(results, f"{found.to_json()}\n".encode(), kind)
    writer.write(copy, compiled.text.encode(), kind)
    writer.write(picture, curves(found), kind)
    typer.echo(f"wrote {results} and {picture}", err=True)


def _sizes(text: str | None) -> list[int]:
    words = (text or "").replace(",", " ").split()
    if text is not None and not (words and all(w.isdecimal() and int(w) > 1 for w in words)):
        message = f"`{text}` is not a list of whole numbers from 2"
        raise error(Code.ARGUMENT, message, Span("--sizes"), "write them as in `--sizes 100,1000`")
    return list(map(int, words))
