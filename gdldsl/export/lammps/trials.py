"""The tests that a folder passes before it is written."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator
from ase.stress import voigt_6_to_full_3x3_stress
from scipy.spatial.transform import Rotation

from gdldsl.data.arrays import Array
from gdldsl.diagnostics import Code, GdlError, Refusal
from gdldsl.export.lammps.driver.description import Description, SetUpError
from gdldsl.export.lammps.driver.elements import elements_of
from gdldsl.export.lammps.driver.potential import Potential, Results

TOLERANCE = 1e-7  # of a result's size, in float64
SPACING = 1.6  # angstroms


def drawn_structure(description: Description) -> Atoms:
    """Eight atoms near the corners of a cube; if the potential reads a cell, in a skewed one."""
    random, corners = np.random.default_rng(0), np.indices((2, 2, 2)).reshape(3, -1).T
    symbols = description["elements"][: None if description["tells_elements_apart"] else 1]
    atoms = Atoms(np.resize(symbols, 8), SPACING * (corners + random.normal(0, 0.1, (8, 3))))
    if description["cells"]:
        atoms.cell, atoms.pbc = SPACING * (2 * np.eye(3) + random.normal(0, 0.1, (3, 3))), True
    return atoms


def check_covered(description: Description, atoms: Atoms) -> None:
    """Raises Refusal where the driver would stop, given the data file of `atoms`."""
    symbols, first, types = np.unique(atoms.symbols, return_index=True, return_inverse=True)
    masses, known = atoms.get_masses()[first].tolist(), description["elements"]
    if strange := [symbol for symbol in symbols if symbol not in known]:
        message = f"these atoms have {strange[0]}, but the potential knows only {', '.join(known)}"
        raise Refusal(Code.DATA_VALUE, message, "train it on that element too")
    if atoms.pbc.any() and not description["cells"]:
        message = "these atoms are periodic, but the potential reads no cell"
        remedy = 'for a molecule in a box, set pbc="F F F"; else train with `radius(..., cell=)`'
        raise Refusal(Code.DATA_VALUE, message, remedy)
    with _refusing():
        elements_of(types + 1, masses, symbols.tolist(), description)


def check_invariance(potential: Potential, atoms: Atoms) -> None:
    """Raises Refusal if the forces depend on how LAMMPS chooses to hold the same atoms."""
    turn = Rotation.from_rotvec([0.3, -0.8, 0.5]).as_matrix()
    shifted, turned, wrapped, flipped = (atoms.copy() for _ in range(4))
    shifted.positions += [0.7, -1.1, 0.4]
    turned.positions, turned.cell = atoms.positions @ turn, atoms.cell.array @ turn
    wrapped.positions[0] += atoms.cell[0]
    flipped.cell[1] += atoms.cell[0]
    periodic = "let the model see the positions and the cell through `radius(..., cell=)` alone"
    expected = _results(potential, atoms).forces
    for moved, forces, change, remedy in [
        (shifted, expected, "all atoms are shifted", "declare `symmetry translate`"),
        (turned, expected @ turn, "the box is turned to the axes", "declare `symmetry rotate`"),
        (wrapped, expected, "an atom is wrapped into the box", periodic),
        (flipped, expected, "a tilted box is flipped", periodic),
    ]:
        if _deviation(_results(potential, moved).forces, forces) > TOLERANCE:
            message = f"the forces change when {change}, as happens in LAMMPS"
            raise Refusal(Code.EXPORT, message, f"{remedy}, and train again")


def deviation_from(calculator: Calculator, potential: Potential, atoms: Atoms) -> float:
    """The largest, as a share of a result's size. Raises Refusal if it is more than rounding."""
    found = _results(potential, atoms)
    pairs = [(found.forces, calculator.get_forces(atoms))]
    if atoms.pbc.all() and "stress" in potential.description["properties"]:
        stress = voigt_6_to_full_3x3_stress(calculator.get_stress(atoms))
        pairs.append((found.virial, -atoms.get_volume() * stress))
    if potential.description["pools"] is not None:
        pairs.append((found.energies.sum(), np.array(found.energy)))
    with suppress(GdlError):  # training need not cover a drawn composition
        pairs.append((np.array(found.energy), calculator.get_potential_energy(atoms)))
    deviation = max(_deviation(*pair) for pair in pairs)
    if not deviation <= TOLERANCE:
        message = f"the exported potential is off by {deviation:.1e} of the calculator's results"
        raise Refusal(Code.EXPORT, message, "this is a fault of gdlc; please report it")
    return deviation


def _results(potential: Potential, atoms: Atoms) -> Results:
    elements = np.array([potential.description["elements"].index(each) for each in atoms.symbols])
    with _refusing():
        return potential(elements, atoms.positions, atoms.cell.array)


@contextmanager
def _refusing() -> Iterator[None]:
    """The driver and the models both write the cause, a semicolon and the remedy."""
    try:
        yield
    except (SetUpError, ValueError) as failure:
        cause, _, remedy = str(failure).partition("; ")
        raise Refusal(Code.DATA_VALUE, cause, remedy) from None


def _deviation(found: Array, expected: Array) -> float:
    """In a perfect crystal the forces vanish, so no size counts as less than 1 meV."""
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-3))
