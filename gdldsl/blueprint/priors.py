"""Energies that physics gives a potential where data seldom goes: close up, and far apart."""

from collections.abc import Collection
from typing import Annotated, Literal

from gdldsl.blueprint.base import Label, Name, Takes
from gdldsl.blueprint.elements import SYMBOLS, atomic_number
from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.blueprint.inputs import input_of, points_of
from gdldsl.blueprint.localities import Locality, Radius
from gdldsl.blueprint.operation import Context, Operation, Port
from gdldsl.blueprint.parts import Part, Site, Typed
from gdldsl.diagnostics import Code, Refusal

EnergyUnit = Literal["eV", "meV", "hartree", "rydberg", "kcal/mol", "kJ/mol"]
LengthUnit = Literal["angstrom", "bohr", "nm"]

# CODATA 2018.
IN_EV: dict[EnergyUnit, float] = {
    "eV": 1.0,
    "meV": 1e-3,
    "hartree": 27.211386245988,
    "rydberg": 13.605693122994,
    "kcal/mol": 4.184 / 96.48533212331,
    "kJ/mol": 1 / 96.48533212331,
}
IN_ANGSTROMS: dict[LengthUnit, float] = {"angstrom": 1.0, "bohr": 0.529177210903, "nm": 10.0}


class Prior(Operation):
    """An energy for each atom, from the elements and distances of its neighbours."""

    call: Literal["repulsion", "binding"]
    species: Annotated[Name | tuple[Label], Takes(("declared field",), uniform=True)]
    within: Annotated[tuple[Locality, ...], Takes(("locality",), many=True)]
    energy_unit: EnergyUnit = "eV"
    length_unit: LengthUnit = "angstrom"

    @property
    def operands(self) -> tuple[str, ...]:
        return (self.species,) if isinstance(self.species, str) else ()

    @property
    def radius(self) -> Radius:
        """Raises Refusal."""
        if len(self.within) != 1 or not isinstance(self.within[0], Radius):
            message = f"`{self.call}` takes the pairs within one `radius`, which both atoms share"
            remedy = "write `within=radius(POINTS, r)`"
            raise Refusal(Code.BAD_LOCALITY, message, remedy, "within")
        return self.within[0]

    def parts(self, context: Context) -> tuple[Part, ...]:
        self.atomic_numbers(context)
        rows, _ = points_of(context, self.radius.points)
        return (Part(site=Site(rows=rows), contents=(Typed(type=Scalar()),)),)

    def reads(self, context: Context, wanted: Collection[Part]) -> list[Port]:
        return context.ports([*self.operands, *self.radius.inputs])

    def atomic_numbers(self, context: Context) -> list[int]:
        """That of each class of `species`. Raises Refusal."""
        numbers = []
        for label in self._labels(context):
            if (number := atomic_number(label)) is None:
                raise Refusal(
                    Code.BAD_VALUE,
                    f"`{label}` is no chemical element up to `{SYMBOLS[-1]}`",
                    'write symbols, as in `category(["H", "O"])`, or atomic numbers, as in '
                    "`category([1, 8])`",
                    "species",
                )
            numbers.append(number)
        return numbers

    def _labels(self, context: Context) -> tuple[Label, ...]:
        if not isinstance(self.species, str):
            return self.species
        rows, _ = points_of(context, self.radius.points)
        site, typed = input_of(context, self.species, "species")
        kind, remedy = typed.type, f'declare `{self.species}: category(["H", "O"]) on {rows}`'
        if not isinstance(kind, Category) or site != Site(rows=rows) or typed.channels:
            message = f"`{self.species}` must give one chemical element to each of `{rows}`"
            raise Refusal(Code.MISMATCH, message, remedy, "species")
        if not isinstance(kind.classes, tuple):
            message = (
                f"`{self.species}` must list its elements and never be absent, so that each atom "
                "has a known element"
            )
            raise Refusal(Code.MISMATCH, message, remedy, "species")
        return kind.classes


class Repulsion(Prior):
    """Each atom's half of the ZBL energy of its pairs. It has no weights, and no fitted scale.

    `species` is a category of chemical symbols or atomic numbers, or one symbol for all atoms.
    A pair fades out at the sum of its covalent radii, or at the `radius` of `within` if that is
    less. `energy_unit` and `length_unit` are those of the data.
    """

    call: Literal["repulsion"] = "repulsion"


class Binding(Prior):
    """What it costs each atom to lose its last neighbour: 0 while it has a bond of usual length.

    It rises to a depth that training fits for each species, or to 3 eV where the data does not
    tell. `species` and the units are as for `repulsion`.
    """

    call: Literal["binding"] = "binding"
