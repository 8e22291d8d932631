"""A failure names the first stage that breaks, at every scale of a grid."""

import pytest
import torch.nn.functional as F
from torch import nn

from gdldsl.verify import check_model
from tests.check.convolutions import Isotropic, Stack, centred_halved, plain_halved, ramp
from tests.check.symmetry.support import spec

BODY = """
domain g = grid(dims=2)
input x: scalar[1] on g
stage fine = local(x, within=window(g, 3), depth=1)
stage blocks = coarsen(fine, by=2)
stage coarse = local(blocks, within=window(g, 3), depth=1)
stage whole = pool(coarse, over=g)
output y: scalar[3] = local(whole)
symmetry """


class OnCells(nn.Module):
    """Returns `[B, cells, F]`, as a generated stage does, and keeps the image for the next one."""

    def __init__(self, *steps):
        super().__init__()
        self.steps = Stack(*steps)

    def forward(self, x):
        self.image = self.steps(x)
        return self.image.flatten(2).mT


class Pyramid(nn.Module):
    def __init__(self, halve=centred_halved, dilation=1, **faults):
        super().__init__()
        steps = {
            "fine": Isotropic(1, 3),
            "blocks": halve,
            "coarse": Isotropic(3, 3, False, dilation),
        }
        for name, step in steps.items():
            self.add_module(name, OnCells(step, faults.get(name, nn.Identity())))
        self.y = nn.Linear(3, 3)

    def forward(self, x):
        for stage in (self.fine, self.blocks, self.coarse):
            stage(x)
            x = stage.image
        return self.y(x.mean((2, 3)))


def dilated(**faults):
    return Pyramid(lambda x: F.avg_pool2d(x, 3, 1, 1), dilation=2, **faults)


def stages(move, build):
    report = check_model(spec(BODY + move), build, resize=lambda _: build)
    return {finding.stage for finding in report.failures}


@pytest.mark.parametrize("stage", [None, "fine", "blocks", "coarse"])
@pytest.mark.parametrize(
    ("move", "build"), [("rotate(g)", Pyramid), ("shift(g, by=2)", Pyramid), ("shift(g)", dilated)]
)
def test_a_position_bias_is_found_in_its_stage(move, build, stage):
    faults = {stage: lambda x: ramp(x).square()} if stage else {}
    assert stages(move, lambda: build(**faults)) == set(faults)


def test_blocks_off_centre_are_found():
    assert stages("mirror(g)", lambda: Pyramid(plain_halved)) == {"blocks"}


def test_subsampling_under_a_finer_shift_is_found():
    assert stages("shift(g)", Pyramid) == {"blocks"}
