"""Terms: what is fixed when the model is built, such as the arguments of a layer's constructor.

A term is of a class here, or a number, text, None, an `Index`, a `Layout`, or a tuple of terms.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

Term = Hashable


@dataclass(frozen=True)
class Name:
    """A definition of the runtime, of torch or of Python, such as `F.silu`."""

    text: str


@dataclass(frozen=True)
class Apply:
    function: Term
    arguments: tuple[Term, ...] = ()
    keywords: tuple[tuple[str, Term], ...] = ()


@dataclass(frozen=True)
class Attribute:
    owner: Term
    name: str


@dataclass(frozen=True)
class Lookup:
    owner: Term
    key: Term


@dataclass(frozen=True)
class Infix:
    operator: str
    left: Term
    right: Term


@dataclass(frozen=True)
class Negated:
    term: Term


@dataclass(frozen=True)
class Starred:
    """`*term`, among the arguments of a call."""

    term: Term


@dataclass(frozen=True)
class Span:
    """`start:stop`, within a `Lookup`."""

    start: int | None = None
    stop: int | None = None


@dataclass(frozen=True)
class Listed:
    items: tuple[Term, ...]


@dataclass(frozen=True)
class Keyed:
    items: tuple[tuple[Term, Term], ...]


@dataclass(frozen=True)
class Repeated:
    """A list of `count` results of `term`, evaluated afresh for each."""

    term: Term
    count: int


@dataclass(frozen=True)
class Constant:
    """A term that the module defines once, under a name like `hint`."""

    hint: str
    term: Term


@dataclass(frozen=True)
class Operand:
    """The node's operand at this place."""

    place: int


_COMPOUNDS: Any = (Apply, Attribute, Lookup, Infix, Negated, Starred, Listed, Keyed, Repeated)


def apply(function: Term, *arguments: Term, **keywords: Term) -> Apply:
    """A call of a term, or of a name. Keywords that are None are left out."""
    given = tuple((name, value) for name, value in keywords.items() if value is not None)
    return Apply(Name(function) if isinstance(function, str) else function, arguments, given)


def listed(*items: Term) -> Listed:
    return Listed(items)


def mapped(term: Term, leaf: Callable[[Term], Term]) -> Term:
    """`term` with `leaf` applied to everything in it that has no parts."""
    if type(term) is tuple:
        return tuple(mapped(item, leaf) for item in term)
    if isinstance(term, _COMPOUNDS):
        return type(term)(*(mapped(part, leaf) for part in vars(term).values()))
    return leaf(term)


def leaves(term: Term) -> list[Term]:
    found: list[Term] = []
    mapped(term, found.append)
    return found
