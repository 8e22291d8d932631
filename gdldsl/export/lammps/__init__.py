"""Exports a potential to a folder that LAMMPS runs. docs/lammps.md describes it."""
