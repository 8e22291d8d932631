"""A study from its data to the files that it writes."""

import io
import os
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gdldsl.data.arrays import Array
from gdldsl.data.footprint import writer_beside
from gdldsl.data.formats.npz.archive import write_arrays
from gdldsl.diagnostics import print_notes
from gdldsl.files import Kind, marked
from gdldsl.studies.relevance.findings import Findings
from gdldsl.studies.relevance.page import render_page
from gdldsl.studies.relevance.request import Request
from gdldsl.studies.relevance.study import Study
from gdldsl.training.runs.run import StoredRun, run_files

COMMENT = b"gdlc relevance"


def _has_comment(path: Path) -> bool:
    """The names of its arrays would not do: a data file without targets has the same."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == COMMENT


ARRAYS = Kind("a result of `gdlc relevance`", _has_comment)
PAGE = marked("a page of `gdlc relevance`", " \N{MIDDLE DOT} gdlc relevance</title>".encode())


def explained(
    run: StoredRun,
    bindings: Sequence[str],
    request: Request,
    data: object,
    out: Path | None,
    html: Path | None,
    overwrite: bool,
    progress: Callable[[str], None] = lambda _: None,
) -> Findings:
    """Prints the notes, and writes those files that are named. Raises GdlError."""
    study = Study(run, bindings, request)
    read = [Path(x) if isinstance(x, str | os.PathLike) else None for x in (data, request.queries)]
    writer = writer_beside(read, study.blueprint, run_files(run.folder), overwrite)
    for path, kind in ((out, ARRAYS), (html, PAGE)):
        if path:
            writer.check(path, kind)
    found = study(data, progress)
    print_notes(read[0] or "<data>", *found.notes)
    if out:
        writer.write(out, _as_npz(found), ARRAYS)
    if html:
        writer.write(html, render_page(study.blueprint, found).encode(), PAGE)
    return found


def as_tensors(found: Findings) -> dict[str, Tensor | list[Tensor]]:
    return {
        name: list(map(torch.from_numpy, x)) if isinstance(x, list) else torch.from_numpy(x)
        for name, x in found.arrays.items()
    }


def _as_npz(found: Findings) -> bytes:
    """Rows whose grids differ in size have their cells joined, and their sides in `GRID_size`."""
    arrays: dict[str, Array] = {}
    grids = {field.name: (field.grid, field.grid_axes) for field in found.inputs}
    for name, values in found.arrays.items():
        if isinstance(values, list):
            grid, axes = grids[name]
            sides = np.array([row.shape[-axes:] for row in values])
            arrays[f"{grid}_size"] = sides[:, 0] if axes == 1 else sides
            values = np.concatenate([row.reshape(*row.shape[:-axes], -1) for row in values], -1)
        arrays[name] = values
    write_arrays(content := io.BytesIO(), arrays)
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = COMMENT
    return content.getvalue()
