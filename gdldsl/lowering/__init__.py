"""A blueprint to a plan of runtime calls."""

from gdldsl.lowering.model import lower

__all__ = ["lower"]
