"""Runs an exported potential within LAMMPS. Its copy there needs torch and numpy alone."""
