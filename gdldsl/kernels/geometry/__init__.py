"""Neighbour searches and interactions."""
