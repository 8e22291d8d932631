"""Lowers `local`: an embedding, layers of one of three recipes, and a head."""
