"""An estimate of the symmetrization gap: how much KL goes when the network is averaged.

Near the posterior's mean, any linear measurement `m` of the outputs changes by `J u` for the step
`u`. The measurements of prior and posterior are then Gaussian, and their KL is `|P u|^2 / 2`, where
`P` projects on the rows of `J`. Averaging over the group averages rows, so it can only lower that.
"""

import numpy as np
import torch
from torch import Tensor

from gdldsl.check.samples.actions import Action
from gdldsl.studies.ablation.bound import Gaussian, by_sample, chance_of_error
from gdldsl.studies.ablation.moves import Moves
from gdldsl.studies.ablation.variants import moved_back
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed

PARTS = 8
COPIES = 8
MOST_SAMPLES = 2048


def symmetrization_gap(
    gaussian: Gaussian, feed: Feed, moves: Moves, random: np.random.Generator
) -> float:
    """In nats. Each measurement is the first-order loss of `g^-1 f(g x)` on a part of `feed`."""
    if not gaussian.kl:
        return 0.0
    gaussian.draw(noisy=False)
    actions = moves.copies(random, COPIES)
    actions = actions if actions is moves.all else [Action("", ()), *actions[1:]]
    samples = random.permutation(feed.samples)[:MOST_SAMPLES]
    parts = np.array_split(samples, min(PARTS, len(samples)))
    rows = gaussian.step.new_zeros(len(parts), len(actions), len(gaussian.step))
    for row, part in zip(rows, parts, strict=True):
        for batch in map(feed.batch, feed.passes(part, EVALUATED_ELEMENTS)):
            results = {
                n: y.detach().requires_grad_() for n, y in batch.results(gaussian.model).items()
            }
            loss = by_sample(feed, batch, results, chance_of_error)
            slopes = torch.autograd.grad(loss, list(results.values()), materialize_grads=True)
            for copy, action in enumerate(actions):
                if copy:
                    (outputs,) = moved_back(
                        gaussian.model, moves, [action], batch.arguments, random
                    )
                else:
                    outputs = list(batch.results(gaussian.model).values())
                terms = [(y * slope).sum() for y, slope in zip(outputs, slopes, strict=True)]
                row[copy] += gaussian.slope(torch.stack(terms).sum()).nan_to_num()
    before, after = (
        measured_kl(each, gaussian.step) for each in (rows.flatten(0, 1), rows.mean(1))
    )
    return max(before - after, 0.0)


def measured_kl(rows: Tensor, step: Tensor) -> float:
    """KL(N(J u, J J^T) || N(0, J J^T)) for the `rows` J and the `step` u."""
    rows = torch.nn.functional.normalize(rows, dim=1)
    gram, shift = (rows @ rows.T).cpu().double(), (rows @ step).cpu().double()
    return float(shift @ torch.linalg.pinv(gram, rtol=1e-5, hermitian=True) @ shift) / 2
