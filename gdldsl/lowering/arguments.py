"""The opening of the model's `forward`: it checks the arguments and prepares sets and graphs."""

import functools
from collections.abc import Callable, Hashable, Mapping

from gdldsl import ir
from gdldsl.algebra.grids import ConvolvedGrid, scales, side_multiples, sides_name
from gdldsl.blueprint.axes import Scale
from gdldsl.blueprint.causality import prefix_axes
from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.inputs import unsized
from gdldsl.blueprint.localities import Nearest, Radius
from gdldsl.blueprint.model import Blueprint, Input, Output
from gdldsl.blueprint.names import batch_argument
from gdldsl.blueprint.orders import needs_both_orders
from gdldsl.blueprint.wiring import Filter, Relation
from gdldsl.ir.terms import Attribute, Infix, Keyed, Lookup, Name, Term, apply
from gdldsl.lowering.boundary import Rearrangement, at_any_size, classes_of, sides_of

LIKE = Name("self._like")  # an empty buffer, which has the model's dtype and device
DTYPE, DEVICE = Attribute(LIKE, "dtype"), Attribute(LIKE, "device")


class Arguments:
    """Each structure is prepared once, when a stage first asks for it."""

    def __init__(
        self, blueprint: Blueprint, grids: Mapping[str, ConvolvedGrid], module: ir.Module
    ) -> None:
        self.blueprint, self.domains, self.grids = blueprint, blueprint.lookup, grids
        self.module, self.inputs = module, {field.name: field for field in blueprint.inputs}
        self._prepared: dict[Hashable, ir.Value] = {}
        self._sizes: dict[str | None, ir.Value] = {}  # of the rows that inputs are on
        self._given = {name: self._input(field) for name, field in self.inputs.items()}
        for name in blueprint.edges:
            self._declare(name, Infix("|", Name("Tensor"), Name("Graph")))
        for name in blueprint.sets:
            self._declare(batch_argument(name), Name("Tensor"), optional=True)
        self._declare("num_samples", Name("int"), optional=True)
        self.prefixes = {
            grid: axis
            for grid, axis in prefix_axes(blueprint).items()
            if not self.domains.is_any_size(grid)
            and any(grid in f.site.axes for f in blueprint.inputs)
        }
        for field in blueprint.inputs:
            if prefix := self._prefix(field):
                x = self._given[field.name]
                term = apply("continued", field.name, x, *prefix)
                self._given[field.name] = self._open(
                    f"whole_{field.name}", ir.runtime(term, x.type, 0)
                )
        derivatives = blueprint.built_operations
        self._tracked = {
            n for d in derivatives if isinstance(d, Derivative) for n in d.operands[1:]
        }
        module.takes_derivatives = bool(self._tracked)
        for field in blueprint.inputs:
            if field.site.rows not in blueprint.edges:
                self._check(field, self._sizes.get(field.site.rows))
        for rows in filter(None, list(self._sizes)):
            self.owners(rows, self.domains.parent(rows))
        for field in blueprint.inputs:
            if field.site.rows in blueprint.edges:
                self._check(field, self.count(field.site.rows))

    def way_in(self, field: Input | Output) -> Rearrangement[ir.Size]:
        return at_any_size(self.domains, field.site, field.typed, isinstance(field, Output))

    def rearranged(self, x: ir.Value, way: Rearrangement[ir.Size]) -> ir.Value:
        def reshaped(x: ir.Value, shape: tuple[ir.Size, ...]) -> ir.Value:
            sizes = [self.extent(size) for size in shape]
            return x if x.shape[1:] == shape else ir.resized(ir.Reshape, x, sizes)

        moving = [i for i in way.order if way.before[i] != 1]
        if moving != sorted(moving):
            x = ir.Permute(way.order)(reshaped(x, way.before))
        return reshaped(x, way.end)

    def operand(self, name: str) -> ir.Value:
        """The input `name`, in the layout of the stages."""
        key = name, self.inputs[name].part.site
        if key not in self.module.values:
            x = self.rearranged(self._given[name], self.way_in(self.inputs[name]))
            if isinstance(kind := self.inputs[name].typed.type, Category) and kind.missing:
                (classes,) = self.domains.components(kind)
                x = ir.runtime(apply("absent_as_last", name, x, classes), x.type)
            if name in self._tracked:
                x = ir.runtime(apply(Attribute(ir.DERIVATIVES, "tracked"), x), x.type, 0)
            self.module.values[key] = self._open(name, x)
        return self.module.values[key]

    def cropped(self, y: ir.Value, output: Output) -> ir.Value:
        """As long as the inputs were, where those may be a prefix."""
        if prefix := self._prefix(output):
            axis, length, _ = prefix
            return ir.like(y, apply(Attribute(y, "narrow"), axis, 0, length), 0)
        return y

    def extent(self, size: ir.Size) -> int | ir.Value:
        """A size that is made of the sides of grids, as the model finds it."""
        if isinstance(size, int):
            return size
        sums: list[Term] = []
        for symbols, factor in reversed(size.terms):
            factors: list[Term] = [] if symbols and factor == 1 else [factor]
            factors += map(self._side, symbols)
            sums.append(functools.reduce(functools.partial(Infix, "*"), factors))
        return ir.integer(size, functools.reduce(functools.partial(Infix, "+"), sums))

    def shape(self, name: str, scale: Scale) -> ir.Value:
        grid = self.grids[name]
        if grid.grid.shape:
            return ir.runtime(grid.shape(scale), ir.Structure("Shape", grid.shape(scale)))
        return self._sides(name, grid.sampling(scale).strides)

    def count(self, rows: str | None) -> ir.Value:
        def counted() -> ir.Value:
            if rows is None:
                tops = [batch_argument(n) for n, d in self.blueprint.sets.items() if not d.within]
                batches = Keyed(tuple((name, self._given[name]) for name in tops))
                term = apply("count_samples", self._given["num_samples"], batches)
                return ir.runtime(term, _count_of(None), checks=True)
            if rows in self.blueprint.edges:
                segments = ir.End("source")(self.edges(rows))
            else:
                segments = self.owners(rows, self.domains.parent(rows))
            sizes = Attribute(Attribute(segments, "index"), "shape")
            return ir.integer(ir.rows_of(rows), Lookup(sizes, 0))

        return self._sizes.get(rows) or self._once(rows, f"num_{rows or 'samples'}", counted)

    def owners(self, rows: str | None, owner: str | None) -> ir.Value:
        """For each of `rows`, its element of `owner`. None is the sample."""

        def found() -> ir.Value:
            gives = ir.Structure("Segments", (ir.rows_of(rows), ir.rows_of(owner)))
            if rows == owner or rows is None:
                each = apply("torch.arange", self.count(rows), device=DEVICE)
                return ir.runtime(apply("Segments", each, self.count(rows)), gives)
            if edges := self.domains.edges(rows):
                steps = ir.End("source")(self.edges(rows)), self.owners(edges.source, None)
                return ir.runtime(apply("through", *steps), gives)
            parent, batch = self.domains.parent(rows), batch_argument(rows)
            if parent != owner:
                steps = self.owners(rows, parent), self.owners(parent, owner)
                return ir.runtime(apply("through", *steps), gives)
            sizes = self._sizes.get(rows), self.count(parent)
            term = apply("set_owners", batch, self._given[batch], *sizes, LIKE)
            return ir.runtime(term, gives, checks=True)

        return self._once((rows, owner), f"{rows or 'sample'}_to_{owner or 'sample'}", found)

    def edges(self, name: str) -> ir.Value:
        """The graph as it is declared."""
        return self.graph(Relation(name, *self.blueprint.edges[name].ends, backwards=False))

    def graph(self, relation: Relation) -> ir.Value:
        name, ends = relation.edges, (relation.sender, relation.receiver)
        gives = ir.Structure("Graph", tuple(map(ir.rows_of, (name, *ends))))
        declared = self.blueprint.edges[name].ends
        if relation in self._prepared:
            return self._prepared[relation]
        if relation.backwards:
            forwards = self.graph(Relation(name, ends[1], ends[0], backwards=False))
            term, hint = apply(Attribute(forwards, "reversed")), f"{name}_reversed"
        elif declared != ends:
            owners = map(self.owners, declared, ends)
            term, hint = apply(Attribute(self.edges(name), "coarsened"), *owners), f"{name}_coarse"
        else:
            cache = self.module.model.add(ir.Member(f"_{name}_cache", apply("GraphCache", name)))
            samples = [self.owners(end, None) for end in ends]
            term = apply(cache, self._given[name], *map(self.count, ends))
            is_asked = name in self.blueprint.queries
            if is_asked and needs_both_orders(self.blueprint, name):
                term = apply("in_both_orders", term)
            graph = self._once(relation, name, lambda: ir.runtime(term, gives))
            check = apply("check_within_samples", name, graph, *samples)
            self._open("checked", ir.runtime(check, ir.Several(()), checks=True))
            if self.blueprint.edges[name].undirected and not is_asked:
                check = apply("check_both_ways", name, self._given[name])
                self._open("checked", ir.runtime(check, ir.Several(()), checks=True))
            return graph
        return self._once(relation, hint, lambda: ir.runtime(term, gives))

    def neighbours(self, relation: Relation) -> ir.Value:
        search = relation.search
        assert search

        def found() -> ir.Value:
            points, *cell = map(self.operand, search.inputs)
            rows = self.inputs[search.points].site.rows
            k = search.k if isinstance(search, Nearest) else None
            by = (search.r, search.cell) if isinstance(search, Radius) else (k, None)
            operation = ir.Search(relation.edges, search.points, search.call, *by)
            near = operation(points, self.owners(rows, None), *cell)
            return ir.runtime(apply(Attribute(near, "to"), DTYPE), near.type)

        return self._once((relation.edges, search), relation.edges, found)

    def laplacian(self, where: Filter) -> ir.Value:
        """On a coarser set, the weights of the edges between two elements add up, as masses do."""
        spectrum, rows = where.spectrum, where.rows

        def built() -> ir.Value:
            given: dict[str, Term] = {}
            for role, name in (("weights", spectrum.weights), ("mass", spectrum.mass)):
                if name:
                    given[role] = apply(Attribute(self.operand(name), "to"), DTYPE)
            if spectrum.mass and (fine := self.inputs[spectrum.mass].site.rows) != rows:
                given["mass"] = apply("parent_mass", given["mass"], self.owners(fine, rows))
            named = spectrum.edges, spectrum.weights, spectrum.mass
            names = tuple(name or spectrum.edges for name in named)
            graph = self.graph(Relation(spectrum.edges, rows, rows, backwards=False))
            given["normalized"] = spectrum.laplacian == "normalized" or None
            term = apply("laplacian_of", names, graph, self.owners(rows, None), LIKE, **given)
            sizes = ir.rows_of(spectrum.edges), ir.rows_of(rows)
            return ir.runtime(term, ir.Structure("Laplacian", sizes))

        return self._once(where, f"{spectrum.edges}_laplacian", built)

    def harmonics(self, sphere: str, hint: str, constructor: Term) -> ir.Value:
        """All stages share the tables that `constructor` makes."""

        def made() -> ir.Value:
            tables = self.module.model.add(ir.Member(f"_{hint}", constructor))
            shape = self.shape(sphere, ())
            gives = ir.Structure("Harmonics", ir.sizes_of(shape.type, "Shape"))
            return ir.runtime(apply(tables, shape), gives)

        return self._once((sphere, constructor), hint, made)

    def pairs(self, rows: str) -> ir.Value:
        pairs, triples = (ir.unknown(ir.Symbol(kind, rows)) for kind in ("pairs", "triples"))
        gives = ir.Structure("NodePairs", (pairs, ir.rows_of(rows), triples))
        term = apply("pairs_within", rows, self.owners(rows, None))
        return self._once(gives, f"pairs_of_{rows}", lambda: ir.runtime(term, gives))

    def _prefix(self, field: Input | Output) -> tuple[int, ir.Value, int] | None:
        """The axis of the field along which it may be shorter, its length, and the grid's side."""
        name = self.domains.grid_of(field.site)
        if name is None or name not in self.prefixes:
            return None
        shape = self.domains.grid(name).shape
        axis, side = self.prefixes[name] - len(shape), shape[self.prefixes[name]]

        def measured() -> ir.Value:
            term = apply("prefix_length", self._given[field.name], axis, side)
            return ir.runtime(term, ir.Structure("int", (side,)))

        return axis, self._once((name, axis), f"{name}_length", measured), side

    def _side(self, side: ir.Symbol) -> Term:
        held = (
            self.grids[side.name].sampling(s).strides for s in scales(self.blueprint, side.name)
        )
        strides = next(s for s in held if s[side.axis] == side.stride) if side.stride > 1 else ()
        return Lookup(self._sides(side.name, strides), side.axis)

    def _sides(self, grid: str, strides: tuple[int, ...] = ()) -> ir.Value:
        gives = ir.Structure("Shape", sides_of(self.domains, grid, strides))
        is_coarse = max(strides, default=1) > 1

        def measured() -> ir.Value:
            if is_coarse:
                return ir.runtime(apply("coarser", self._sides(grid), strides), gives)
            field = next((f for f in self.inputs.values() if grid in f.site.axes), None)
            if field is None:
                raise unsized(grid)
            multiples = side_multiples(self.blueprint, self.grids[grid])
            term = apply(
                "grid_shape",
                field.name,
                self._given[field.name],
                axes=len(self._given[field.name].shape),
                dims=self.domains.dimensions(grid),
                multiples=multiples if max(multiples) > 1 else None,
            )
            return ir.runtime(term, gives, checks=True)

        return self._once(
            gives, f"{grid}_shape" + (f"_{sides_name(strides)}" if is_coarse else ""), measured
        )

    def _input(self, field: Input) -> ir.Value:
        shape = (ir.rows_of(field.site.rows), *self.way_in(field).start)
        declared = ir.TensorType(shape, is_index=isinstance(field.typed.type, Category))
        return self.module.take(field.name, declared, ir.Argument(Name("Tensor")))

    def _declare(self, name: str, annotation: Term, optional: bool = False) -> None:
        argument = ir.Argument(annotation, optional)
        self._given[name] = self.module.take(name, ir.Structure("Argument"), argument)

    def _check(self, field: Input, rows: ir.Value | None) -> None:
        """`rows` is their number, if something else has settled it."""
        on, x = field.site.rows, self._given[field.name]
        shape = tuple(map(self.extent, x.shape[1:]))
        expected: Term = DTYPE
        check = "check_numbers"
        if isinstance(field.typed.type, Category):
            check, expected = "check_positions", self.extent(classes_of(self.domains, field.typed))
            if field.typed.type.missing:
                expected = Name("None")  # `operand` checks the range
        stated = rows or (self._given["num_samples"] if on is None else None)
        term = apply(check, field.name, x, shape, expected, rows=stated)
        counted = self._open(f"num_{on or 'samples'}", ir.runtime(term, _count_of(on), checks=True))
        if rows is None:
            self._sizes[on] = counted

    def _once(self, key: Hashable, hint: str, make: Callable[[], ir.Value]) -> ir.Value:
        if key not in self._prepared:
            self._prepared[key] = self._open(hint, make())
        return self._prepared[key]

    def _open(self, hint: str, value: ir.Value) -> ir.Value:
        if value.owner is None:
            self.module.model.let(hint, value, at=len(self.module.opening))
            self.module.opening.add(value)
        return value


def _count_of(rows: str | None) -> ir.Structure:
    return ir.Structure("int", (ir.rows_of(rows),))
