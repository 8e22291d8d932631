"""Neighbour searches, tensor products and derivatives for points in space."""
