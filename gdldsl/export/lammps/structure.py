"""A frame of atoms as a data file of LAMMPS."""

import io
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io.lammpsdata import write_lammps_data

from gdldsl.data.formats.atoms.frames import is_flat, periodic_cell, read_frames
from gdldsl.data.formats.atoms.xyz import is_xyz
from gdldsl.diagnostics import Code, Span, error

VACUUM = 5.0  # angstroms on both sides of an open axis, whose walls then follow the atoms


def first_frame(path: Path) -> tuple[Atoms, Span]:
    """Its elements, positions and periodic lattice vectors, and its place. Raises GdlError."""
    if path.is_dir() or not is_xyz(path):
        message = "the structure for LAMMPS comes from one XYZ file"
        raise error(Code.ARGUMENT, message, Span(str(path)), "give one that ends in `.xyz`")
    frame = read_frames(path)[0]
    atoms, cell = frame.atoms, periodic_cell(frame.atoms)
    if not len(atoms) or "positions" not in frame.columns:
        raise frame.fault(Code.DATA_MISSING, "this frame has no positions", "start with another")
    if not np.isfinite([*atoms.positions, *cell]).all() or is_flat(atoms):
        message = "a position or a lattice vector of this frame is missing, dependent or not finite"
        raise frame.fault(Code.DATA_VALUE, message, "correct it, or the `pbc`")
    bare = Atoms(atoms.numbers, atoms.positions, cell=cell, pbc=atoms.pbc)
    return bare, Span(frame.path, frame.line)


def data_file(atoms: Atoms) -> bytes:
    """LAMMPS wants a right-handed box around all atoms, which ASE then turns to its axes."""
    boxed, text = atoms.copy(), io.StringIO()
    boxed.cell = atoms.cell.complete()
    if np.linalg.det(boxed.cell) < 0:
        boxed.cell[2] *= -1
    boxed.center(VACUUM, np.flatnonzero(~atoms.pbc))
    boxed.wrap()
    write_lammps_data(text, boxed, masses=True)
    return text.getvalue().encode()
