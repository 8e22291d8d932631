"""A module of the IR to the text of a standalone Python module."""

from gdldsl.codegen.emitter import emit

__all__ = ["emit"]
