"""Writes trajectories of five charged bodies, for `specs/charges.gdl`.

The system is that of Kipf et al. (2018), in three dimensions and without walls, as EGNN (Satorras
et al. 2021) and SEGNN (Brandstetter et al. 2022) use it. The target lies 1,000 steps ahead.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BODIES = 5
STEP = 0.001
SPEED = 0.5  # of each body at the start
MOST_FORCE = 100  # along each axis, which keeps a close encounter stable
START, AHEAD = 3_100, 1_000  # in steps
PARTS = {"train": 3_000, "valid": 2_000, "test": 2_000}

Array = NDArray[np.float64]


def simulate(count: int, random: np.random.Generator) -> dict[str, Array]:
    """Unit masses with the charges 1 or -1, under Coulomb's law, by leapfrog steps.

    Within, arrays are [bodies, 3, count], so that each operation runs along the trajectories.
    """
    charge = random.choice([-1.0, 1.0], (BODIES, 1, count))
    position, velocity = random.standard_normal((2, BODIES, 3, count))
    velocity *= SPEED / np.linalg.norm(velocity, axis=1, keepdims=True)
    pairs = [(i, j, charge[i] * charge[j]) for i, j in itertools.combinations(range(BODIES), 2)]
    fields = {"charge": charge[:, 0].T}
    for step in range(1, START + AHEAD + 1):
        force = np.zeros_like(position)
        for i, j, product in pairs:
            apart = position[i] - position[j]
            square = np.square(apart).sum(0)
            push = apart * (product / (square * np.sqrt(square)))
            force[i] += push
            force[j] -= push
        velocity += STEP * force.clip(-MOST_FORCE, MOST_FORCE)
        position += STEP * velocity
        if step == START:
            fields["position"] = position.transpose(2, 0, 1).copy()
            fields["velocity"] = velocity.transpose(2, 0, 1).copy()
    return fields | {"later": position.transpose(2, 0, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out, random = parser.parse_args().out, np.random.default_rng(0)
    out.mkdir(parents=True, exist_ok=True)
    for name, count in PARTS.items():
        fields = {key: np.concatenate(x) for key, x in simulate(count, random).items()}
        owners = np.arange(count).repeat(BODIES)
        np.savez(out / f"{name}.npz", allow_pickle=False, bodies_batch=owners, **fields)


if __name__ == "__main__":
    main()
