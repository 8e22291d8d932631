"""Groups from generators, and their representations."""
