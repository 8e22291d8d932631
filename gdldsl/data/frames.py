"""The frames of an extended XYZ file, as ASE parses them, and the names that they offer."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.cells import read_text
from gdldsl.data.values import shown
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error
from gdldsl.extras import require_extra

if TYPE_CHECKING:
    from ase import Atoms

# ASE refuses 6 numbers under these keys, and reorders 9, so they pass it under another name.
_TENSOR_KEYS = re.compile(r"(?<!\S)(?=(stress|virial)\s*=)")
_DISGUISE = "gdlc_"


@dataclass(frozen=True)
class Frame:
    """`own` has the properties of the whole frame, and `columns` those of each atom."""

    path: str
    line: int  # of its properties, from 1; its atoms follow. 0 if it is from no file
    atoms: "Atoms"
    own: dict[str, Any]
    columns: dict[str, Any]

    def fault(self, code: Code, message: str, remedy: str, atom: int = -1) -> GdlError:
        return error(code, message, Span(self.path, self.line and self.line + 1 + atom), remedy)

    def offered(self, rows: str | None) -> dict[str, Any]:
        """The properties for a field on these `rows`."""
        return self.columns if rows else self.own


def periodic_cell(atoms: "Atoms") -> Array:
    """The lattice vectors [3, 3], with zeros on open axes."""
    return np.where(atoms.pbc[:, None], atoms.cell.array, 0.0)


def volume(cell: Array) -> float:
    """As `stress` counts it: an open axis is one unit long."""
    return float(np.sqrt(abs(np.linalg.det(cell @ cell.T + np.diag(~cell.any(1))))))


def is_flat(atoms: "Atoms") -> bool:
    """Whether the periodic axes lack independent lattice vectors."""
    return bool(np.linalg.matrix_rank(periodic_cell(atoms)) < atoms.pbc.sum())


def read_frames(path: Path) -> list[Frame]:
    require_extra("atoms", "reading XYZ", Span(str(path)))
    from ase.io.extxyz import key_val_str_to_dict, read_xyz

    def parse(line: str) -> dict[str, Any]:
        return key_val_str_to_dict(_TENSOR_KEYS.sub(_DISGUISE, line))

    frames = []
    for line, text in _texts(path):
        try:
            atoms = next(read_xyz(io.StringIO(text), 0, parse))
        except Exception as failure:  # ASE raises whatever its parsing runs into
            cause = f"{failure} is no chemical element" if type(failure) is KeyError else failure
            raise error(
                Code.DATA_FORMAT,
                f"cannot read this frame as extended XYZ: {' '.join(str(cause).split())[:200]}",
                Span(str(path), line),
                "give each atom a line with the columns that `Properties=` lists",
            ) from None
        frames.append(frame_of(atoms, str(path), line))
    if not frames:
        raise Refusal(Code.DATA_MISSING, "the file holds no frames", "add at least one")
    return frames


def _texts(path: Path) -> Iterator[tuple[int, str]]:
    """Each frame's second line's number, and its text. ASE would end at a blank line, silently."""
    lines, start = list(io.StringIO(read_text(path))), 0
    while start < len(lines):
        count, span = lines[start].strip(), Span(str(path), start + 1)
        if not count:
            start += 1
            continue
        if not count.isdecimal() or len(count) > 12:
            message = f"a frame starts with its number of atoms, but this line has {shown(count)}"
            raise error(Code.DATA_FORMAT, message, span, "remove it, or correct the count above")
        end = start + 2 + int(count)
        if end > len(lines):
            message = f"the file ends within this frame of {count} atoms"
            raise error(Code.DATA_FORMAT, message, span, "complete the frame, or remove it")
        yield start + 2, "".join(lines[start:end])
        start = end


def frame_of(atoms: "Atoms", path: str, line: int = 0) -> Frame:
    from ase.io.extxyz import per_config_properties

    own = {name.removeprefix(_DISGUISE): value for name, value in atoms.info.items()}
    own["cell"] = periodic_cell(atoms)
    columns = {"species": np.array(atoms.get_chemical_symbols()), **atoms.arrays}
    for name, value in (atoms.calc.results if atoms.calc else {}).items():
        (own if name in per_config_properties else columns)[name] = value
    return Frame(path, line, atoms, own, columns)
