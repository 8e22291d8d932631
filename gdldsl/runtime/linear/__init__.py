"""Equivariant linear maps, and the solver that finds their bases."""
