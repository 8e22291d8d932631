"""Continuity and tunability: bounds on a Lipschitz constant, caps, and jumps."""
