"""Exports a trained model to a file that runs without gdlc. docs/export.md describes it."""

from gdldsl.export.runs import export_run

__all__ = ["export_run"]
