"""The two inequalities behind the bound. Both hold for losses in [0, 1]."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

from gdldsl.data.arrays import Array

BETAS = tuple(2 ** (power / 2) for power in range(-9, 7))
STAKES = np.array([0.05, 0.1, 0.2, 0.4, 0.7, 1.0])


def catoni(risk: float, kl: float, count: int, delta: float) -> tuple[float, float]:
    """The least bound on the true risk over `BETAS`, and its beta. It may exceed 1.

    Each beta gets an equal part of `delta`, so the choice may look at the data.
    """
    complexity = (kl + math.log(len(BETAS) / delta)) / count
    return min((math.expm1(-beta * risk - complexity) / math.expm1(-beta), beta) for beta in BETAS)


def upper_mean(draws: Array, delta: float) -> float:
    """At least the mean of these independent draws' distribution, but for a chance of `delta`.

    At the true mean m, the product of `1 + stake (m - draw)` has expectation 1, and so has its
    average over stakes. By Markov's inequality it seldom reaches `1 / delta`, and it grows with m.
    """

    def evidence(mean: float) -> float:
        wealth = np.log1p(STAKES[:, None] * (mean - draws)).sum(1)
        return float(logsumexp(wealth) - math.log(len(STAKES) / delta))

    return 1.0 if evidence(1.0) <= 0 else float(brentq(evidence, 1e-12, 1.0))
