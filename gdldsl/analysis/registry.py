"""Every call of the language, by kind. The classes are the only description of each."""

from typing import TypeVar, get_args

from pydantic import BaseModel

from gdldsl.blueprint.arithmetic import Logits, Product
from gdldsl.blueprint.base import Construct, Takes
from gdldsl.blueprint.domains import Domain
from gdldsl.blueprint.field_types import FieldType
from gdldsl.blueprint.localities import Locality
from gdldsl.blueprint.model import AnyOperation
from gdldsl.blueprint.moves import Move
from gdldsl.blueprint.networks import Readout
from gdldsl.blueprint.scales import Anchor
from gdldsl.blueprint.sources import AnySourceCall
from gdldsl.blueprint.sums import Combination

# Operations that a spec does not write as calls.
IMPLIED = (Anchor, Combination, Logits, Product, Readout)
Marker = TypeVar("Marker")


def _members(union: object) -> dict[str, list[type[Construct]]]:
    found: dict[str, list[type[Construct]]] = {}
    for each in get_args(get_args(union)[0]) or get_args(union)[:1]:
        if each not in IMPLIED:
            found.setdefault(each.model_fields["call"].default, []).append(each)
    return found


# Each call's forms. Where it has several, they take different kinds of domain first.
CALLS: dict[str, dict[str, list[type[Construct]]]] = {
    "domain": _members(Domain),
    "type": _members(FieldType),
    "move": _members(Move),
    "locality": _members(Locality),
    "operation": _members(AnyOperation),
    "source": _members(AnySourceCall),
}


def kind_of(call: str) -> str | None:
    return next((kind for kind in CALLS if call in CALLS[kind]), None)


def forms_of(call: str) -> list[type[Construct]]:
    kind = kind_of(call)
    return CALLS[kind][call] if kind else []


def first_kinds(construct: type[Construct]) -> tuple[str, ...]:
    """What its first argument may name."""
    takes = (marker(construct, name, Takes) for name in parameters(construct)[:1])
    return next((each.kinds for each in takes if each), ())


def parameters(construct: type[Construct]) -> list[str]:
    """The names of a call's parameters, in positional order."""
    names = [name for name in construct.model_fields if name != "call"]
    return list(dict.fromkeys([*construct.leading, *names]))


def marker(owner: type[BaseModel], parameter: str, kind: type[Marker]) -> Marker | None:
    """The `Takes` or `Variadic` that a parameter is annotated with."""
    return next((m for m in owner.model_fields[parameter].metadata if isinstance(m, kind)), None)


def a(kind: str) -> str:
    """`kind` with its article."""
    if kind in ("edges", "queries", "labels"):
        return f"{'an' if kind == 'edges' else 'a'} `{kind}` domain"
    return f"an {kind}" if kind[0] in "aeiou" else f"a {kind}"
