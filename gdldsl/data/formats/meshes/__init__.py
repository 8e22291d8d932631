"""Meshes in OFF, OBJ and PLY, and the graphs and weights that follow from their faces."""
