"""On grids, stability under small deformations `x(u) -> x(u - tau(u))`."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from gdldsl.blueprint.domains import Grid
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.locality.chains import roomy
from gdldsl.check.audit.probe import Probe, Untestable
from gdldsl.check.samples import draws, smooth
from gdldsl.check.samples.lookups import free_reals
from gdldsl.wording import Verdict

LARGEST_STEP = 0.2  # of `tau`, in cells
LEAST_SIDE = 8
UNSTABLE = 0.5  # of the change that an unrelated input makes
SAMPLES = 4


def stable_under_deformation(probe: Probe) -> Iterator[Check]:
    fields, blueprint = free_reals(probe.declared), probe.blueprint
    if not any(map(blueprint.lookup.grid_of, (field.site for field in fields))):
        return
    sized = roomy(probe)
    for name, grid in sized.domains.items():
        moved = [field.name for field in fields if name in field.site.axes]
        if not (isinstance(grid, Grid) and moved and min(grid.shape) >= LEAST_SIDE):
            continue
        batch = draws.draw_batch(sized, draws.ORDINARY, probe.steps(SAMPLES, sized))
        seeds = torch.randint(2**31, (2,)).tolist()
        drawn = (smooth.with_blobs(batch, {name: min(grid.shape) / 3}, {}, seed) for seed in seeds)
        first, unrelated = (batch.with_fields({n: d.fields[n] for n in moved}) for d in drawn)
        tau, steepness = _displacement(grid.shape)
        bent = first.with_fields({n: _warped(first.fields[n], tau) for n in moved})
        before, after, other = probe(first), probe(bent), probe(unrelated)
        variations = {n: float((other[n] - values).norm()) for n, values in before.items()}
        shares = {
            n: float((after[n] - before[n]).norm()) / v for n, v in variations.items() if v > 1e-9
        }
        if not shares:
            raise Untestable(f"no output varies with smooth fields on `{name}`")
        output = max(shares, key=shares.__getitem__)
        figure = f"`{output}` changes by {shares[output]:.1%} of what an unrelated input changes"
        tried = f"smooth fields on `{name}`, displaced by up to {LARGEST_STEP} cells"
        tried += f" with a gradient of up to {steepness:.2f}"
        verdict: Verdict = "warning" if shares[output] > UNSTABLE else "holds"
        yield Check("deformation", verdict, figure, tried, shares[output])


def _displacement(shape: tuple[int, ...]) -> tuple[Tensor, float]:
    """One wave across the grid for each component, `[axes, *shape]`, and its steepest slope."""
    axes = len(shape)
    waves = F.normalize(torch.randn(axes, axes, dtype=torch.float64), dim=1) * math.tau / min(shape)
    phases = waves @ smooth.places(shape).T + math.tau * torch.rand(axes, 1)
    tau = LARGEST_STEP / math.sqrt(axes) * phases.sin().unflatten(1, shape)
    return tau, LARGEST_STEP * math.tau / min(shape)


def _warped(values: Tensor, tau: Tensor) -> Tensor:
    """To first order, which is close for so small a step on a smooth field."""
    slopes = torch.gradient(values, dim=list(range(-len(tau), 0)))
    return values - torch.stack(
        [step * slope for step, slope in zip(tau, slopes, strict=True)]
    ).sum(0)
