"""Masks of little distortion, from nearly the whole input down to nothing.

The relevant part minimizes the distortion plus a multiple of the rate. No one multiple suits a
motif of five edges and a field of winds alike, so the search fixes the rate, and lowers it step by
step. It starts from the whole input, where the loss of any one part of a motif shows.

Each step moves towards `sigmoid(gain / temperature - multiplier)`, which is the minimum with some
entropy of the mask. That keeps the masks in the order of their gains, where all would reach 1.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gdldsl.studies.relevance.distortion import Distortion

STEPS = 32
FIRST_SHARE, LAST_RATE = 0.9, 0.3
STEP_SIZE = 0.2
SHARPNESS = 2.0  # the logit of a gain that is typical among the units that are in doubt
LARGEST_GAIN = 3.0  # in those typical ones
LEAST_GAIN = 0.1  # that counts as typical, of the whole distortion over the rate
LAST_LEVEL = 0.95  # of the whole distortion, past which later masks would weigh next to nothing
HALVINGS = 24


def relevances(distortion: Distortion, progress: Callable[[float], None]) -> Tensor:
    """[restarts, units]: the mean of each restart's masks over all levels of the distortion.

    Each mask counts from what a unit gets that gains nothing.
    """
    costs = distortion.costs * distortion.shown
    total = max(float(costs.sum(1).mean()), 1)
    last = min(LAST_RATE / total, 1 - FIRST_SHARE)
    shares = torch.linspace(_logit(FIRST_SHARE), _logit(last), STEPS).sigmoid().tolist()
    logits, path, curve = torch.zeros_like(costs), [], []
    for step, share in enumerate(shares):
        multiplier = _multiplier(logits, costs, share)
        masks = (logits - multiplier).sigmoid()
        levels, gains = distortion(masks)
        path.append((masks - (-multiplier).sigmoid()).half())
        curve.append(float(levels.mean()))
        gains, doubts = gains / distortion.costs, costs * masks * (1 - masks)
        typical = (doubts * gains.square()).sum(1) / (doubts * gains.abs()).sum(1).clamp(min=1e-30)
        scale = typical[:, None] + LEAST_GAIN * distortion.whole / (share * total)
        logits.lerp_(SHARPNESS * (gains / scale).clamp(-LARGEST_GAIN, LARGEST_GAIN), STEP_SIZE)
        progress((step + 1) / STEPS)
        if share < 0.5 and min(curve[-2:]) > LAST_LEVEL * distortion.whole:
            break
    # An early mask has not been trained yet. What a later one achieves, it could have too.
    least = torch.tensor([*curve, distortion.whole]).flip(0).cummin(0).values.flip(0)
    rises = least.diff(prepend=least.new_zeros(1)) / distortion.whole
    weights = ((rises[:-1] + rises[1:]) / 2).tolist()
    return sum((w * masks.float() for w, masks in zip(weights, path, strict=True)), 0 * logits)


def _logit(share: float) -> float:
    return math.log(share / (1 - share))


def _multiplier(logits: Tensor, costs: Tensor, share: float) -> Tensor:
    """[restarts, 1]: the `m` for which `sigmoid(logits - m)` keeps this `share` of the costs."""
    low, high = (end - _logit(share) for end in logits.aminmax(dim=1, keepdim=True))
    rate = share * costs.sum(1, keepdim=True)
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        is_above = ((logits - middle).sigmoid() * costs).sum(1, keepdim=True) > rate
        low, high = middle.where(is_above, low), high.where(is_above, middle)
    return low
