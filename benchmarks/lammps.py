"""Potentials in real LAMMPS, beside the ASE calculator: single frames, minimization and dynamics.

The potentials are small and briefly trained, since only the agreement matters.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator

import gdldsl
from benchmarks.checkout import SPECS
from benchmarks.report import positive, print_table
from gdldsl.export import export_run
from gdldsl.export.lammps.structure import data_file

BARS = 1.6021765e6  # in 1 eV/Å^3, as LAMMPS has it
SET_UP = """clear
units metal
boundary {boundary}
read_data {name}.data
pair_style zero 3.0
pair_coeff * *
include potential.lammps
compute each all pe/atom
compute virial all pressure NULL virial
thermo_style custom step temp pe c_virial[*]
timestep 0.0005
"""
RECORD = """dump last all custom 1 {name}.dump id type mass x y z fx fy fz c_each
dump_modify last sort id format float %.17g
run 0
print "$(pe) {pressures} $(lx) 0 0 $(xy) $(ly) 0 $(xz) $(yz) $(lz)" file {name}.txt screen no
"""
RELAX = "min_modify norm inf\nminimize 0 1e-4 2000 2000\n"
DYNAMICS = """velocity all create 500 1 mom yes
fix move all {ensemble}
variable total equal econserve
variable potential equal pe
fix record all ave/time 1 1 1 v_total v_potential file {name}.txt format " %.17g"
run {steps}
"""


class Session:
    """Cases that one process of LAMMPS runs in turn, in an exported folder."""

    def __init__(self, folder: Path, calculator: Calculator) -> None:
        self.folder, self.calculator, self.script = folder, calculator, ""
        self.starts: dict[str, Atoms] = {}

    def add(self, atoms: Atoms, commands: str, **words: object) -> str:
        name = f"case{len(self.starts)}"
        self.starts[name] = atoms
        (self.folder / f"{name}.data").write_bytes(data_file(atoms))
        boundary = " ".join("p" if axis else "m" for axis in atoms.pbc)
        pressures = " ".join(f"$(c_virial[{i}])" for i in (1, 2, 3, 6, 5, 4))  # in Voigt's order
        words |= {"name": name, "boundary": boundary, "pressures": pressures}
        self.script += (SET_UP + commands).format(**words)
        return name

    def run(self, command: Sequence[str]) -> None:
        (self.folder / "in.cases").write_text(self.script)
        line = [*command, "-in", "in.cases", "-screen", "none"]
        if subprocess.run(line, cwd=self.folder).returncode:
            raise SystemExit((self.folder / "log.lammps").read_text()[-1000:])

    def end(self, name: str) -> tuple[Atoms, list[np.ndarray]]:
        """LAMMPS's last atoms, with its energy, atoms' energies, forces and stress."""
        totals = np.loadtxt(self.folder / f"{name}.txt")
        rows, start = np.loadtxt(self.folder / f"{name}.dump", skiprows=9), self.starts[name]
        atoms = Atoms(start.numbers, rows[:, 3:6], cell=totals[7:].reshape(3, 3), pbc=start.pbc)
        atoms.calc = self.calculator
        return atoms, [totals[0], rows[:, 9], rows[:, 6:9], -totals[1:7] / BARS]

    def differences(self, name: str, has_moved: bool = False) -> list[float]:
        """The energies are compared with those of the frame before it was boxed and turned."""
        atoms, found = self.end(name)
        frame = atoms if has_moved else self.starts[name]
        expected = [
            self.calculator.get_potential_energy(frame),
            self.calculator.get_property("energies", frame),
            atoms.get_forces(),
            atoms.get_stress() if atoms.pbc.any() else np.nan,
        ]
        return [np.abs(a - b).max() for a, b in zip(found, expected, strict=True)]


def bare(atoms: Atoms, pbc: Sequence[bool] | None = None) -> Atoms:
    periodic = np.array(atoms.pbc if pbc is None else pbc, bool)
    return Atoms(atoms.numbers, atoms.positions, cell=atoms.cell * periodic[:, None], pbc=periodic)


def compare(
    title: str, folder: Path, run: Path, frames: list[Atoms], command: list[str], steps: int
) -> tuple[list[list[str]], list[list[str]]]:
    """The rows of both tables."""
    session, first = Session(folder, gdldsl.calculator(run)), frames[0]
    groups, moving, ensembles, relax = {f"{len(frames)} frames": frames}, first, ["nve"], RELAX
    if first.pbc.any():
        larger = first.repeat(2)
        moving = larger[np.random.default_rng(0).permutation(len(larger))]
        moving.rattle(0.02)
        groups["open axes"] = [bare(first, pbc) for pbc in ([1, 1, 0], [1, 0, 1], [0, 1, 0])]
        groups[f"{len(moving)} atoms, shuffled"] = [moving]
        ensembles.append("npt temp 500 500 0.1 tri 0 0 1.0")
        relax = f"fix box all box/relax tri 0 vmax 0.001\n{RELAX}unfix box\n"
    cases = {key: [session.add(atoms, RECORD) for atoms in own] for key, own in groups.items()}
    relaxed = session.add(first, relax + RECORD)
    dynamics = [session.add(moving, DYNAMICS, ensemble=each, steps=steps) for each in ensembles]
    session.run(command)

    worst = {key: np.max([session.differences(n) for n in own], 0) for key, own in cases.items()}
    largest = np.abs(session.end(relaxed)[0].get_forces()).max()
    worst[f"minimized to {largest:.0e} eV/Å"] = session.differences(relaxed, has_moved=True)
    agreement = [
        [f"{title}: {key}", *("" if np.isnan(x) else f"{x:.0e}" for x in row)]
        for key, row in worst.items()
    ]
    conservation = []
    for name, ensemble in zip(dynamics, ensembles, strict=True):
        _, total, potential = np.loadtxt(folder / f"{name}.txt").T
        drift = np.polyfit(np.linspace(0, 1, len(total)), total, 1)[0]
        figures = [f"{1e3 * each:.2f}" for each in (drift, total.std(), potential.std())]
        conservation.append([f"{title}: {len(moving)} atoms, {ensemble.split()[0]}", *figures])
    return agreement, conservation


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ethanol", type=Path, help="train.xyz of rMD17 ethanol")
    parser.add_argument("carbon", type=Path, help="periodic carbon cells, with forces and virials")
    parser.add_argument("--lmp", default="lmp")
    parser.add_argument("--mpirun", help="with this, each case also runs on two ranks")
    parser.add_argument("--frames", type=positive, default=20)
    parser.add_argument("--steps", type=positive, default=500)
    parser.add_argument("--runs", type=Path, help="keeps the trained runs, and reuses them")
    args = parser.parse_args()
    commands = {"": [args.lmp]}
    if args.mpirun:
        commands[", 2 ranks"] = [args.mpirun, "-n", "2", args.lmp]
    agreement, conservation = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for title, name, data in [
            ("ethanol", "potential", args.ethanol),
            ("carbon", "crystal", args.carbon),
        ]:
            run, folder = (args.runs or Path(scratch)) / name, Path(scratch, f"{name}.lammps")
            frames = ase.io.read(data, ":100")
            if not run.exists():
                spec = re.sub(r"width=\d+", "width=8", (SPECS / f"{name}.gdl").read_text())
                ase.io.write(few := Path(scratch, "few.xyz"), frames)
                gdldsl.train(spec, few, run, epochs=10)
            export_run(run, folder)
            frames = [bare(atoms) for atoms in frames[: args.frames]]
            for ranks, command in commands.items():
                rows = compare(title + ranks, folder, run, frames, command, args.steps)
                agreement += rows[0]
                conservation += rows[1]
    columns = ["Energy, eV", "An atom's, eV", "Force, eV/Å", "Stress, eV/Å^3"]
    print_table(["Largest difference", *columns], agreement)
    columns = ["Fitted drift", "Spread of the conserved energy", "Spread of the potential"]
    print_table([f"{args.steps:,} steps of 0.5 fs, in meV", *columns], conservation)


if __name__ == "__main__":
    main()
