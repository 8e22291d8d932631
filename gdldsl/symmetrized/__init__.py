"""Anyone's network, made equivariant by averaging over a spec's finite group."""

from gdldsl.symmetrized.wrapper import Symmetrized

__all__ = ["Symmetrized"]
