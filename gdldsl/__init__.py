"""A language and compiler for geometric deep learning.

A bad spec raises `GdlError`, whose text is the report that `gdlc` would print.
"""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from gdldsl.diagnostics import GdlError

if TYPE_CHECKING:
    from ase.calculators.calculator import Calculator
    from torch import nn

__all__ = ["GdlError", "assert_symmetric", "calculator", "load", "symmetrize"]


def load(path: str | PathLike[str]) -> "type[nn.Module]":
    """Compiles the spec at `path`, and returns its model's class."""
    from gdldsl.compiler import compile_file

    return compile_file(Path(path)).model_class()


def assert_symmetric(module: "nn.Module", spec: str | PathLike[str]) -> None:
    """Raises AssertionError, with the checker's report, unless `module` has the spec's symmetry."""
    from gdldsl import verify
    from gdldsl.compiler import analyse_file

    verify.assert_symmetric(module, analyse_file(Path(spec)).blueprint)


def calculator(run: str | PathLike[str]) -> "Calculator":
    """An ASE calculator for the potential that `gdlc train` wrote to the folder `run`."""
    from importlib.util import find_spec

    from gdldsl.data.frames import INSTALL_ASE
    from gdldsl.diagnostics import Code, Span, error

    if find_spec("ase") is None:
        raise error(Code.NOT_SUPPORTED, "a calculator needs ASE", Span(str(run)), INSTALL_ASE)
    from gdldsl.training.calculator import RunCalculator

    return RunCalculator(Path(run))


def symmetrize(module: "nn.Module", spec: str | PathLike[str]) -> "nn.Module":
    """`module`, averaged over the spec's finite group: x -> mean of g module(g^-1 x).

    `module` takes and returns the spec's fields. It must itself respect the order of any sets.
    """
    from gdldsl.compiler import analyse_file
    from gdldsl.diagnostics import Refusal
    from gdldsl.symmetrized import Symmetrized

    blueprint, spans, _ = analyse_file(Path(spec))
    try:
        return Symmetrized(module, blueprint)
    except Refusal as refusal:
        raise refusal.at(spans[""]) from None
