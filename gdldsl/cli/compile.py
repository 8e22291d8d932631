"""`gdlc compile`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Settings, compile_and_warn, for_each
from gdldsl.cli.options import Effort, Overwrite
from gdldsl.diagnostics import Code, Span, error
from gdldsl.files import Writer, marked
from gdldsl.files.modules import MODULE
from gdldsl.ir.dump import FIRST_LINE, dump
from gdldsl.lowering import lower
from gdldsl.passes import optimized

BLUEPRINT = marked("a blueprint", b'"domains":', b'"symmetries":', b'"stages":', b'"outputs":')
LOWERED = marked("a lowered model", FIRST_LINE.encode())


class Emit(Enum):
    IR = "ir"
    LOWERED = "lowered"


def compile_specs(
    specs: Annotated[list[Path], typer.Argument(metavar="SPEC...", help=".gdl files.")],
    out: Annotated[Path, typer.Option("-o", "--out", help="The folder to write to.")] = Path(
        "generated"
    ),
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Skip the check, and never import torch.")
    ] = False,
    emit: Annotated[
        Emit | None,
        typer.Option(
            help="Also write the blueprint as <stem>.json (ir), "
            "or each operation with its type and cost as <stem>.lowered."
        ),
    ] = None,
    effort: Effort = 1.0,
    overwrite: Overwrite = False,
    settings: Settings = None,
) -> None:
    """Write each spec's model as a standalone module, once its symmetry check passes."""
    by_stem: dict[str, Path] = {}
    for spec in specs:
        if by_stem.setdefault(spec.stem, spec) != spec:
            message = f"this and {by_stem[spec.stem]} would be written to the same file"
            raise error(
                Code.ARGUMENT, message, Span(str(spec)), "compile them to different folders"
            )
    writer = Writer(specs, overwrite)
    check = None if no_check else effort
    for_each(by_stem.values(), lambda s: _compile(s, out, writer, check, emit, settings))


def _compile(
    spec: Path,
    out: Path,
    writer: Writer,
    effort: float | None,
    emit: Emit | None,
    settings: list[str] | None,
) -> int:
    """Without an `effort`, there is no check."""
    compiled = compile_and_warn(spec, settings)
    module = out / f"{spec.stem}.py"
    files = [(module, compiled.code, MODULE)]
    if emit == Emit.IR:
        files.append((module.with_suffix(".json"), compiled.blueprint.to_json(), BLUEPRINT))
    if emit == Emit.LOWERED:
        lowered = dump(optimized(lower(compiled.blueprint)))
        files.append((module.with_suffix(".lowered"), lowered, LOWERED))
    for path, _, kind in files:
        writer.check(path, kind)
    verdict = "not checked"
    if effort:
        from gdldsl.cli.progress import shown_steps
        from gdldsl.compiler import model_of
        from gdldsl.verify import check_model

        with shown_steps(spec) as progress:
            build = compiled.model_class()
            report = check_model(
                compiled.blueprint, build, resize=model_of, effort=effort, progress=progress
            )
        if not report.passed:
            typer.echo(f"{spec}: nothing was written: {report.render()}", err=True)
            return 1
        reasons = dict.fromkeys(line.reason for line in report.inconclusive)
        verdict = "\n  ".join([report.summary(), *reasons, *report.coverage()])
    for path, text, kind in files:
        writer.write(path, text.encode(), kind)
    narrowed = (f"`{name}`: {each}" for name, each in (compiled.blueprint.widths or {}).items())
    lines = f"wrote {module}", f"symmetry: {compiled.group}", *narrowed, verdict
    typer.echo("\n  ".join(lines))
    return 0
