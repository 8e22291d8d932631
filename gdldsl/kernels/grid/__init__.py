"""Convolution and resampling."""
