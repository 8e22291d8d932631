"""Neighbour sampling: steps on the neighbourhoods of some targets, and exact evaluation."""
