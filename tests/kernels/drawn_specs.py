"""Compares a spec's outputs and gradients with the kernels and without."""

import re
from unittest import mock

import torch

from gdldsl.algebra.permutations import order_on
from gdldsl.check.harness import weights
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.samples import draws, sizes
from gdldsl.check.symmetry.numerics import pulled_back
from gdldsl.kernels import paths
from gdldsl.kernels.graph import segments
from gdldsl.kernels.grid import convolution
from gdldsl.lowering.model import lower_program
from gdldsl.lowering.program import Program
from tests.kernels.support import class_of


def is_cheap(compiled):
    """Cells, pairs and the elements of the group each pay for every weight."""
    program = Program(compiled.blueprint)
    lower_program(program)
    repeats = re.search(r"grid\(|order=2|average|external", compiled.text)
    is_small = order_on(program.group.all_indices(), 120)
    return is_small and program.weights <= (3_000 if repeats else 200_000)


@mock.patch.multiple(segments, _SUMS_FROM_ROWS=1, _MAXIMA_FROM_NUMBERS=1)
@mock.patch.multiple(convolution, _TILES_FROM_CELLS=1, _TILES_FROM_PRODUCTS=0)
def assert_kernels_change_nothing(compiled):
    """In float64, with the kernels for large inputs too. Gives the paths that were taken."""
    batch = draws.draw_batch(sizes.sized_blueprints(compiled.blueprint, {})[0], draws.ORDINARY, 3)

    def step(kernels):
        torch.manual_seed(0)
        build = class_of(compiled.code, compiled.blueprint.name, kernels)
        model = weights.instantiate(build).double().eval()
        results = list(ModelUnderTest(compiled.blueprint, model).differentiable(batch).values())
        factors = [torch.arange(x.numel()).view(x.shape).double().cos() for x in results]
        return results, pulled_back(results, list(model.parameters()), factors)

    with paths.recorded() as taken:
        found = step(True)
    torch.testing.assert_close(found, step(False), rtol=1e-6, atol=1e-7)
    return taken
