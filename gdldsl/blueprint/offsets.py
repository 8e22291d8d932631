"""Which sums get a constant for each kind of element, as an energy does for each species."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING

from gdldsl.blueprint.arithmetic import Function
from gdldsl.blueprint.base import Label
from gdldsl.blueprint.field_types import Category, Point
from gdldsl.blueprint.origins import follows
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Pool
from gdldsl.blueprint.signs import is_invariant
from gdldsl.blueprint.sums import Combination
from gdldsl.diagnostics import Code, Refusal, listing

if TYPE_CHECKING:
    from gdldsl.blueprint.model import Blueprint, Output


@dataclass(frozen=True)
class Kinds:
    """The values of some categories on `rows`, one category after another. With none, one kind."""

    rows: str
    classes: dict[str, tuple[Label, ...]]

    @property
    def firsts(self) -> dict[str, int]:
        """Where the kinds of each category begin."""
        starts = accumulate(map(len, self.classes.values()), initial=0)
        return dict(zip(self.classes, starts, strict=False))

    @property
    def count(self) -> int:
        return sum(map(len, self.classes.values())) or 1


def offset_kinds(blueprint: "Blueprint") -> dict[str, Kinds]:
    """For each output that has offsets: an invariant that is a sum over a set with points."""
    found = {}
    for output in blueprint.outputs:
        if summed := _summed(blueprint, output):
            pool, rows = summed
            found[output.name] = kinds_of(blueprint, output, rows, pool.offsets)
    return found


def kinds_of(
    blueprint: "Blueprint", output: "Output", rows: str, names: Iterable[str] | None = None
) -> Kinds:
    """By default, of the categories that `output` reads; of all, if it reads none.

    They stand in the order of their names, so that of the statements does not matter.
    """
    classes = categories_on(blueprint, rows)
    if names is None:
        read = {output.source}
        for stage in reversed(blueprint.stages):
            if stage.name in read:
                read.update(stage.operation.operands)
        names = read & classes.keys() or classes
    return Kinds(rows, {name: classes[name] for name in sorted(names)})


def categories_on(blueprint: "Blueprint", rows: str) -> dict[str, tuple[Label, ...]]:
    """The inputs that give each element one listed value which no symmetry moves, with those."""
    return {
        field.name: blueprint.lookup.classes(kind)
        for field in blueprint.inputs
        if field.site == Site(rows=rows) and not field.typed.channels
        if isinstance(kind := field.typed.type, Category)
        if not (kind.domain or kind.missing or kind.other)
    }


def check_offsets(blueprint: "Blueprint") -> None:
    """Raises Refusal, about the stage, for an `offsets=` that could have no effect."""
    summed = {o.source: found[1] for o in blueprint.outputs if (found := _summed(blueprint, o))}
    for stage in blueprint.stages:
        if not isinstance(stage.operation, Pool) or stage.operation.offsets is None:
            continue
        if stage.name not in summed:
            message = "only a `scalar` output that is this sum, over a set with points, has offsets"
            raise Refusal(Code.CALL_ARGUMENTS, message, "remove `offsets`", stage.name)
        offered = categories_on(blueprint, summed[stage.name])
        if wrong := [name for name in stage.operation.offsets if name not in offered]:
            raise Refusal(
                Code.MISMATCH,
                f"`{wrong[0]}` is no input that gives each of `{summed[stage.name]}` one category "
                "with fixed classes",
                f"name {listing(offered, 'or')}" if offered else "remove `offsets`",
                stage.name,
            )


def _is_of_functions(blueprint: "Blueprint", name: str) -> bool:
    """Whether the field comes from a function, with no network added that could shift it."""
    stages = {stage.name: stage for stage in blueprint.stages}
    operation = stages[name].operation if name in stages else None
    terms = operation.operands if isinstance(operation, Combination) else ()
    is_free = any(term in stages and stages[term].projects_to for term in terms)
    return not is_free and follows(blueprint.stages, name, Function)


def _pool_of(blueprint: "Blueprint", name: str) -> Pool | None:
    """The sum that the field is, apart from any prior that is pooled by itself."""
    operations = blueprint.operations
    operation = operations.get(name)
    if isinstance(operation, Combination) and not operation.constant:
        pools = [_pool_of(blueprint, term) for term in operation.operands]
        others = [p for p in pools if not (p and _is_prior(blueprint, p.x))]
        return others[0] if len(others) == 1 < len(pools) else None
    return operation if isinstance(operation, Pool) and operation.by == "sum" else None


def _is_prior(blueprint: "Blueprint", name: str) -> bool:
    """Or a sum of such."""
    operation = blueprint.operations.get(name)
    if isinstance(operation, Combination):
        return all(_is_prior(blueprint, term) for term in operation.operands)
    return isinstance(operation, Prior)


def _summed(blueprint: "Blueprint", output: "Output") -> tuple[Pool, str] | None:
    pool = _pool_of(blueprint, output.source)
    if pool is None or output.site.domains or not is_invariant(output.typed):
        return None
    if pool.offsets is None and _is_of_functions(blueprint, pool.x):
        return None  # a fitted constant could make a sum of positive terms negative
    rows = pool.arrivals(blueprint.context(), output.site)[0].site.rows
    types = (field.typed.type for field in blueprint.inputs if field.site == Site(rows=rows))
    return (pool, rows) if rows and any(isinstance(each, Point) for each in types) else None
