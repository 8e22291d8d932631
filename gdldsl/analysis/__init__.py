"""A syntax tree to a checked blueprint."""

from gdldsl.analysis.analyser import Analysed, analyse
from gdldsl.analysis.sources import rebind
from gdldsl.analysis.unread import unread_operands

__all__ = ["Analysed", "analyse", "rebind", "unread_operands"]
