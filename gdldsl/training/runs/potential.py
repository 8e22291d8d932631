"""Reading a spec as an interatomic potential, by its structure and not by its names."""

from dataclasses import dataclass

from gdldsl.blueprint.derivatives import Gradient
from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.field_types import Point, Scalar
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sources import DataSource
from gdldsl.data.fields import Field, input_fields, sources
from gdldsl.data.formats.atoms.xyz import check_atomic
from gdldsl.data.lexicon import is_value
from gdldsl.diagnostics import Code, Refusal, listing


@dataclass(frozen=True)
class Potential:
    positions: str  # the input
    sources: dict[str, DataSource]  # the properties of the atoms that fill the inputs
    properties: dict[str, tuple[str, float]]  # for each of ASE's: an output, and its factor


def find_potential(blueprint: Blueprint) -> Potential:
    """Raises Refusal for a spec that gives no energy for the positions of atoms."""
    check_atomic(blueprint)
    fields = input_fields(blueprint)
    positions = _positions(blueprint, fields)
    derived = [d for d in derived_outputs(blueprint) if d.by == positions]
    energy = _energy(blueprint, {each.of for each in derived})
    properties = {"energy": (energy, 1.0)}
    for each in (each for each in derived if each.of == energy):
        key, sign = ("forces", -1) if isinstance(each.operation, Gradient) else ("stress", 1)
        properties.setdefault(key, (each.name, sign / each.factor))

    # The run may have been trained on a file with other names.
    known: dict[str, DataSource] = {positions: "positions"}
    for search in (search for search in blueprint.searches if search.points == positions):
        known |= dict.fromkeys(search.inputs[1:], "cell")
    kinds = [f for f in fields if f.rows and f.classes and f.size == 1 and _are_elements(f)]
    # Beside `species`, a category such as ["B", "S"] for bulk and surface is something else.
    has_species = any(str(sources(blueprint, f.name)[0]).casefold() == "species" for f in fields)
    if len(kinds) == 1 and not has_species:
        known[kinds[0].name] = "species"
    return Potential(positions, blueprint.data | known, properties)


def _are_elements(field: Field) -> bool:
    from ase.data import chemical_symbols

    return all(label in chemical_symbols for label in filter(is_value, field.classes or ()))


def _positions(blueprint: Blueprint, fields: list[Field]) -> str:
    names = [
        field.name
        for field, declared in zip(fields, blueprint.inputs, strict=True)
        if isinstance(declared.typed.type, Point) and field.rows and field.size == 3
    ]
    if len(names) > 1:
        names = [n for n in names if sources(blueprint, n) in (("positions",), ("pos",))]
    if len(names) != 1:
        message = "a calculator needs one input that holds the atoms' positions"
        remedy = "train a spec with `input positions: point(SPACE) on SET`, in `space(3)`"
        raise Refusal(Code.MISMATCH, message, remedy)
    return names[0]


def _energy(blueprint: Blueprint, differentiated: set[str]) -> str:
    scalars = [
        output.name
        for output in blueprint.outputs
        if output.typed.type == Scalar() and not output.site.domains
        if (output.typed.channels or 1) == 1
    ]
    names = [name for name in scalars if name in differentiated] or scalars
    if len(names) != 1:
        raise Refusal(
            Code.MISMATCH,
            f"each of {listing(names)} could be the energy"
            if names
            else "a calculator needs an energy, and no output is one `scalar` for the whole sample",
            "train a spec with one such output, and with forces that are its `-gradient`",
        )
    return names[0]
