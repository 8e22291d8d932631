"""Named arrays: NPZ files, and the samples of Python data sets."""
