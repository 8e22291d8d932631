"""Kernels for `runtime.graph`."""
