"""The drift of the total energy in constant-energy dynamics with a trained potential."""

import argparse
from pathlib import Path

import ase.io
import numpy as np
from ase import units
from ase.md.velocitydistribution import MaxwellBoltzmannDistribution
from ase.md.verlet import VelocityVerlet

import gdldsl
from benchmarks.report import positive, print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("frames", type=Path, help="its first frame is the start")
    parser.add_argument("--steps", type=positive, default=1_000)
    parser.add_argument("--femtoseconds", type=float, default=0.5)
    parser.add_argument("--kelvin", type=float, default=500)
    args = parser.parse_args()
    atoms = ase.io.read(args.frames, 0)
    atoms.calc = gdldsl.calculator(args.run)
    MaxwellBoltzmannDistribution(atoms, temperature_K=args.kelvin, rng=np.random.default_rng(0))
    dynamics = VelocityVerlet(atoms, args.femtoseconds * units.fs)
    steps = dynamics.irun(args.steps)
    potential, kinetic = np.array(
        [(atoms.get_potential_energy(), atoms.get_kinetic_energy()) for _ in steps]
    ).T
    total = potential + kinetic
    drift = np.polyfit(np.linspace(0, 1, len(total)), total, 1)[0]
    figures = [f"{1e3 * each:.3f} meV" for each in (drift, total.std(), potential.std())]
    print_table(["Fitted drift", "Spread of the total", "Spread of the potential"], [figures])


if __name__ == "__main__":
    main()
