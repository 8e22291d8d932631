"""Experiments on a spec's model that end in a report."""
