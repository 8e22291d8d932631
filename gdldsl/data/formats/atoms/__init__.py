"""Frames of atoms, from extended XYZ or from ASE."""
