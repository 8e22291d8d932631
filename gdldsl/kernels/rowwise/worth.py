"""For how many rows a traced program is quicker than the torch operations that it replaces.

Costs are in multiply-adds of whole vectors, and rounded from timings of layers 64 to 1024 wide.
"""

import math
import sys

from gdldsl.kernels.programs.program import Program

_LANES = 16
_CALL = 10_000  # of one torch operation
# A kernel lays out its matrices anew in each call. So many entries take a row, or a call, to repay.
_ENTRIES = 8_192
# Torch multiplies by a larger matrix in pieces that fit the cache, which a kernel does not.
_LARGEST = 1 << 20
# A lone product saves no call, so it gains only by its own speed.
_ROWS_OF_ONE_PRODUCT = 1_024


def worthwhile_rows(program: Program, passes: int) -> range:
    """`passes` counts the torch operations."""
    nodes = program.nodes
    matrices = {(x.data, nodes[x.args[0]].width * x.width) for x in nodes if x.op == "dense"}
    sizes = [size for _, size in matrices]
    if (passes < 2 and not sizes) or max(sizes, default=0) > _LARGEST:
        return range(0)
    # A tied matrix needs no expanding, but narrow blocks leave lanes idle.
    tied = [node.data for node in nodes if node.op == "tied"]
    entries = sum(len(each.terms) * each.height * each.width for each in tied)
    vectors = sum(len(each.terms) * each.height * math.ceil(each.width / _LANES) for each in tied)
    loss, gain = vectors - entries // 20, passes * _CALL + 2 * entries
    fewest = max(sum(sizes) // _ENTRIES - passes, _ROWS_OF_ONE_PRODUCT * (passes < 2))
    return range(fewest, 1 + gain // loss if tied else sys.maxsize)
