"""A blueprint to the naive form of the IR: each message is computed on its edge."""

from gdldsl.lowering.model import lower

__all__ = ["lower"]
