"""Writes the files for `x mod 3 > 1`: points near 0 to train on, and points far away to test on."""

import argparse
from pathlib import Path

import numpy as np

PARTS = {"near": (-15, 15, 2_000), "far": (100, 1100, 10_000), "narrow": (-4.5, 4.5, 2_000)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out, random = parser.parse_args().out, np.random.default_rng(0)
    out.mkdir(parents=True, exist_ok=True)
    for name, (low, high, count) in PARTS.items():
        x = random.uniform(low, high, (count, 1)).astype(np.float32)
        np.savez(out / f"{name}.npz", x=x, above=(x[:, 0] % 3 > 1).astype(np.int64))


if __name__ == "__main__":
    main()
