"""Writes the tutorial's data: sets of points, each with the distance of its farthest from 0."""

import sys

import numpy as np

SETS = 2_000

random = np.random.default_rng(0)
sizes = random.integers(1, 12, SETS)
points = random.normal(size=(sizes.sum(), 3))
owner = np.repeat(np.arange(SETS), sizes)
farthest = np.zeros(SETS)
np.maximum.at(farthest, owner, np.linalg.norm(points, axis=1))
np.savez(sys.argv[1], x=points, items_batch=owner, y=farthest)
print(f"wrote {sys.argv[1]}: {SETS} sets; guessing the mean errs by {farthest.std():.2f} (rmse)")
