"""Builds the model under test, gives it weights, calls it and watches it."""
