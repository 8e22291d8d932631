"""Sizes and costs: whole numbers, or polynomials in the sizes that come with the data."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Symbol(NamedTuple):
    """A size that only the data gives.

    | `kind` | Counts |
    |---|---|
    | `rows` | the elements of the set or edges `name` over all samples; with no name, the samples |
    | `neighbours` | the pairs that the search `name` finds |
    | `pairs`, `triples` | those of the set `name` within each sample |
    | `side` | the cells of the grid `name` along `axis`, of which every `stride`-th is held |
    | `steps` | those of a solver on the edges `name`, which runs until it converges |
    """

    kind: Literal["rows", "neighbours", "pairs", "triples", "side", "steps"]
    name: str
    axis: int = 0
    stride: int = 1

    def __str__(self) -> str:
        if self.kind == "side":
            return f"{self.name}.{self.axis}" + (f"/{self.stride}" if self.stride > 1 else "")
        return self.name or "samples" if self.kind == "rows" else f"{self.kind}({self.name})"


Monomial = tuple[Symbol, ...]


@dataclass(frozen=True)
class Polynomial:
    """It has a symbol; arithmetic gives an `int` where none is left."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: "Size") -> "Size":
        return _collected([*self.terms, *monomials(other)])

    def __mul__(self, other: "Size") -> "Size":
        pairs = ((a, b) for a in self.terms for b in monomials(other))
        return _collected((tuple(sorted(a + b)), m * n) for (a, m), (b, n) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __str__(self) -> str:
        def written(monomial: Monomial, factor: int) -> str:
            number = [] if monomial and factor == 1 else [f"{factor:,}"]
            return " ".join([*number, *map(str, monomial)])

        return " + ".join(written(*term) for term in reversed(self.terms))


Size = int | Polynomial


def unknown(symbol: Symbol) -> Polynomial:
    return Polynomial((((symbol,), 1),))


def rows_of(domain: str | None) -> Polynomial:
    return unknown(Symbol("rows", domain or ""))


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def total(sizes: Iterable[Size]) -> Size:
    return _collected(term for size in sizes for term in monomials(size))


def quotient(size: Size, divisor: int) -> Size | None:
    """None unless the division is exact."""
    if not divisor or any(factor % divisor for _, factor in monomials(size)):
        return None
    return _collected((monomial, factor // divisor) for monomial, factor in monomials(size))


def evaluate(size: Size, value_of: Callable[[Symbol], float]) -> float:
    return sum(factor * math.prod(map(value_of, symbols)) for symbols, factor in monomials(size))


def monomials(size: Size) -> Iterable[tuple[Monomial, int]]:
    """Each with its factor."""
    return size.terms if isinstance(size, Polynomial) else [((), size)]


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Size:
    sums = Counter[Monomial]()
    for monomial, factor in terms:
        sums[monomial] += factor
    kept = tuple(sorted(term for term in sums.items() if term[1]))
    return Polynomial(kept) if any(monomial for monomial, _ in kept) else sums[()]
