"""The frames of an extended XYZ file, as ASE parses them, and the names that they offer."""

import io
import re
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gdldsl.data.arrays import Array
from gdldsl.data.formats.atoms.comment_line import Unreadable, put, read_pairs, truth
from gdldsl.data.formats.tables.cells import read_text
from gdldsl.data.formats.tables.values import shown
from gdldsl.diagnostics import Code, GdlError, Refusal, Span, error, one_line
from gdldsl.extras import require_extra

if TYPE_CHECKING:
    from ase import Atoms

# The columns that ASE knows by their spelling.
_COLUMNS = {"species": "species", "symbols": "species", "pos": "pos", "positions": "pos"}


@dataclass(frozen=True)
class Frame:
    """`own` has the properties of the whole frame, and `columns` those of each atom."""

    path: str
    line: int  # of its properties, from 1; its atoms follow. 0 if it is from no file
    atoms: "Atoms"
    own: dict[str, Any]
    columns: dict[str, Any]
    text: str = ""  # as in its file
    layout: str = ""  # its `Properties`, as ASE spells them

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
    frames = []
    for line, text in _texts(path):
        try:
            frames.append(_frame(str(path), line, text))
        except Refusal as refusal:
            raise refusal.at(Span(str(path), line)) from None
    if not frames:
        message = "the file holds no frames"
        raise error(Code.DATA_MISSING, message, Span(str(path)), "add at least one")
    return frames


def _frame(path: str, line: int, text: str) -> Frame:
    from ase.io.extxyz import read_xyz

    own = read_pairs(text.split("\n", 2)[1])
    layout, logical = _layout(_taken(own, "Properties"))
    # Truth values pass as text, since ASE reads `true` as false.
    structure = {"Properties": re.sub(r":L(?=:\d)", ":S", layout), **_box(own)}
    try:
        atoms = next(read_xyz(io.StringIO(text), 0, lambda _: structure))
    except Exception as failure:  # ASE raises whatever its parsing runs into
        cause = f"{failure} is no chemical element" if type(failure) is KeyError else failure
        raise Refusal(
            Code.DATA_FORMAT,
            f"cannot read this frame as extended XYZ: {one_line(cause)}",
            "give each atom a line with the columns that `Properties=` lists",
        ) from None
    columns = _columns(atoms) | (atoms.calc.results if atoms.calc else {})
    if "pos" not in layout.split(":")[::3]:
        del columns["positions"]  # ASE has put every atom at the origin
    for name in logical & columns.keys():
        truths = np.vectorize(truth, otypes=[object])(columns[name])
        if None not in truths:
            columns[name] = truths.astype(bool)
    return Frame(path, line, atoms, own | {"cell": periodic_cell(atoms)}, columns, text, layout)


def _taken(own: dict[str, Any], name: str) -> Any:
    """Removes the key `name`, in any letter case, and returns its value or None."""
    found: dict[str, Any] = {}
    for key in [key for key in own if key.casefold() == name.casefold()]:
        if not isinstance(value := own.pop(key), Unreadable) or not value.is_flag:
            put(found, name, value)
    if isinstance(value := found.get(name), Unreadable):
        raise Refusal(Code.DATA_FORMAT, value.cause, value.remedy)
    return value


def _layout(properties: object) -> tuple[str, set[str]]:
    """`Properties` as ASE spells it, and the columns of truth values."""
    words = str(properties or "species:S:1:pos:R:3").rstrip(":").split(":")
    if len(words) % 3:
        message = f"`Properties` is {shown(str(properties))}"
        raise Refusal(Code.DATA_FORMAT, message, "write NAME:TYPE:COLUMNS for each, as `pos:R:3`")
    names, logical = words[::3], set()
    for index, name in enumerate(names):
        usual, kind = _COLUMNS.get(name.casefold(), name), words[3 * index + 1].upper()
        if kind == "L":
            logical.add(name)
        words[3 * index] = name if usual in names else usual
        words[3 * index + 1] = kind
    return ":".join(words), logical


def _box(own: dict[str, Any]) -> dict[str, Array]:
    """Takes `Lattice` and `pbc` out of `own`, in the form that ASE wants."""
    box, lattice, pbc = {}, _taken(own, "Lattice"), _taken(own, "pbc")
    if lattice is None and any(k.casefold() == "cell" and np.ndim(v) for k, v in own.items()):
        lattice = _taken(own, "cell")
    if lattice is not None:
        vectors = np.asarray(lattice)
        if vectors.size != 9 or vectors.dtype.kind not in "if":
            message = f"the lattice is {shown(str(lattice))}"
            raise Refusal(Code.DATA_VALUE, message, 'write 3 vectors, as Lattice="2 0 0 0 2 0 ..."')
        box["Lattice"] = vectors.reshape(3, 3).T
    if pbc is not None:
        words = re.findall(r"\w+", pbc) if isinstance(pbc, str) else np.ravel(pbc)
        truths = list(map(truth, words))
        if len(truths) not in (1, 3) or None in truths:
            message = f"`pbc` is {shown(str(pbc))}"
            raise Refusal(Code.DATA_VALUE, message, 'write T or F for each axis, as pbc="T T F"')
        box["pbc"] = np.broadcast_to(np.array(truths), 3)
    return box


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


def frame_of(atoms: "Atoms", path: str) -> Frame:
    """A copy of `atoms` as they are at this moment, with the results of their calculator."""
    from ase.io.extxyz import per_config_properties

    copy = atoms.copy()
    own, columns = deepcopy({str(key): v for key, v in atoms.info.items()}), _columns(copy)
    results = getattr(atoms.calc, "results", {})
    is_stale = results and atoms.calc.check_state(atoms)
    for name, value in results.items():
        holder = own if name in per_config_properties else columns
        if not is_stale:
            put(holder, name, np.array(value))
        elif name not in holder:
            holder[name] = Unreadable(
                f"the calculator's `{name}` is of other atoms, or of these before they changed",
                "give each its own results, as with `SinglePointCalculator`",
            )
    return Frame(path, 0, copy, own | {"cell": periodic_cell(copy)}, columns)


def _columns(atoms: "Atoms") -> dict[str, Any]:
    return {"species": np.array(atoms.get_chemical_symbols()), **atoms.arrays}
