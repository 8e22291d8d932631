"""Shares the results of a program among passes over its rows."""

from gdldsl.kernels.cuda.layout import Layout
from gdldsl.kernels.cuda.pieces import in_pieces
from gdldsl.kernels.programs.program import OWN, Program

# Estimated seconds to build: past which a pass is worth halving, and the most for all of them.
_QUICK, _LONGEST = 8, 90
# A longer program is not even cut into pieces.
_MOST_NODES = 10_000


def passes_of(program: Program, itemsize: int) -> list[Layout]:
    """One for each index that finds results, and more where those would be slow to build."""
    if len(program.nodes) > _MOST_NODES:
        raise ValueError("it would take too long to build")
    groups = program.results_by_owner().values()
    passes = [each for results in groups for each in _halved(program, results, itemsize)]
    if _seconds(passes) > _LONGEST:
        raise ValueError("it would take too long to build")
    return passes


def _seconds(passes: list[Layout]) -> float:
    return sum(each.build_seconds() for each in passes)


def _layout(program: Program, results: list[int], itemsize: int) -> Layout:
    owner = max(OWN, *(program.results[n].index for n in results))
    # The cuts that joins force in the first round reach the values' origins in the second.
    return Layout(in_pieces(in_pieces(program.only(set(results)))), owner, itemsize)


def _halved(program: Program, results: list[int], itemsize: int) -> list[Layout]:
    """Each half repeats what both need, but builds sooner and needs fewer registers."""
    whole = [_layout(program, results, itemsize)]
    if len(results) == 1 or whole[0].states or _seconds(whole) <= _QUICK:
        return whole
    halves = results[: len(results) // 2], results[len(results) // 2 :]
    parts = [each for half in halves for each in _halved(program, half, itemsize)]
    return parts if _seconds(parts) < 0.75 * _seconds(whole) else whole
