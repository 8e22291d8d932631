"""What the folder says about its potential."""

from typing import Any, TypedDict

from numpy.typing import NDArray

DESCRIPTION = "potential.json"
MODULE = "model.py"
SHARES = "atom_shares.py"
WEIGHTS = "weights.pt"

Array = NDArray[Any]


class Member(TypedDict):
    """One model of a committee."""

    inputs: dict[str, list[Any]]  # the value that each of the `elements` gives to each input
    spanning: list[list[int]] | None  # the sums of `kinds` whose energy training determined


class Description(TypedDict):
    model: str  # the module's class
    positions: str  # an input
    cells: list[str]  # the inputs that take the lattice vectors
    outputs: list[str]
    properties: dict[str, tuple[str, float]]  # energy, forces, stress: an output, and its factor
    pools: dict[str, float] | None  # the sums that make up the energy, if it is a sum over atoms
    offsets: str
    elements: list[str]  # those that the potential knows
    tells_elements_apart: bool
    kinds: list[list[int]]  # what an atom of each of the `elements` adds to a composition
    masses: dict[str, float]  # of all chemical elements
    members: list[Member]


class SetUpError(Exception):
    """The simulation would not be right. The text has the cause, and the remedy."""
