"""Lowers the step of a field between two scales of its grid."""

import math
from operator import floordiv, mod, mul

from gdldsl import ir
from gdldsl.algebra.grids import block
from gdldsl.blueprint.axes import Scale, per_axis
from gdldsl.blueprint.operation import Port
from gdldsl.diagnostics import Code, Refusal
from gdldsl.ir.terms import Attribute, Name, Term, apply
from gdldsl.lowering.scope import Scope


class Resampling:
    """Takes `port` to `scale`. Cells lie on the last axis but one while it works."""

    def __init__(self, scope: Scope, port: Port, scale: Scale) -> None:
        name = scope.program.domains.grid_of(port.site)
        assert name is not None
        self.program, self.grid = scope.program, scope.program.group.grids[name]
        self.axis = port.site.axes.index(name) - len(port.site.axes) - 1
        self.finer, self.coarser = sorted((port.part.scale, scale), key=len)
        self.fine, self.coarse = map(self.grid.sampling, (self.finer, self.coarser))
        self.strides = tuple(map(floordiv, self.coarse.strides, self.fine.strides))
        self.shape, self.cells = scope.shape(name, self.finer), scope.cells(name, scale)
        by = per_axis(self.coarser[-1], self.grid.grid.dimensions)
        self.widths, self.block = tuple(map(mul, by, self.fine.dilations)), math.prod(by)
        self.causal = tuple(axis for axis in self.grid.causal if self.widths[axis] > 1)
        self.has_points = any(map(self.program.context.is_affine, port.part.contents))

    def back(self, x: ir.Value) -> ir.Value:
        return ir.moved(x, -2, self.axis)

    def refined(self, x: ir.Value) -> ir.Value:
        if max(self.strides) == 1:
            return x
        if not any(self.strides[axis] > 1 for axis in self.causal):
            return self.back(self._on_cells("refine_cells", x, self.strides))
        if self.has_points:
            message = (
                f"with `past` on `{self.grid.name}`, the cells before the end of the first block "
                "get zeros, which `translate` does not move as it does points"
            )
            raise Refusal(Code.BROKEN_SYMMETRY, message, "pass the points through `local` first")
        return self.back(self._on_cells("refine_causally", x, self.strides, self.causal))

    def elementwise(self, x: ir.Value, by: str) -> ir.Value:
        if by == "max" and self.program.blueprint.has_derivatives:
            # torch's pooling gives the whole gradient to the first of several that tie.
            return self.back(self.program.largest(self.members(x), -2))
        if self._has_whole_blocks():
            pool = f"F.{'max' if by == 'max' else 'avg'}_pool{self.grid.grid.dimensions}d"
            y = self._on_cells("whole_blocks", x, Name(pool), self.strides)
        else:
            y = self._on_cells(self._of_blocks("max" if by == "max" else "mean"), x)
        return ir.scale(self.block, self.back(y)) if by == "sum" else self.back(y)

    def _has_whole_blocks(self) -> bool:
        """Whether the grid has one size, which the blocks cover with no overlap or overhang."""
        if not self.grid.grid.shape or self.widths != self.strides:
            return False
        return not any(map(mod, self.grid.shape(self.finer), self.strides))

    def members(self, x: ir.Value) -> ir.Value:
        """[..., coarse cells, members, F]. What is made of them goes through `back`."""
        x = ir.moved(x, self.axis, -2)
        gives = ir.TensorType((*x.shape[:-2], self.cells, self.block, x.shape[-1]))
        return ir.runtime(apply(self._of_blocks("members"), x, self.shape), gives, 0)

    def _of_blocks(self, method: str) -> Term:
        options = {"causal": self.causal or None, "wrap": self.grid.grid.cyclic_axes or None}
        kind = "CausalBlocks" if self.causal else "Blocks"
        blocks = apply(kind, self.widths, self.strides, **options)
        return Attribute(blocks, method)

    def _on_cells(self, function: Term, x: ir.Value, *more: Term) -> ir.Value:
        x = ir.moved(x, self.axis, -2)
        gives = ir.TensorType((*x.shape[:-2], self.cells, x.shape[-1]))
        return ir.runtime(apply(function, x, self.shape, *more), gives, ir.product(x.shape))

    def cost(self, stage: str) -> list[Refusal]:
        """A warning if the declared shifts keep more cells than the coarsening would."""
        if self.coarse.dilations == self.fine.dilations:
            return []
        name, grid = self.grid.name, self.grid.grid
        blocks = block(self.program.blueprint, name)
        dilated = [axis for axis, apart in enumerate(self.coarse.dilations) if apart > 1]
        by = math.lcm(*(blocks[axis] for axis in dilated))
        shifts = [f"`shift({name}, by={by})`"]
        if self.grid.is_partly_shifted:
            shifts = [f"`shift({name}, axis={axis}, by={by})`" for axis in dilated]
        remedy = f"if shifts by multiples of {by} are enough, declare only {' and '.join(shifts)}"
        if any(grid.shape[axis] % by for axis in grid.cyclic_axes if grid.shape):
            remedy += f", on a grid whose sides are multiples of {by}"
        message = (
            f"subsampling would break the shifts of `{name}`, so the cells are kept and later "
            f"windows dilated, at {math.prod(self.coarse.dilations)} times the cost"
        )
        return [Refusal(Code.DILATED, message, remedy, stage)]
