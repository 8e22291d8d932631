"""What each stage costs: the sum over its nodes, as a polynomial in the sizes of a sample."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from torch.utils.flop_counter import FlopCounterMode

from gdldsl import ir
from gdldsl.explain.built import Built
from gdldsl.explain.sizes import Sizes, powers_of, unit
from gdldsl.explain.words import rounded

SAMPLE = "_sample"


@dataclass(frozen=True)
class Term:
    """`count` times each size to its power. With no size at all, it is paid once a call."""

    count: float
    per: Mapping[str, int]

    def __str__(self) -> str:
        if self.per.keys() <= {SAMPLE}:
            return f"{rounded(self.count)} a {'sample' if self.per else 'call'}"
        factors = (f"{unit(name)}^{n}" if n > 1 else unit(name) for name, n in self.per.items())
        return " x ".join([rounded(self.count), *factors])


@dataclass(frozen=True)
class Count:
    """`total` is for one sample of the stated size."""

    total: int
    terms: tuple[Term, ...]

    def formula(self) -> str:
        return " + ".join(map(str, self.terms)) or "0"


def stage_costs(built: Built) -> dict[str, ir.Cost]:
    """A stage pays for the nodes that it needs and no earlier stage did."""
    costs, paid = {}, set[ir.Value]()
    for stage in built.stages:
        results = (built.lowered.values[stage.name, site] for site in stage.built)
        nodes = list(ir.in_order(results, paid))
        costs[stage.name] = ir.summed(node.cost for node in nodes)
        paid.update(nodes)
    for name, module in built.modules.items():
        costs[name] += ir.Cost(sum(map(_expansion, module.modules())))
    return costs


def _expansion(layer: Any) -> int:
    """The multiply-adds that expand a layer's tied weights. Only the solver knows their basis."""
    if not hasattr(layer, "tying") or not any(layer.tying.basis.children()):
        return 0  # a basis of orbits holds no matrices, and only selects
    with FlopCounterMode(display=False) as counter:
        layer.tying.basis(layer.weight)
        if layer.of_one:
            layer.of_one.basis(layer.bias)
    return counter.get_total_flops() // 2


def count_of(size: ir.Size, sizes: Sizes) -> Count | None:
    """In the names that `--size` takes. None if it depends on the values."""
    found: dict[tuple[tuple[str, int], ...], Fraction] = defaultdict(Fraction)
    for symbols, factor in ir.monomials(size):
        if any(symbol.kind == "steps" for symbol in symbols):
            return None
        powers, count = Counter[str](), Fraction(factor)
        for symbol in symbols:
            powers.update(powers_of(symbol))
            count /= symbol.stride
        if factor:
            found[tuple(sorted(powers.items())) or (((SAMPLE, 1),) if symbols else ())] += count
    terms = [
        Term(int(n) if n.denominator == 1 else float(n), dict(per)) for per, n in found.items()
    ]
    order = [*sizes.rows, *sizes.grids, SAMPLE]
    terms.sort(key=lambda term: (-sum(term.per.values()), sorted(map(order.index, term.per))))
    return Count(round(ir.evaluate(size, sizes.value)), tuple(terms))
