"""Filters on a sphere: to its harmonics, a tied map for each degree, and back.

A rotation mixes only the harmonics of one degree, and a mirror keeps each, up to a sign. So any
map of the features serves, with a vector's two potentials standing in for its components.
"""

from gdldsl import ir
from gdldsl.algebra.invariants import has_maps
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import apply
from gdldsl.lowering.maps.cells import cell_axis, grids_of, without_cells
from gdldsl.lowering.maps.modules import Reach, Tied
from gdldsl.lowering.maps.spheres import tables
from gdldsl.lowering.scope import Scope
from gdldsl.runtime.layouts import Index, Layout


def tangent_rank(scope: Scope, layout: Layout) -> int:
    """How many indices are directions on the sphere that `layout` lies on; 0 off a sphere."""
    spheres = filter(scope.program.domains.sphere, grids_of(layout))
    names = [scope.program.group.components(name).name for name in spheres]
    return sum(index.name in names for index in layout.fibre)


class Harmonics:
    """Those of the sphere that `source` lies on. A fixed one has no more than its cells resolve."""

    def __init__(self, scope: Scope, source: Layout, reach: Reach) -> None:
        (self.name,), self.scope, self.source, self.reach = grids_of(source), scope, source, reach
        sphere = scope.program.domains.sphere(self.name)
        assert sphere
        self.sphere, self.modes = sphere, sphere.resolved(reach.modes[self.name][0])
        self.rank = tangent_rank(scope, source)

    def connects(self, target: Layout) -> bool:
        lowest = max(self.rank, tangent_rank(self.scope, target))
        if lowest > 1:
            message = f"the harmonics of `{self.name}` are of scalars and vectors, not of tensors"
            raise Refusal(Code.NOT_SUPPORTED, message, "use `local`, which takes them cell by cell")
        return lowest < self.modes and has_maps(*map(self._features, (self.source, target)))

    def of(self, x: ir.Value) -> ir.Value:
        """[rows, 2 * orders, *labels, degrees, features]. Vectors have no degree 0."""
        self.scope.note("A spectrum computes only the degrees that it keeps, by matrix products.")
        x = ir.moved(x, cell_axis(self.source) or 0, -2)
        shape = (*x.shape[:-2], 2 * self.modes, self.modes - self.rank, x.shape[-1])
        return ir.moved(self._transform("to_harmonics", x, shape, self.rank), -3, 1)

    def filtered(
        self, name: str, x: ir.Value, target: Layout, gain: float = 1.0, shared: bool = False
    ) -> ir.Value:
        """From what `of` gives to the cells of `target`. With `shared`, labels are a batch."""
        rank = tangent_rank(self.scope, target)
        if rank > self.rank:
            gives = ir.TensorType((*x.shape[:-2], self.modes - 1, x.shape[-1]))
            x = ir.runtime(apply("without_mean", x), gives, 0)
        degrees = Index("_degrees", self.modes - max(rank, self.rank))
        source, written = (
            side._replace(axes=(*(() if shared else side.axes), degrees))
            for side in map(self._features, (self.source, target))
        )
        tied = Tied(self.scope, source, written, self.reach, shared=False)
        y = ir.Linear(self.scope.member(name, *tied.pointwise(False, gain)))(x)
        y = ir.moved(y, 1, -3)
        shape = (*y.shape[:-3], self.scope.cells(self.name), y.shape[-1])
        y = self._transform("from_harmonics", y, shape, rank)
        return ir.moved(y, -2, cell_axis(target) or 0)

    def _features(self, layout: Layout) -> Layout:
        group = self.scope.program.group
        vectors, potentials = group.components(self.name), group.potentials(self.name)
        fibre = tuple(potentials if index == vectors else index for index in layout.fibre)
        return without_cells(layout)._replace(fibre=fibre)

    def _transform(
        self, function: str, x: ir.Value, shape: tuple[ir.Size, ...], rank: int
    ) -> ir.Value:
        hint = f"{self.name}_{'vector_' if rank else ''}harmonics"
        constructor = tables(self.sphere, "sphere_harmonics", self.modes, bool(rank))
        found = self.scope.arguments.harmonics(self.name, hint, constructor)
        rows, columns = ir.sizes_of(found.type, "Harmonics")
        each = 2 * self.modes * rows * (columns + (1 + rank) * (self.modes - rank))
        batch = min(x.shape[:-2], shape[:-2], key=len)
        cost = ir.Cost(ir.product(batch) * shape[-1] * each)
        return ir.runtime(apply(function, x, found), ir.TensorType(shape), cost)
