"""The opening of the model's `forward`: it checks the arguments and prepares sets and graphs."""

from gdldsl.algebra.grids import side_multiple
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.inputs import unsized
from gdldsl.blueprint.localities import Radius, Search
from gdldsl.blueprint.model import Input, Output
from gdldsl.blueprint.names import batch_argument
from gdldsl.blueprint.wiring import Filter, Relation
from gdldsl.lowering import boundary
from gdldsl.lowering.plan import Binding, as_tuple, call, quoted, user
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import (
    Count,
    GridShape,
    Links,
    Need,
    Neighbours,
    Operand,
    Operator,
    Owners,
    Paired,
    Unit,
)

LIKE = "self._like"  # an empty buffer, which has the model's dtype and device
DERIVATIVES = "_derivatives"


class ModelUnit(Unit):
    """Has no caller to ask, so it derives what its stages need from its arguments."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.group.grids, {})
        self.program, self.domains, blueprint = program, program.domains, program.blueprint
        self.inputs = {field.name: field for field in blueprint.inputs}
        batches = list(map(batch_argument, blueprint.sets))
        self.variables.taken |= {*self.inputs, *blueprint.edges, *batches, "num_samples"}
        self.signature = [
            *(f"{user(name)}: Tensor" for name in self.inputs),
            *(f"{user(name)}: Tensor | Graph" for name in blueprint.edges),
            "*",
            *(f"{user(name)}: Tensor | None = None" for name in batches),
            "num_samples: int | None = None",
        ]
        derivatives = (s.operation for s in blueprint.stages if s.built)
        self.tracked = {n for d in derivatives if isinstance(d, Derivative) for n in d.operands[1:]}
        self.opening: list[Binding] = []
        self.sizes: dict[str | None, str] = {}  # of the rows that inputs are on
        for field in self.inputs.values():
            if not self.domains.edges(field.site.rows):
                self._check(field)
        for rows in filter(None, list(self.sizes)):
            self.owners(rows, self.domains.parent(rows))
        for field in self.inputs.values():
            if self.domains.edges(field.site.rows):
                self._check(field, self.count(field.site.rows))

    def _open(self, hint: str, code: str) -> str:
        self.opening.append(Binding(self.variable(hint), code))
        return self.opening[-1].name

    def _spelling(self, grid: str) -> tuple[str, str]:
        cells = self.cells(grid)
        return cells if self.domains.dimensions(grid) == 1 else f"*{self.shape(grid)}", cells

    def inwards(self, field: Input | Output) -> boundary.Rearrangement:
        logits = isinstance(field, Output)
        return boundary.inwards(self.domains, field.site, field.typed, logits, self._spelling)

    def _grid_shape(self, need: GridShape) -> str:
        if need.stride > 1:
            return call("coarser", self.shape(need.grid), need.stride)
        grid = self.grids[need.grid]
        field = next(
            (field for field in self.inputs.values() if need.grid in field.site.axes), None
        )
        if field is None:
            raise unsized(need.grid)
        axes = 1 + len(self.domains.shape(field.site, field.typed))
        multiple = side_multiple(self.program.blueprint, grid)
        sizes = {
            "axes": axes,
            "dims": grid.grid.dims,
            "multiple": multiple * (multiple > 1) or None,
        }
        return call("grid_shape", quoted(field.name), user(field.name), **sizes)

    def _check(self, field: Input, rows: str | None = None) -> None:
        kind, on = field.typed.type, field.site.rows
        sizes = self.inwards(field).start
        shape = as_tuple(sizes)
        if len(sizes) == 1 and str(sizes[0]).startswith("*"):
            shape = str(sizes[0])[1:]
        check, expected = "check_numbers", f"{LIKE}.dtype"
        if isinstance(kind, Category):
            check, expected = "check_positions", self.program.classes_of(self, kind)
        rows = rows or self.sizes.get(on)
        given = rows or ("num_samples" if on is None else None)
        code = call(check, quoted(field.name), user(field.name), shape, expected, rows=given)
        if rows is None:
            self.sizes[on] = self.variable(f"num_{on}") if on else "num_samples"
        self.opening.append(Binding("" if rows else self.sizes[on], code))

    def _supply(self, need: Need) -> str:
        if isinstance(need, Operand):
            code = self.inwards(self.inputs[need.name]).code(user(need.name))
            code = call(f"{DERIVATIVES}.tracked", code) if need.name in self.tracked else code
            if code != user(need.name):
                self.opening.append(Binding(user(need.name), code))
            return user(need.name)
        if isinstance(need, GridShape):
            return self._open(need.hint, self._grid_shape(need))
        if isinstance(need, Neighbours):
            return self._open(need.hint, self._search(need.search))
        if isinstance(need, Operator):
            return self._open(need.hint, self._laplacian(need.filter))
        if isinstance(need, Paired):
            samples = self.owners(need.rows, None)
            return self._open(need.hint, call("pairs_within", quoted(need.rows), samples))
        if isinstance(need, Count):
            return self._count(need)
        if isinstance(need, Owners):
            return self._open(need.hint, self._owners(need.rows, need.owner))
        assert isinstance(need, Links)
        return self._graph(need.relation)

    def _search(self, search: Search) -> str:
        ports = self.program.context.ports(search.inputs)
        points, *cell = (self.get(self.program.operand(port.name, port.site)) for port in ports)
        arguments = quoted(search.points), points, self.owners(ports[0].site.rows, None)
        if isinstance(search, Radius):
            near = call("within_radius", *arguments, search.r, *cell)
        else:
            near = call("nearest_points", *arguments, search.k)
        return call("rounded_steps", near, f"{LIKE}.dtype")

    def _laplacian(self, where: Filter) -> str:
        """On a coarser set, the weights of the edges between two elements add up, as masses do."""
        spectrum, rows, given = where.spectrum, where.rows, {}
        for role, name in (("weights", spectrum.weights), ("mass", spectrum.mass)):
            for port in self.program.context.ports(filter(None, [name])):
                values = self.get(self.program.operand(port.name, port.site))
                given[role] = f"{values}.to({LIKE}.dtype)"
                if role == "mass" and port.site.rows != rows:
                    given[role] = call(
                        "parent_mass", given[role], self.owners(port.site.rows, rows)
                    )
        names = (
            name or spectrum.edges for name in (spectrum.edges, spectrum.weights, spectrum.mass)
        )
        graph = self.graph(Relation(spectrum.edges, rows, rows, backwards=False))
        arguments = as_tuple(list(map(quoted, names))), graph, self.owners(rows, None), LIKE
        normalized = spectrum.laplacian == "normalized" or None
        return call("laplacian_of", *arguments, **given, normalized=normalized)

    def _count(self, need: Count) -> str:
        rows = need.rows
        if rows in self.sizes:
            return self.sizes[rows]
        if rows is None:
            tops = [
                batch_argument(n) for n, d in self.program.blueprint.sets.items() if not d.within
            ]
            batches = "{" + ", ".join(f"{quoted(name)}: {user(name)}" for name in tops) + "}"
            self.opening.append(
                Binding("num_samples", call("count_samples", "num_samples", batches))
            )
            return "num_samples"
        if self.domains.edges(rows):
            return self._open(need.hint, f"{self._edges(rows)}.source.index.shape[0]")
        owners = self.owners(rows, self.domains.parent(rows))
        return self._open(need.hint, f"{owners}.index.shape[0]")

    def _owners(self, rows: str | None, owner: str | None) -> str:
        if rows == owner or rows is None:
            count = self.count(rows)
            return call("Segments", call("torch.arange", count, device=f"{LIKE}.device"), count)
        if edges := self.domains.edges(rows):
            return call("through", f"{self._edges(rows)}.source", self.owners(edges.source, None))
        parent, batch = self.domains.parent(rows), batch_argument(rows)
        if parent != owner:
            return call("through", self.owners(rows, parent), self.owners(parent, owner))
        size, total = self.sizes.get(rows), self.count(parent)
        return call("set_owners", quoted(batch), user(batch), size, total, f"{LIKE}.device")

    def _edges(self, name: str) -> str:
        edges = self.domains.edges(name)
        assert edges is not None
        return self.graph(Relation(name, *edges.ends, backwards=False))

    def _graph(self, relation: Relation) -> str:
        name, sender, receiver = relation.edges, relation.sender, relation.receiver
        if relation.backwards:
            forwards = self.graph(Relation(name, receiver, sender, backwards=False))
            return self._open(f"{name}_reversed", f"{forwards}.reversed()")
        edges = self.domains.edges(name)
        assert edges is not None
        if edges.ends != (sender, receiver):
            ends = map(self.owners, edges.ends, (sender, receiver))
            return self._open(f"{name}_coarse", call(f"{self._edges(name)}.coarsened", *ends))
        cache = self.member(f"_{name}_cache", call("GraphCache", quoted(name)))
        samples = [self.owners(end, None) for end in edges.ends]
        graph = self._open(f"{name}_graph", call(cache, user(name), *map(self.count, edges.ends)))
        self.opening.append(
            Binding("", call("check_within_samples", quoted(name), graph, *samples))
        )
        return graph
