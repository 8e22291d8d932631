"""Fine-tuning against training from scratch, on few molecules of QM7.

    python -m benchmarks.fine_tuning qm7.xyz.gz

One run is given the cheap DFTB energies of 2,000 molecules. For each seed, 100 others with their
PBE0 energies are then trained on in each way, and 500 more are tested. Each way has the same split
and steps, and takes the learning rate that does best on its validation molecules.
"""

import argparse
import gzip
import io
import tempfile
from pathlib import Path

import ase.io
import numpy as np

import gdldsl

SPEC = """model Energy {
  domain atoms = set()
  domain world = space(3)
  symmetry translate(world)
  symmetry rotate(world)
  symmetry mirror(world)
  input species: category(["H", "C", "N", "O", "S"]) on atoms
  input positions: point(world) on atoms
  stage environment = local(species, within=radius(positions, 3.0), depth=2, width=16, degree=1)
  output energy: scalar = pool(local(environment, width=32), over=atoms)
  data { energy = "energy_pbe0" }
  train { epochs = 100  batch_size = 20  valid_share = 0.2  learning_rate = 0.01 }
}"""
FIRST, FEW, TESTED = 2000, 100, 500
RATES = 0.001, 0.005, 0.025


def tested(out, few, test, **options):
    """The rate that validation chooses, and its test error."""
    runs = {}
    for rate in RATES:
        settings = {"learning_rate": rate}
        run = gdldsl.train(SPEC, few, out, test=test, settings=settings, overwrite=True, **options)
        assert not run.metrics["repeats"], "a test molecule was trained on"
        runs[rate] = run.metrics
    rate = min(runs, key=lambda rate: runs[rate]["valid"]["energy"]["mae"])
    return rate, runs[rate]["test"]["energy"]["mae"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    # ASE seeks to each frame, which is slow in a compressed file.
    text = io.StringIO(gzip.decompress(options.data.read_bytes()).decode())
    frames = ase.io.read(text, ":", format="extxyz")
    rest = [frames[i] for i in np.random.default_rng(0).permutation(len(frames))]
    cheap, test, rest = rest[:FIRST], rest[FIRST : FIRST + TESTED], rest[FIRST + TESTED :]
    with tempfile.TemporaryDirectory() as folder:
        bind = {"energy": "energy_dftb"}
        first = gdldsl.train(SPEC, cheap, Path(folder, "first"), epochs=30, bind=bind)
        for seed in range(options.seeds):
            few = rest[seed * FEW :][:FEW]
            for name, init in (("from scratch", None), ("fine-tuned", first)):
                rate, error = tested(Path(folder, "second"), few, test, seed=seed, init=init)
                print(f"seed {seed}, {name}: {error:.2f} kcal/mol, at the rate {rate}", flush=True)


if __name__ == "__main__":
    main()
