"""Locality: what a change of one element, or a small deformation, may move."""
