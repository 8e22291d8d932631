"""Lowers the step of a field between two scales of its grid."""

from gdldsl import ir
from gdldsl.algebra.grids import block
from gdldsl.blueprint.operation import Port
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Attribute, Name, Term, apply
from gdldsl.lowering.scope import Scope


class Resampling:
    """Takes `port` to `scale`. Cells lie on the last axis but one while it works."""

    def __init__(self, scope: Scope, port: Port, scale: tuple[int, ...]) -> None:
        name = scope.program.domains.grid_of(port.site)
        assert name is not None
        self.program, self.grid = scope.program, scope.program.group.grids[name]
        self.axis = port.site.axes.index(name) - len(port.site.axes) - 1
        self.finer, self.coarser = sorted((port.part.scale, scale), key=len)
        self.fine, self.coarse = map(self.grid.sampling, (self.finer, self.coarser))
        self.stride = self.coarse.stride // self.fine.stride
        self.shape, self.cells = scope.shape(name, self.finer), scope.cells(name, scale)
        self.width = self.coarser[-1] * self.fine.dilation
        self.block = self.coarser[-1] ** self.grid.grid.dimensions

    def back(self, x: ir.Value) -> ir.Value:
        return ir.moved(x, -2, self.axis)

    def refined(self, x: ir.Value) -> ir.Value:
        return x if self.stride == 1 else self.back(self._on_cells("refine_cells", x, self.stride))

    def elementwise(self, x: ir.Value, by: str) -> ir.Value:
        if by == "max" and self.program.blueprint.has_derivatives:
            # torch's pooling gives the whole gradient to the first of several that tie.
            return self.back(self.program.largest(self.members(x), -2))
        if self._has_whole_blocks():
            pool = f"F.{'max' if by == 'max' else 'avg'}_pool{self.grid.grid.dimensions}d"
            y = self._on_cells("whole_blocks", x, Name(pool), self.stride)
        else:
            y = self._on_cells(self._of_blocks("max" if by == "max" else "mean"), x)
        return ir.scale(self.block, self.back(y)) if by == "sum" else self.back(y)

    def _has_whole_blocks(self) -> bool:
        """Whether the grid has one size, which the blocks cover with no overlap or overhang."""
        if not self.grid.grid.shape or self.width != self.stride:
            return False
        return not any(side % self.stride for side in self.grid.shape(self.finer))

    def members(self, x: ir.Value) -> ir.Value:
        """[..., coarse cells, members, F]. What is made of them goes through `back`."""
        x = ir.moved(x, self.axis, -2)
        gives = ir.TensorType((*x.shape[:-2], self.cells, self.block, x.shape[-1]))
        return ir.runtime(apply(self._of_blocks("members"), x, self.shape), gives, 0)

    def _of_blocks(self, method: str) -> Term:
        blocks = apply("Blocks", self.width, self.stride, wrap=self.grid.grid.wrap or None)
        return Attribute(blocks, method)

    def _on_cells(self, function: Term, x: ir.Value, *more: Term) -> ir.Value:
        x = ir.moved(x, self.axis, -2)
        gives = ir.TensorType((*x.shape[:-2], self.cells, x.shape[-1]))
        return ir.runtime(apply(function, x, self.shape, *more), gives, ir.product(x.shape))

    def cost(self, stage: str) -> list[Refusal]:
        """A warning if the declared shifts keep more cells than the coarsening would."""
        if self.coarse.dilation == self.fine.dilation:
            return []
        name, grid = self.grid.name, self.grid.grid
        by = block(self.program.blueprint, name)
        remedy = f"if shifts by multiples of {by} are enough, declare only `shift({name}, by={by})`"
        if grid.wrap and any(size % by for size in grid.shape):
            remedy += f", on a grid whose sides are multiples of {by}"
        message = (
            f"subsampling would break the shifts of `{name}`, so the cells are kept and later "
            f"windows dilated, at {self.coarse.dilation**grid.dimensions} times the cost"
        )
        return [Refusal(Code.DILATED, message, remedy, stage)]
