"""The repulsion of nuclei as one pass over the edges."""

import functools

from torch import Tensor

from gdldsl.kernels.dispatch import Formula
from gdldsl.kernels.programs.builder import Builder
from gdldsl.kernels.programs.program import Program
from gdldsl.kernels.programs.rows import SOURCE, TARGET, edges_of
from gdldsl.kernels.running import is_generated, obstacle, run
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.geometry.repulsion import SCREENING, Repulsion


def repel(
    formula: Formula[Tensor], self: Repulsion, near: Neighbourhood, species: Tensor | None = None
) -> Tensor:
    if not is_generated("repulsion", obstacle(near.steps, near.fade)):
        return formula(self, near, species)
    table = self.table(near.steps)
    own = table.expand(near.graph.target.total, -1) if species is None else table[species]
    program = _program(near.steps.shape[1], self.r, self.angstroms, self.half_coulomb)
    return run(program, (near.steps, near.fade.detach(), own, own), edges_of(near.graph))[0]


@functools.cache
def _program(dims: int, r: float, angstroms: float, half_coulomb: float) -> Program:
    """Takes the steps and fades, and each atom's charge, inverse screening length and radius."""
    builder = Builder()
    step, fade = builder.read(dims), builder.read(1)
    a, b = builder.read(3, SOURCE), builder.read(3, TARGET)
    radii, square = a.part(2, 1) + b.part(2, 1), (step * step).total()
    reach = builder.if_less(radii, r, radii, r)
    fourth = square * square * angstroms**4 + 1e-8
    s = fourth.apply("sqrt").apply("sqrt")
    # The terms take a lane each, and so share one exponential.
    shares, rates = (
        builder.join([builder.constant(x) for x in column])
        for column in zip(*SCREENING, strict=True)
    )
    screening = (shares * (-rates * (s * (a.part(1, 1) + b.part(1, 1)))).apply("exp")).total()
    rest = 1 - fourth / (reach * reach * (reach * reach))
    rest = builder.if_less(rest, 0, 0, rest)
    factor = builder.if_less(0, fade, a.part(0, 1) * b.part(0, 1) * half_coulomb, 0)
    builder.write(factor * (rest * rest * (rest * rest)) * screening / s, TARGET)
    return builder.finish()
