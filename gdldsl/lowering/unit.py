"""Builds one class of the plan. It asks for what it needs, and its caller supplies that."""

import keyword
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gdldsl.algebra.grids import ConvolvedGrid
from gdldsl.blueprint.localities import Search
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Filter, Relation
from gdldsl.lowering.plan import Binding, ModuleClass, call, user


class Namer:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)

    def fresh(self, hint: str) -> str:
        name, count = f"{hint}_" if keyword.iskeyword(hint) else hint, 1
        while name in self.taken:
            count += 1
            name = f"{hint}_{count}"
        self.taken.add(name)
        return name


@dataclass(frozen=True)
class Need:
    """Something that a `forward` takes. `hint` suggests a name for it."""

    hint: str
    annotation: ClassVar[str] = "Tensor"


@dataclass(frozen=True)
class Operand(Need):
    name: str
    site: Site


@dataclass(frozen=True)
class Variable(Need):
    """A local variable of the caller."""


@dataclass(frozen=True)
class SharedRays(Variable):
    annotation: ClassVar[str] = "EdgeEmbedding"


@dataclass(frozen=True)
class Neighbours(Need):
    search: Search
    annotation: ClassVar[str] = "Neighbourhood"


@dataclass(frozen=True)
class Count(Need):
    rows: str | None
    annotation: ClassVar[str] = "int"


@dataclass(frozen=True)
class Owners(Need):
    """For each of `rows`, its element of `owner`; None is the sample."""

    rows: str | None
    owner: str | None
    annotation: ClassVar[str] = "Segments"


@dataclass(frozen=True)
class Links(Need):
    relation: Relation
    annotation: ClassVar[str] = "Graph"


@dataclass(frozen=True)
class Operator(Need):
    filter: Filter
    annotation: ClassVar[str] = "Laplacian"


@dataclass(frozen=True)
class Paired(Need):
    rows: str
    annotation: ClassVar[str] = "NodePairs"


@dataclass(frozen=True)
class GridShape(Need):
    """The sizes of a grid of any size, of which every `stride`-th cell is held."""

    grid: str
    stride: int
    annotation: ClassVar[str] = "Shape"


def site_name(site: Site) -> str:
    return "_".join(site.domains) or "sample"


def without_unused(steps: Sequence[Binding], after: str) -> list[Binding]:
    """`steps`, with no name for those that neither a later one nor the code `after` reads."""
    read, kept = set(re.findall(r"\w+", after)), []
    for step in reversed(steps):
        kept.append(step if read & set(step.name.split(", ")) else step._replace(name=""))
        read.update(re.findall(r"\w+", step.code))
    return kept[::-1]


class Unit:
    """It works on each of the convolved `grids` at one of `scales`, by default the finest."""

    def __init__(
        self, grids: Mapping[str, ConvolvedGrid], scales: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.grids, self.scales = grids, scales
        self.variables, self.attributes = Namer(["self"]), Namer()
        self.known: dict[Need, str] = {}
        self.parameters: list[Need] = []
        self.constructor: list[str] = []
        self.members: list[Binding] = []
        self.steps: list[Binding] = []

    def get(self, need: Need) -> str:
        if need not in self.known:
            self.known[need] = self._supply(need)
        return self.known[need]

    def _supply(self, need: Need) -> str:
        self.parameters.append(need)
        return self.variable(need.hint)

    def count(self, rows: str | None) -> str:
        return self.get(Count(f"num_{rows or 'samples'}", rows))

    def owners(self, rows: str | None, owner: str | None) -> str:
        return self.get(Owners(f"{rows or 'sample'}_to_{owner or 'sample'}", rows, owner))

    def graph(self, relation: Relation) -> str:
        return self.get(Links(relation.edges + "_reversed" * relation.backwards, relation))

    def laplacian(self, where: Filter) -> str:
        return self.get(Operator(f"{where.spectrum.edges}_laplacian", where))

    def pairs(self, rows: str) -> str:
        return self.get(Paired(f"pairs_of_{rows}", rows))

    def scale(self, grid: str) -> tuple[int, ...]:
        return self.scales.get(grid, ())

    def shape(self, name: str, scale: tuple[int, ...] | None = None) -> str:
        grid, scale = self.grids[name], self.scale(name) if scale is None else scale
        if grid.grid.shape:
            return repr(grid.shape(scale))
        stride = grid.sampling(scale).stride
        return self.get(GridShape(f"{name}_shape" + f"_{stride}" * (stride > 1), name, stride))

    def cells(self, name: str, scale: tuple[int, ...] | None = None) -> str:
        """The number of cells that are held."""
        grid, shape = self.grids[name], self.shape(name, scale)
        if grid.grid.shape:
            return str(math.prod(grid.shape(self.scale(name) if scale is None else scale)))
        return f"{shape}[0]" if grid.grid.dimensions == 1 else call("math.prod", shape)

    def spread(self, code: str, source: str | None, target: str | None) -> str:
        """Values on the rows `source`, given to the rows `target` within them."""
        return code if source == target else call("gather", code, self.owners(target, source))

    def variable(self, hint: str) -> str:
        return user(self.variables.fresh(hint))

    def let(self, hint: str, code: str, comment: str = "") -> str:
        self.steps.append(Binding(self.variable(hint), code, comment))
        return self.steps[-1].name

    def share(self, variable: str, kind: type[Variable] = Variable) -> Variable:
        """Lets the units that this one calls ask for one of its variables."""
        need = kind(variable.removeprefix(user("")))
        self.known[need] = variable
        return need

    def member(self, hint: str, code: str) -> str:
        self.members.append(Binding(self.attributes.fresh(hint), code))
        return f"self.{self.members[-1].name}"

    def arguments_for(self, callee: "Unit") -> list[str]:
        return [self.get(need) for need in callee.ordered_parameters()]

    def ordered_parameters(self) -> list[Need]:
        return sorted(self.parameters, key=lambda need: need.annotation != "Tensor")

    def finish(self, summary: str, results: Sequence[str]) -> ModuleClass:
        several = len(results) > 1
        parameters = (f"{self.known[p]}: {p.annotation}" for p in self.ordered_parameters())
        result = ", ".join(results)
        steps = [step for step in without_unused(self.steps, result) if step.name]
        if steps and steps[-1].name == result and not steps[-1].loop:
            result = steps.pop().code
        return ModuleClass(
            name="",
            summary=summary,
            details=(),
            attributes=(),
            constructor=("self", *self.constructor),
            members=tuple(self.members),
            parameters=("self", *parameters),
            returns=f"tuple[{', '.join(['Tensor'] * len(results))}]" if several else "Tensor",
            paragraphs=(tuple(steps),),
            result=result,
        )
