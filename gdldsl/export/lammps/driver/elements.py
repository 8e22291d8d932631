"""From the atom types of LAMMPS to chemical elements, and which of those the potential covers."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from .description import Array, Description, SetUpError

SIMILAR = 1e-3  # takes 16 for oxygen, but not the placeholder 1 for hydrogen
EQUAL = 1e-4  # tells nitrogen from carbon-14
STATE_THEM = 'name the element of each type, as in `variable gdlc_elements string "C H O"`'


def elements_of(
    types: Array, masses: Sequence[float], stated: Sequence[str], description: Description
) -> Array:
    """Each atom's position among the potential's elements. Raises SetUpError.

    `types` [N] count from 1. `masses` has one for each type, and `stated` one symbol each, or none.
    """
    if stated and len(stated) != len(masses):
        raise SetUpError(
            f"there are {len(masses)} atom types, but `gdlc_elements` has {len(stated)}; "
            f"{STATE_THEM}, with the quotes"
        )
    known, table = description["elements"], np.zeros(len(masses) + 1, np.int64)
    for number in np.unique(types):
        mass = masses[number - 1]
        if stated:
            symbol = _confirmed(number, stated[number - 1].capitalize(), mass, description)
        else:
            symbol = _by_mass(number, mass, description)
        if symbol not in known:
            raise SetUpError(
                f"atom type {number} is {symbol}, but the potential knows only {', '.join(known)}; "
                f"train it on {symbol} too, or {STATE_THEM}"
            )
        table[number] = known.index(symbol)
    elements = table[types]
    _check_composition(elements, description)
    return elements


def _weighing(mass: float, tolerance: float, description: Description) -> list[str]:
    masses = description["masses"].items()
    return [symbol for symbol, usual in masses if math.isclose(mass, usual, rel_tol=tolerance)]


def _by_mass(number: int, mass: float, description: Description) -> str:
    found = _weighing(mass, SIMILAR, description)
    found = [symbol for symbol in found if symbol in description["elements"]] or found
    if len(found) != 1:
        whose = " or ".join(found) or "no element"
        raise SetUpError(f"atom type {number} has the mass {mass:g}, that of {whose}; {STATE_THEM}")
    return found[0]


def _confirmed(number: int, symbol: str, mass: float, description: Description) -> str:
    """An isotope may have any mass but that of another element, which shows a wrong order."""
    if symbol not in description["masses"]:
        raise SetUpError(f"`{symbol}` in `gdlc_elements` is no chemical symbol; {STATE_THEM}")
    others = [e for e in _weighing(mass, EQUAL, description) if e in description["elements"]]
    if others and symbol not in _weighing(mass, SIMILAR, description):
        raise SetUpError(
            f"`gdlc_elements` makes atom type {number} {symbol}, but it has the mass of "
            f"{others[0]}; list the elements in the order of the types, or correct the mass"
        )
    return symbol


def _check_composition(elements: Array, description: Description) -> None:
    known = description["elements"]
    counts = Counter(known[element] for element in elements)
    formula = ", ".join(f"{count} {symbol}" for symbol, count in sorted(counts.items()))
    if len(counts) > 1 and not description["tells_elements_apart"]:
        raise SetUpError(
            f"the atoms are {formula}, but the potential reads no species, and would take them "
            "for one element; train a spec with `input species`"
        )
    kinds = np.bincount(elements, minlength=len(known)) @ np.array(description["kinds"])
    for member in description["members"]:
        if member["spanning"] is not None and not _is_spanned(kinds, member["spanning"]):
            raise SetUpError(
                "the compositions in training do not determine the offset of the energy for "
                f"{formula}; train with isolated atoms of each species too, or with other "
                "compositions"
            )


def _is_spanned(kinds: Array, spanning: list[list[int]]) -> bool:
    """A further column of `spanning` stands for the constant of an energy that is no pure sum."""
    if not spanning:
        return False
    basis = np.array(spanning, float).T
    terms = np.pad(kinds, (0, len(basis) - len(kinds)), constant_values=1)
    rest = terms - basis @ np.linalg.lstsq(basis, terms, rcond=None)[0]
    return bool(np.linalg.norm(rest) <= 1e-9 * np.linalg.norm(terms))
