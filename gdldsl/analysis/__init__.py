"""A syntax tree to a checked blueprint."""

from gdldsl.analysis.analyser import Analysed, analyse
from gdldsl.analysis.settings import rebind

__all__ = ["Analysed", "analyse", "rebind"]
