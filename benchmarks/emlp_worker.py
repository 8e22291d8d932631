"""Times EMLP in its own environment: GROUP RANK REPEATS [SIZE] in, a line of JSON out."""

import json
import sys
import time
from importlib.metadata import version

import emlp.groups
import jax
import numpy as np
from emlp.reps import Rep, T


def main() -> None:
    name, rank, repeats, *size = sys.argv[1:]
    group = getattr(emlp.groups, name)(*map(int, size))
    # Column i of a generator's matrix has its 1 in the row that i moves to.
    matrices = [np.asarray(g @ np.eye(group.d)) for g in group.discrete_generators]
    generators = [matrix.argmax(0).tolist() for matrix in matrices]
    maps = T(int(rank), G=group) >> T(int(rank), G=group)
    np.random.seed(0)
    times, dimensions = [], []
    for _ in range(int(repeats)):
        Rep.solcache.clear()
        start = time.perf_counter()
        basis = jax.block_until_ready(maps.equivariant_basis())
        times.append(time.perf_counter() - start)
        dimensions.append(basis.shape[1])
    versions = f"EMLP {version('emlp')}, JAX {version('jax')}"
    found = {"generators": generators, "seconds": times, "dimensions": dimensions}
    print(json.dumps(found | {"versions": versions}))


if __name__ == "__main__":
    main()
