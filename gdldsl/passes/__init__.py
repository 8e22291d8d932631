"""IR to IR. Each pass changes a module in place, and adds what it did to the module's log."""

from gdldsl import ir
from gdldsl.passes.cap import cap
from gdldsl.passes.dead import drop_dead
from gdldsl.passes.fuse import fuse
from gdldsl.passes.hoist import hoist
from gdldsl.passes.outline import outline
from gdldsl.passes.sample import sample

__all__ = ["OPTIMIZATIONS", "cap", "optimized", "sample"]

# A module can be emitted after `cap`, `sample` and any of these in order, and computes the same.
OPTIMIZATIONS = (hoist, fuse, drop_dead, outline)


def optimized(module: ir.Module) -> ir.Module:
    for step in (cap, sample, *OPTIMIZATIONS):
        step(module)
    ir.validate(module)
    return module
