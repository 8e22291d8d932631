"""Runs a method that a generated module marks as row-wise as one kernel."""
