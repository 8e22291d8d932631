"""Exports a run folder to a file, or to a folder for LAMMPS."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import External
from gdldsl.compiler import analyse_file
from gdldsl.data.footprint import writer_beside
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error, print_notes, suggest
from gdldsl.export.exporter import ITERATIONS, Exported, export_model
from gdldsl.export.formats import FORMATS
from gdldsl.extras import require_extra
from gdldsl.training.runs.run import SPEC, StoredRun, run_files

if TYPE_CHECKING:
    from gdldsl.export.lammps.folder import Written

LAMMPS = "lammps"
NAMES = (*FORMATS, LAMMPS)


def destination(run: Path, out: Path | None, format_name: str | None) -> tuple[Path, str]:
    """The file and its format. Either follows from the other, and by default it is `RUN.pt2`."""
    chosen = format_name and format_name.lower().lstrip(".")
    if chosen and chosen not in NAMES:
        message = f"there is no format `{format_name}`"
        raise error(Code.ARGUMENT, message, Span("--format"), suggest(chosen, NAMES))
    if out is None:
        folder, chosen = run if run.name not in ("", "..") else run.resolve(), chosen or "pt2"
        return folder.parent / f"{folder.name}.{chosen}", chosen
    ending = out.suffix.lower().lstrip(".")
    if not chosen and ending not in NAMES:
        remedy = "end the name in `.pt2`, `.onnx` or `.lammps`, or pass `--format`"
        raise error(Code.ARGUMENT, "this name tells no format", Span(str(out)), remedy)
    if chosen and ending in NAMES and ending != chosen:
        message = f"this name ends in `.{ending}`, and the format is `{chosen}`"
        raise error(Code.ARGUMENT, message, Span(str(out)), "change one of them")
    return out, chosen or ending


def _read_spec(run: Path) -> tuple[list[str], Mapping[str, Span]]:
    """The `external` stages of the run's spec, and the places of its names. It may have none."""
    try:
        analysed = analyse_file(run / SPEC)
    except GdlError:
        return [], {}
    stages = analysed.blueprint.stages
    return [s.name for s in stages if isinstance(s.operation, External)], analysed.spans


def export_run(
    run: str | PathLike[str],
    out: str | PathLike[str],
    *,
    format: str | None = None,
    iterations: int = ITERATIONS,
    data: str | PathLike[str] | None = None,
    blocks: Mapping[str, nn.Module] | None = None,
    overwrite: bool = False,
) -> "tuple[Blueprint, Exported | Written]":
    """What `gdlc export` does. `blocks` are the modules for a spec's `external` stages."""
    folder = Path(run)
    path, format_name = destination(folder, Path(out), format)
    if format_name == "onnx":
        require_extra("onnx", "an export to ONNX", Span(str(path)))
    if format_name == LAMMPS:
        require_extra("atoms", "an export to LAMMPS", Span(str(path)))
    external, spans = _read_spec(folder)
    try:
        if external and (format_name == LAMMPS or not blocks):
            message = f"the stage `{external[0]}` is a block of your own, which no run holds"
            remedy = "in Python, call `gdldsl.export.export_run(run, out, blocks={...})`"
            if format_name == LAMMPS:
                remedy = "for LAMMPS, train a spec without `external`"
            raise Refusal(Code.EXPORT, message, remedy, external[0])
        stored = StoredRun.open(folder, blocks)
        blueprint, source = stored.blueprint, Path(data) if data else None
        writer = writer_beside([source], blueprint, run_files(folder), overwrite)
        if format_name == LAMMPS:
            from gdldsl.export.lammps.folder import write_folder

            return blueprint, write_folder(stored, path, source, writer)
        writer.check(path)
        exported = export_model(
            blueprint, stored.model.float(), format_name, iterations, source, blocks, stored.record
        )
    except Refusal as refusal:
        raise refusal.at(spans.get(refusal.about, Span(str(folder)))) from refusal.__cause__
    writer.write(path, exported.content)
    if (folds := len(stored.models)) > 1:
        first = "the first model" if blueprint.train.ensemble > 1 else "the first fold's model"
        print_notes(path, f"this is {first}; `gdlc predict` gives the mean of all {folds}")
    return blueprint, exported
