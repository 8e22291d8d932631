"""A plan to the text of a standalone module."""

from gdldsl.codegen.emitter import emit

__all__ = ["emit"]
