"""Lowers the step of a field between two scales of its grid."""

from collections.abc import Callable

from gdldsl.algebra.grids import block
from gdldsl.blueprint.operation import Port
from gdldsl.diagnostics import Code, Refusal
from gdldsl.lowering.cells import moved
from gdldsl.lowering.plan import call
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Unit


class Resampling:
    """Takes `port` to `scale`. Cells lie on the last axis but one while it works."""

    def __init__(self, program: Program, unit: Unit, port: Port, scale: tuple[int, ...]) -> None:
        name = program.domains.grid_of(port.site)
        assert name is not None
        self.program, self.unit, self.grid = program, unit, program.group.grids[name]
        self.axis = port.site.axes.index(name) - len(port.site.axes) - 1
        self.finer, self.coarser = sorted((port.part.scale, scale), key=len)
        self.fine, self.coarse = map(self.grid.sampling, (self.finer, self.coarser))
        self.stride = self.coarse.stride // self.fine.stride

    def _along_cells(self, code: str, function: Callable[[str, str], str]) -> str:
        shape = self.unit.shape(self.grid.name, self.finer)
        return self.back(function(moved(code, self.axis, -2), shape))

    def back(self, code: str) -> str:
        return moved(code, -2, self.axis)

    def refined(self, code: str) -> str:
        if self.stride == 1:
            return code
        return self._along_cells(code, lambda x, shape: call("refine_cells", x, shape, self.stride))

    @property
    def _blocks(self) -> str:
        width = self.coarser[-1] * self.fine.dilation
        return call("Blocks", width, self.stride, wrap=self.grid.grid.wrap or None)

    def elementwise(self, code: str, by: str) -> str:
        if by == "max" and self.program.blueprint.has_derivatives:
            # torch's pooling gives the whole gradient to the first of several that tie.
            return self.back(self.program.largest(self.members(code), -2))
        method = f"{self._blocks}.{'max' if by == 'max' else 'mean'}"
        code = self._along_cells(code, lambda x, shape: call(method, x, shape))
        return f"{self.coarser[-1] ** self.grid.grid.dimensions} * {code}" if by == "sum" else code

    def members(self, code: str) -> str:
        """[..., coarse cells, members, F]. What is made of them goes through `back`."""
        shape = self.unit.shape(self.grid.name, self.finer)
        return call(f"{self._blocks}.members", moved(code, self.axis, -2), shape)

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
