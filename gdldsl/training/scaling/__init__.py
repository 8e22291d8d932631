"""Fits a model's fixed scalings and offsets to the training data."""
