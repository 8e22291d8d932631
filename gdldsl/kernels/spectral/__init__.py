"""Kernels for `runtime.spectral`."""
