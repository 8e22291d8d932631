"""A trained potential far from its data: its dimers, a hot molecule, and the drift of energy."""

import argparse
import itertools
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.calculators.calculator import Calculator
from ase.data import covalent_radii
from ase.md.langevin import Langevin
from ase.md.velocitydistribution import thermalize_momenta
from ase.md.verlet import VelocityVerlet

import gdldsl
from benchmarks.report import positive, print_table

BONDED = 1.25  # times the sum of two covalent radii
DISTANCES = np.linspace(0.3, 6, 571)


def dimers(calculator: Calculator, symbols: list[str]) -> None:
    """Energies count from those of the two atoms. A jump would part a slope from its force."""
    rows = []
    for pair in itertools.combinations_with_replacement(symbols, 2):
        frames = [Atoms(pair, [[0, 0, 0], [s, 0, 0]]) for s in DISTANCES]
        found = [
            (calculator.get_potential_energy(f), calculator.get_forces(f)[1, 0]) for f in frames
        ]
        energy, force = np.array(found).T
        energy -= sum(calculator.get_potential_energy(Atoms(symbol)) for symbol in pair)
        # Simpson's rule, over two intervals at a time.
        work = (force[:-2] + 4 * force[1:-1] + force[2:]) * (DISTANCES[1] - DISTANCES[0]) / 3
        jump, lowest = np.abs(energy[2:] - energy[:-2] + work).max(), energy.argmin()
        inner, outer = energy[: lowest + 1], energy[lowest:]
        bump = max((np.maximum.accumulate(side) - side).max() for side in (inner[::-1], outer))
        figures = energy[0], DISTANCES[lowest], energy[lowest], bump
        rows.append(
            ["-".join(pair), *(f"{x:.2f}" for x in figures), f"{jump:.0e}", f"{energy[-1]:.0e}"]
        )
    print_table(["Dimer", "At 0.3 Å", "Well, Å", "Its depth", "Bump", "Jump", "At 6 Å"], rows)


def heat(atoms: Atoms, steps: int, step: float, kelvin: float) -> None:
    """Under Langevin's thermostat: how far the bonds of the first frame stretch."""
    radii, apart = covalent_radii[atoms.numbers], atoms.get_all_distances(mic=True)
    bonds = np.triu(apart < BONDED * (radii + radii[:, None]), 1)
    random = np.random.default_rng(1)
    dynamics = Langevin(
        atoms, step, temperature_K=kelvin, friction=0.01 / units.fs, rng=random, fixcm=False
    )
    found = [
        (atoms.get_temperature(), *(atoms.get_all_distances(mic=True)[bonds] / apart[bonds]))
        for _ in dynamics.irun(steps)
    ]
    temperatures, stretches = np.hsplit(np.array(found), [1])
    figures = steps * step / units.fs / 1e3, temperatures.mean(), stretches.min(), stretches.max()
    header = ["Picoseconds", "Mean kelvin", "Shortest bond over its first length", "Longest"]
    print_table(header, [[f"{each:.2f}" for each in figures]])


def conserve(atoms: Atoms, steps: int, step: float) -> None:
    moments = VelocityVerlet(atoms, step).irun(steps)
    potential, kinetic = np.array(
        [(atoms.get_potential_energy(), atoms.get_kinetic_energy()) for _ in moments]
    ).T
    total = potential + kinetic
    drift = np.polyfit(np.linspace(0, 1, len(total)), total, 1)[0]
    figures = [f"{1e3 * each:.3f} meV" for each in (drift, total.std(), potential.std())]
    print_table(["Fitted drift", "Spread of the total", "Spread of the potential"], [figures])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("frames", type=Path, help="its first frame is the start")
    parser.add_argument("--dimers", action="store_true", help="training must have had lone atoms")
    parser.add_argument("--hot-steps", type=positive, help="with a thermostat")
    parser.add_argument("--steps", type=positive, default=1_000, help="after those, without one")
    parser.add_argument("--femtoseconds", type=float, default=0.5)
    parser.add_argument("--kelvin", type=float, default=500)
    args = parser.parse_args()
    atoms, step = ase.io.read(args.frames, 0), args.femtoseconds * units.fs
    atoms.calc = gdldsl.calculator(args.run)
    if args.dimers:
        dimers(atoms.calc, sorted(set(atoms.symbols)))
    thermalize_momenta(atoms, args.kelvin, rng=np.random.default_rng(0))
    if args.hot_steps:
        heat(atoms, args.hot_steps, step, args.kelvin)
    conserve(atoms, args.steps, step)


if __name__ == "__main__":
    main()
