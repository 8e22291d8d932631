"""The checker. It treats a module as a black box, and shares no mathematics with the compiler."""

from gdldsl.verify.checker import assert_symmetric, check_model, symmetry_error
from gdldsl.verify.counterexamples import save_counterexample
from gdldsl.verify.report import TOLERANCE, Approximation, Finding, Inconclusive, Report

__all__ = [
    "TOLERANCE",
    "Approximation",
    "Finding",
    "Inconclusive",
    "Report",
    "assert_symmetric",
    "check_model",
    "save_counterexample",
    "symmetry_error",
]
