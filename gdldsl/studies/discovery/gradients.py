"""Labels that are a gradient, as forces are, show at each sample which flows change nothing."""

import itertools

import numpy as np
import torch

from gdldsl.blueprint.derivatives import Gradient
from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.domains import Space
from gdldsl.blueprint.field_types import Point, Scalar, Vector
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.parts import Site
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.opening import frame_of
from gdldsl.studies.discovery.pool import Chunk, Pool


def possible_gradients(blueprint: Blueprint) -> list[str]:
    """Advice for each output that has the form of forces, in a spec that derives none."""
    outputs = () if blueprint.has_derivatives else blueprint.outputs
    scalars = [f for f in outputs if f.typed.type == Scalar() and f.site == Site()]
    return [
        f"if `{field.name}` is a gradient, declare it, as in `= -gradient({scalar.name}, "
        f"{points.name})`: its targets then show the flows, with no probe"
        for field, points, scalar in itertools.product(outputs, blueprint.inputs, scalars[:1])
        if isinstance(field.typed.type, Vector) and isinstance(points.typed.type, Point)
        if (field.site, frame_of(field)) == (points.site, frame_of(points))
    ]


def labelled_slopes(
    pool: Pool, chunks: list[Chunk], space: str, flows: Array
) -> tuple[Array, Array] | None:
    """How fast the scalar changes along each flow, sum_i F_i . (A x_i + t): [samples, flows].

    Beside that, its mean square if the F_i pointed anywhere. None unless each output is the scalar
    or a derivative of it, and the labels have its gradient by all that the flows move.
    """
    derived, fields = derived_outputs(pool.dataset.blueprint), pool.opened.fields
    covered = {name for each in derived for name in (each.name, each.of)}
    if len({each.of for each in derived}) != 1 or covered != {o.name for o in pool.outputs}:
        return None
    moved = [
        field
        for field in pool.opened.blueprint.inputs
        if frame_of(field) == space
        and (isinstance(field.typed.type, Point) or flows[:, :-1, :-1].any())
    ]
    gradients = {each.by: each for each in derived if isinstance(each.operation, Gradient)}
    if not all(f.name in gradients and isinstance(f.typed.type, Point | Vector) for f in moved):
        return None
    domain = pool.opened.blueprint.domains[space]
    assert isinstance(domain, Space)
    found = []
    for chunk in chunks:
        totals = torch.zeros(len(chunk.places), 2, len(flows), dtype=torch.float64)
        for field in moved:
            gradient, axis = gradients[field.name], pool.class_axis(fields[field.name])
            x = chunk.batch.fields[field.name].movedim(axis, -1)
            x = torch.nn.functional.pad(x, (0, 1), value=isinstance(field.typed.type, Point))
            slope = chunk.targets[gradient.name].movedim(axis, -1)[..., None, :] / gradient.factor
            steps = torch.einsum("fij,...j->...fi", torch.from_numpy(flows[:, :-1]), x)
            along = (slope * torch.tensor(domain.signs) * steps).sum(-1)
            anywhere = slope.square().mean(-1) * steps.square().sum(-1)
            rows = torch.stack([along, anywhere], -2).reshape(len(x), -1, 2, len(flows)).sum(1)
            totals.index_add_(0, chunk.batch.sample_of(field.site.rows), rows)
        found.append(totals.numpy())
    known = np.concatenate(found)
    known = known[np.isfinite(known).all((1, 2))]
    return (known[:, 0], known[:, 1]) if len(known) and known[:, 1].any() else None
