"""The files of the folder, which are tested before any is written."""

import io
import json
import tempfile
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2
import torch
from ase import Atoms

from gdldsl.diagnostics import Refusal
from gdldsl.export.lammps.describing import describe
from gdldsl.export.lammps.driver.description import (
    DESCRIPTION,
    MODULE,
    SHARES,
    WEIGHTS,
    Description,
)
from gdldsl.export.lammps.driver.potential import Potential
from gdldsl.export.lammps.structure import data_file, first_frame
from gdldsl.export.lammps.trials import (
    check_covered,
    check_invariance,
    deviation_from,
    drawn_structure,
)
from gdldsl.files import Writer, write_through, write_whole
from gdldsl.training.runs.calculator import RunCalculator
from gdldsl.training.runs.program import ModelSource
from gdldsl.training.runs.run import StoredRun

SCRIPT, INCLUDED, STRUCTURE = "in.lammps", "potential.lammps", "structure.data"
DRIVER = "gdlc_driver"


class Written(NamedTuple):
    description: Description
    trials: int
    deviation: float  # from the calculator, as a share of a result's size


def write_folder(run: StoredRun, folder: Path, data: Path | None, writer: Writer) -> Written:
    """The first frame of `data` becomes the structure. Raises Refusal and GdlError."""
    description = describe(run)
    start = _start(data, description) if data else None
    contents = _model_files(run, description) | _scripts(description, start)
    for name in contents:
        writer.check(folder / name)
    with tempfile.TemporaryDirectory() as staged:
        for name, content in contents.items():
            write_whole(Path(staged, name), content)
        potential = Potential(Path(staged))
    trials = [drawn_structure(description), *([start] if start else [])]
    check_invariance(potential, trials[0])
    calculator = RunCalculator(run.folder, "float64", "cpu", 0.0)
    deviation = max(deviation_from(calculator, potential, atoms) for atoms in trials)
    with ExitStack() as written:  # no file takes its place until all are on the disk
        for name, content in contents.items():
            file = written.enter_context(writer.replacing(folder / name))
            write_through(file, content)
    return Written(description, len(trials), deviation)


def _start(data: Path, description: Description) -> Atoms:
    atoms, place = first_frame(data)
    try:
        check_covered(description, atoms)
    except Refusal as refusal:
        raise refusal.at(place) from None
    return atoms


def _model_files(run: StoredRun, description: Description) -> dict[str, bytes]:
    weights = io.BytesIO()
    torch.save([dict(model.state_dict()) for model in run.models], weights)
    driver = files("gdldsl.export.lammps.driver").iterdir()
    return {
        DESCRIPTION: f"{json.dumps(description, indent=1)}\n".encode(),
        MODULE: ModelSource.of(run.blueprint).code.encode(),
        WEIGHTS: weights.getvalue(),
        SHARES: (files("gdldsl.training.runs") / SHARES).read_bytes(),
        **{f"{DRIVER}/{f.name}": f.read_bytes() for f in driver if f.name.endswith(".py")},
    }


def _scripts(description: Description, start: Atoms | None) -> dict[str, bytes]:
    """They hold no name or path of the user's, so LAMMPS can take none for a command."""
    own = files("gdldsl.export.lammps")
    periodic = start.pbc if start else [bool(description["cells"])] * 3
    template = (own / f"{SCRIPT}.jinja").read_text(encoding="utf-8")
    script = jinja2.Template(template, keep_trailing_newline=True).render(
        boundary=" ".join("p" if axis else "m" for axis in periodic),
        is_committee=len(description["members"]) > 1,
    )
    scripts = {SCRIPT: script.encode(), INCLUDED: (own / INCLUDED).read_bytes()}
    return scripts | ({STRUCTURE: data_file(start)} if start else {})
