"""The sphere: its latitudes, areas and harmonics."""
