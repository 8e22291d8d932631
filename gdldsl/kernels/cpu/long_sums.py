"""Keeps a sum over very many rows of one owner accurate, such as that over the edges of a hub.

Between two blocks of rows, the sum so far moves into a `carry`, and only what that addition rounds
off stays behind. So no row is added to a large number, and the carry loses nothing.
"""

import math

from gdldsl.kernels.cpu.assembly import Code

# Sums of fewer rows are left as they are.
LONG = 128


def set_aside(code: Code, total: str, carry: str, count: int) -> None:
    """By Knuth's two-sum, which leaves carry + total exactly as it was."""
    for start, lanes in code.chunks(count, code.target.lanes):
        places = code.at(carry, start), code.at(total, start)
        a, b = (code.load(place, lanes) for place in places)
        both = code.arithmetic("add", a, b)
        of_b = code.arithmetic("sub", both, a)
        lost_a = code.arithmetic("sub", a, code.arithmetic("sub", both, of_b))
        lost = code.arithmetic("add", lost_a, code.arithmetic("sub", b, of_b))
        infinity, zero = code.constant(math.inf, lanes), code.constant(0, lanes)
        code.store(places[0], both)
        code.store(places[1], code.if_less(code.function("fabs", both), infinity, lost, zero))
