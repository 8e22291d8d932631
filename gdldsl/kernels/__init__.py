"""Faster ways to compute the runtime's formulas, which generated modules find by themselves.

A module marks a formula with `@tuned`, and `select` replaces it by the kernel of its name. A kernel
takes the formula and then the formula's arguments, and calls the formula wherever it does not
apply. The arguments are instances of the module's own copies of the runtime's classes, so a kernel
knows them by their attributes, never by their types.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gdldsl.kernels.gate import calls

Function = TypeVar("Function", bound=Callable[..., Any])

# The `version` that `tuned` passes. Both rise when a formula, or a class that it takes, changes its
# meaning, so that older modules run as they are written.
VERSION = 2

# Each formula's kernel, which is imported only for a module that has the formula.
KERNELS = {
    # shared
    "is_traced": "dispatch:is_traced_kernel",
    "is_eager_cpu": "dispatch:is_eager_cpu_kernel",
    "read_size": "opaque:read_size",
    # graph
    "segment_sum": "graph.segments:segment_sum",
    "segment_max": "graph.segments:segment_max",
    "Graph.__init__": "graph.edges:snapshot",
    "GraphCache.__call__": "graph.edges:cached_graph",
    "sum_neighbours": "graph.messages:neighbours",
    "mean_neighbours": "graph.messages:neighbours",
    "max_neighbours": "graph.messages:neighbours",
    "mlp_messages": "graph.messages:mlp_messages",
    "attention_messages": "graph.messages:attention_messages",
    "attend_at_once": "graph.attention:attend",
    "attend_by_tiles": "graph.attention:attend",
    "attend_causally": "graph.attention:attend_causally",
    "size_classes": "graph.pairs:size_classes",
    # spectral
    "Sparse.times": "spectral.sparse:times",
    "Sparse.sampled": "spectral.sparse:sampled",
    "laplacian_of": "spectral.laplacian:laplacian_of",
    "check_undirected": "spectral.undirected:check_undirected",
    "with_loops": "spectral.laplacian:with_loops",
    "float64_matrix": "spectral.laplacian:once",
    "centred": "spectral.laplacian:once",
    "checked_and_centred": "spectral.laplacian:once",
    "ChebyshevFilter._sum": "spectral.filters:chebyshev_sum",
    "solve_shifted": "spectral.resolvents:solve_shifted",
    # linear
    "Tying.forward": "linear.tying:tied_matrices",
    "AxisTying._written": "linear.tying:written",
    # grid
    "Convolution.convolve": "grid.convolution:convolved",
    "Convolution.forward": "grid.convolution:with_residual",
    "convolve_together": "grid.convolution:together",
    "Fourier.forward": "grid.fourier:filtered",
    "Blocks.mean": "grid.resampling:block_means",
    "Blocks.max": "grid.resampling:block_maxima",
    "Blocks.members": "grid.resampling:block_members",
    "refine_cells": "grid.resampling:refined",
    # geometry
    "within_radius": "geometry.search:within_radius",
    "within_periodic_radius": "geometry.search:within_periodic_radius",
    "nearest_points": "geometry.search:nearest_points",
    "EdgeEmbedder.forward": "geometry.embedding:embed",
    "Interaction.forward": "geometry.interaction:interact",
    "Product.forward": "geometry.forms:multiply",
    "Repulsion.forward": "geometry.repulsion:repel",
    "tracked_copy": "opaque:with_live_autograd",
    "gradients_of_sum": "opaque:with_live_autograd",
}


def select(formula: Function, version: int, is_rowwise: bool = False) -> Function:
    """What a module runs for its `formula`, which it took from the runtime of that `version`.

    One that `is_rowwise` is a method of the model's own classes, whose names the spec chooses. So
    it is never looked up by name.
    """
    if is_rowwise:
        fused = pkgutil.resolve_name(f"{__name__}.rowwise.methods:fused")
        return cast(Function, fused(formula)) if version == VERSION else formula
    # The kernels are built from the runtime's own definitions, so those stay plain.
    is_copy = not formula.__module__.startswith("gdldsl.runtime.")
    return with_kernel(formula) if is_copy and version == VERSION else formula


def with_kernel(formula: Function) -> Function:
    """`formula`, computed by its kernel if it has one."""
    # A helper has a `_` in front if it is private, and another if the spec uses its name.
    path = KERNELS.get(formula.__qualname__.lstrip("_"))
    if path is None:
        return formula
    kernel = pkgutil.resolve_name(f"{__name__}.{path}")

    @functools.wraps(formula)
    def call(*arguments: Any, **options: Any) -> Any:
        if calls.is_needed():
            return calls.gated(kernel, formula, *arguments, **options)
        return kernel(formula, *arguments, **options)

    return cast(Function, call)
