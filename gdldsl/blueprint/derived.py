"""Which outputs are derivatives of which others, as forces are of an energy."""

from dataclasses import dataclass

from gdldsl.blueprint.derivatives import Gradient, Stress
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.scales import Combination, Pool


@dataclass(frozen=True)
class Derived:
    """The output `name` is `factor` times the `operation` on the output `of`."""

    name: str
    of: str
    operation: Gradient | Stress
    factor: float

    @property
    def by(self) -> str:
        """The input that varies."""
        return self.operation.operands[1]


def derived_outputs(blueprint: Blueprint) -> list[Derived]:
    """Derivatives by points come first, then by name, whatever the order of the statements."""
    operations = blueprint.operations
    output_of = {output.source: output.name for output in blueprint.outputs}

    def unscaled(name: str, stops: bool) -> tuple[str, float]:
        """The field of which `name` is a multiple; if it `stops`, the first that is an output."""
        operation = operations.get(name)
        is_multiple = isinstance(operation, Combination) and operation.is_multiple
        if not is_multiple or (stops and name in output_of):
            return name, 1.0
        assert isinstance(operation, Combination)
        inner, factor = unscaled(operation.terms[0].field, stops)
        return inner, factor * operation.terms[0].coefficient

    found = []
    for output in blueprint.outputs:
        name, outside = unscaled(output.source, stops=False)
        if isinstance(operation := operations.get(name), Gradient | Stress):
            scalar, inside = unscaled(operation.operands[0], stops=True)
            if scalar in output_of and outside * inside:
                found.append(Derived(output.name, output_of[scalar], operation, outside * inside))
    points = {field.name for field in blueprint.inputs if isinstance(field.typed.type, Point)}
    return sorted(found, key=lambda each: (each.by not in points, each.name))


def summed_sets(blueprint: Blueprint) -> dict[str, str]:
    """For each differentiated output that is a sum over a set, and so grows with it, that set."""
    operations = blueprint.operations

    def summed(name: str) -> list[str]:
        operation = operations.get(name)
        if isinstance(operation, Combination):
            return [rows for term in operation.terms for rows in summed(term.field)]
        over = operation.over if isinstance(operation, Pool) and operation.by == "sum" else ()
        return [rows for rows in blueprint.sets if rows in over]

    differentiated = {derived.of for derived in derived_outputs(blueprint)}
    return {
        output.name: sets[-1]
        for output in blueprint.outputs
        if output.name in differentiated and not output.site.domains
        if (sets := summed(output.source))
    }
