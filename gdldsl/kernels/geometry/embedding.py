"""The lengths, directions and harmonics of the edges, in one pass."""

import functools
import math

from gdldsl.kernels.dispatch import Formula, is_hooked
from gdldsl.kernels.geometry.forms import coupled, read_feature, write_feature
from gdldsl.kernels.programs.builder import Builder, total_of
from gdldsl.kernels.programs.program import Program
from gdldsl.kernels.programs.rows import TARGET, edges_of
from gdldsl.kernels.running import is_generated, obstacle, run
from gdldsl.runtime.geometry.embedding import EdgeEmbedder, EdgeEmbedding
from gdldsl.runtime.geometry.neighbourhood import Neighbourhood
from gdldsl.runtime.geometry.products import Coupling


def embed(
    formula: Formula[EdgeEmbedding], self: EdgeEmbedder, near: Neighbourhood
) -> EdgeEmbedding:
    reason = obstacle(near.steps, near.fade)
    if not reason and is_hooked(self.couplings):
        reason = "a coupling has hooks"
    if not is_generated("edge embedding", reason):
        return formula(self, near)
    edges, dims, fade = edges_of(near.graph), near.steps.shape[1], near.fade
    if self.spacing:
        fade, totals = run(_falloff_program(dims, self.spacing), [near.steps, fade], edges)
    else:
        (totals,) = run(_totals_program(), [fade], edges)
    program = _program(dims, self.scale, self.ladder)
    operands = near.steps, fade, totals**-self.temper
    lengths, directions, *harmonics = run(program, operands, edges)
    return EdgeEmbedding(near.graph, near.block, lengths, directions, harmonics)


@functools.cache
def _totals_program() -> Program:
    """1 + the sum of the fades into each point."""
    builder = Builder()
    builder.write(builder.read(1), TARGET, start=1)
    return builder.finish()


@functools.cache
def _falloff_program(dims: int, spacing: float) -> Program:
    """Each fade times (8 / (5 + 3 (s / spacing)^2))^2, and 1 + the sum of these into each point."""
    builder = Builder()
    square = total_of(x * x for x in read_feature(builder, (dims,)))
    root = 8 / (square * (3 / spacing**2) + 5)
    fade = builder.read(1) * root * root
    builder.write(fade)
    builder.write(fade, TARGET, start=1)
    return builder.finish()


@functools.cache
def _program(dims: int, scale: float, ladder: tuple[Coupling, ...]) -> Program:
    builder = Builder()
    steps = [x * (1 / scale) for x in read_feature(builder, (dims,))]
    weight = builder.read(1) * builder.read(1, TARGET)
    length = (total_of(x * x for x in steps) + 0.01).apply("sqrt")
    directions = [x * (math.sqrt(dims) / length) for x in steps]
    harmonics = [[weight], [weight * x for x in directions]]
    for coupling in ladder:
        harmonics.append(coupled(coupling, harmonics[-1], directions))
    for field in ([length.apply("tanh")], directions, *harmonics):
        write_feature(field, ())
    return builder.finish()
