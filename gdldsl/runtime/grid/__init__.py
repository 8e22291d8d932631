"""Convolution and resampling on grids."""
