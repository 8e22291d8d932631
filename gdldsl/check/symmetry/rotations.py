"""Measures how nearly all rotations of a sphere hold, on band-limited inputs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gdldsl.blueprint.field_types import frame_of
from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.samples import spheres
from gdldsl.check.samples.batches import Batch

ROTATIONS = 2
COMPARED_CELLS = 256


def under_rotations(
    model: ModelUnderTest, batch: Batch, name: str
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each output's name, its values on rotated inputs, and its rotated values.

    Of the sphere `name`, they have cells that are drawn by area.
    """
    sphere, seed = batch.blueprint.lookup.sphere(name), int(torch.randint(2**31, ()))
    assert sphere
    still = torch.eye(3, dtype=torch.float64)
    reference = model(spheres.with_polynomials(batch, name, still, seed))
    areas = spheres.latitudes(sphere).cos().repeat_interleave(sphere.shape[1])
    for _ in range(ROTATIONS):
        rotation, cells = spheres.random_rotation(), areas.multinomial(COMPARED_CELLS, True)
        results = model(spheres.with_polynomials(batch, name, rotation, seed))
        for output in batch.blueprint.outputs:
            found, expected = results[output.name], measures.zeroed(reference[output.name])
            if name in output.site.axes:
                arrows, found = frame_of(output.typed.type) == name, found.flatten(-2)[..., cells]
                expected = spheres.rotated(sphere, expected, rotation, cells, arrows)
            yield output.name, found, expected
