"""Which fields on undirected edges or queries can tell one end from the other."""

from functools import cache

from gdldsl.blueprint.arithmetic import Arithmetic, Bilinear
from gdldsl.blueprint.ends import AtEnd
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sums import Combination


def needs_both_orders(blueprint: Blueprint, rows: str) -> bool:
    """Whether `rows` are undirected, and some output on them may change if the ends are swapped.

    `dot(source(h, E), target(h, E))` cannot, nor can arithmetic on it or on inputs.
    """
    stages = {stage.name: stage for stage in blueprint.stages}

    @cache
    def is_ordered(name: str) -> bool:
        if name not in stages or all(site.rows != rows for site in stages[name].built):
            return False
        operation = stages[name].operation
        if isinstance(operation, Bilinear):
            x, y = map(blueprint.operations.get, operation.operands)
            if isinstance(x, AtEnd) and isinstance(y, AtEnd) and x.x == y.x and x.end != y.end:
                return False
        is_plain = isinstance(operation, Arithmetic | Combination)
        return not is_plain or any(map(is_ordered, operation.operands))

    sources = (output.source for output in blueprint.outputs if output.site.rows == rows)
    return blueprint.edges[rows].undirected and any(map(is_ordered, sources))
