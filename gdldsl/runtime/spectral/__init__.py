"""Laplacians and their filters."""
