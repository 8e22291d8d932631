"""How far a result lies from the prediction, in a measure that the group leaves alone."""

import functools

import numpy as np
import torch
from torch import Tensor

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Output
from gdldsl.check.samples.layout import first_component
from gdldsl.studies.relevance.poses import Pose
from gdldsl.studies.relevance.units import row_layout

LEAD = 2.0  # of the likeliest class over the next, in logits
LEAST_PROBABILITY = 1e-40
LEAST_SPAN = 1e-5  # of the longest, for a direction to count among those of some vectors
LEAST_CHANGE = 0.01  # of probabilities, for a prediction to rest on anything
ROUNDINGS = 100  # likewise for numbers, in units of their last place


class Errors:
    """Of one output. `references` [restarts, rows, ...] has the prediction that each explains.

    Near certainty, probabilities would not show what weakens a class short of its fall. So they
    are compared at the temperature that brings the reference's lead down to `LEAD`.
    """

    def __init__(self, pose: Pose, output: Output, references: Tensor) -> None:
        domains = pose.batch.blueprint.lookup
        self._layout, self._whitening = row_layout(domains, output), _whitening(pose, output)
        self._references, self._temperatures = references, None
        size = np.abs(references.nan_to_num().numpy()).max(initial=0)
        self._least = ROUNDINGS * torch.finfo(references.dtype).eps * float(size)
        if isinstance(output.typed.type, Category):
            axis = self._axis = 1 + first_component(domains, output)
            top = _logits(references).topk(min(2, references.shape[axis]), axis).values
            self._temperatures = ((top.amax(axis, True) - top.amin(axis, True)) / LEAD).clamp(min=1)
            self._references = (_logits(references) / self._temperatures).softmax(axis)
            self._least = LEAST_CHANGE

    def __call__(self, results: Tensor, restarts: Tensor) -> Tensor:
        """[draws, rows, labels, cells]: squared lengths, and NaN where there is no result."""
        if self._temperatures is not None:
            results = (_logits(results) / self._temperatures[restarts]).softmax(self._axis)
        changes = (results - self._references[restarts]).double()
        changes = changes.reshape(*changes.shape[:2], *self._layout)
        is_lost = ~changes.isfinite()
        changes = changes.masked_fill(is_lost, 0)
        if self._whitening is not None:
            changes = self._whitening @ changes
        return changes.square().sum((3, 4)).masked_fill(is_lost.any((3, 4)), torch.nan)

    def typical(self, errors: Tensor) -> float | None:
        """Of some draws' `errors`, without those that are NaN. None if they are negligible."""
        least = 0 if self._whitening is not None else self._least**2
        if not (errors.nanmean(0) > least).any():
            return None
        is_bounded = self._temperatures is not None
        return float(errors.nanmean() if is_bounded else errors[errors > 0].median())


def _logits(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=LEAST_PROBABILITY).log()


def _whitening(pose: Pose, output: Output) -> Tensor | None:
    """Boosts and flows change lengths, but not those in units of the sample's own vectors."""
    vertices, space = pose.colouring.vertices, getattr(output.typed.type, "space", "")
    motions = vertices.factors.spaces.get(space)
    rank = len(vertices.domains.components(output.typed.type))
    if not (motions and rank) or np.allclose(motions.flows, -motions.flows.swapaxes(1, 2)):
        return None
    # The points in these tables count from their centre.
    tables = (t for t in vertices.tables if t.domain == space and t.rank == 1 and t.values.any())
    if not (vectors := [table.values.reshape(-1, motions.size) for table in tables]):
        return None
    _, sizes, axes = np.linalg.svd(np.concatenate(vectors), full_matrices=False)
    is_spanned = sizes > LEAST_SPAN * sizes.max()
    matrix = torch.from_numpy(axes[is_spanned] / sizes[is_spanned, None])
    return functools.reduce(torch.kron, [matrix] * rank)
