"""Attention over the edges into each node, in one pass with a running softmax.

For each head, out = sum of exp(s - m) v, over the sum of exp(s - m). No choice of m changes that,
so derivatives take it as fixed. The pass keeps m at the largest s so far, and rescales both sums.
"""

import math
from collections.abc import Sequence
from functools import cache

from torch import Tensor

from gdldsl.kernels.graph.bodies import Message
from gdldsl.kernels.programs.builder import Builder, Value
from gdldsl.kernels.programs.program import SHARED, Place, Program
from gdldsl.kernels.programs.rows import TARGET, Rows
from gdldsl.kernels.running import run

# A fold rounds once for each edge, and a back end can do better only for a plain sum.
_LONGEST_FOLD = 1024


def _sent_and_logits(builder: Builder, message: Message, heads: int) -> tuple[Value, Value]:
    sent, active = message.sent_and_value(builder)
    terms, each = active * builder.read(message.width, SHARED), message.width // heads
    return sent, builder.join([terms.part(h * each, each).total() for h in range(heads)])


def _over_heads(x: Value, width: int) -> Value:
    """Each head's number in all of its lanes."""
    return x.builder.join([x.part(h, 1).spread(width // x.width) for h in range(x.width)])


def _results(builder: Builder, width: int, heads: int) -> tuple[Place, Place, Place]:
    """The weighted sum, the sum of the weights, and m."""
    total, weight = builder.result([width], TARGET), builder.result([heads], TARGET)
    return Place(total), Place(weight), Place(builder.result([heads], TARGET, -math.inf))


@cache
def _sums(message: Message, heads: int) -> Program:
    """Takes the operands and the results of `_running`, and reads only m of the results."""
    builder, width = Builder(), message.width
    sent, logits = _sent_and_logits(builder, message, heads)
    *_, shift = (builder.read(size, TARGET) for size in (width, heads, heads))
    # A huge logit may be rounded far past m when it is computed again.
    weights = (logits - builder.if_less(shift, logits, logits, shift).apply("detach")).apply("exp")
    total, weight, _ = _results(builder, width, heads)
    builder.add_to(total, sent * _over_heads(weights, width))
    builder.add_to(weight, weights)
    return builder.finish()


@cache
def _running(message: Message, heads: int) -> Program:
    builder, width = Builder(), message.width
    sent, logits = _sent_and_logits(builder, message, heads)
    places = _results(builder, width, heads)
    total, weight, before = map(builder.current, places, (width, heads, heads))
    shift = builder.if_less(before, logits, logits, before)
    both = builder.join([before - shift, logits - shift]).apply("exp")
    kept, weights = both.part(0, heads), both.part(heads, heads)
    builder.set(total, total * _over_heads(kept, width) + sent * _over_heads(weights, width))
    builder.set(weight, weight * kept + weights)
    builder.set(before, shift)
    return builder.finish(surrogate=_sums(message, heads))


@cache
def _quotient(width: int, heads: int) -> Program:
    builder = Builder()
    total, weight = builder.read(width), builder.read(heads)
    # The weights of a node with any edge add up to 1 or more.
    factors = 1 / builder.if_less(weight, 0.5, 1, weight)
    builder.write(total * _over_heads(factors, width))
    return builder.finish()


def attended(
    message: Message, heads: int, operands: Sequence[Tensor], rows: Rows, degree: int
) -> Tensor:
    """The `operands` are the message's and the score. No node has more edges than `degree`."""
    results = run(_running(message, heads), operands, rows)
    if degree > _LONGEST_FOLD:
        results = run(_sums(message, heads), [*operands, *map(Tensor.detach, results)], rows)
    return run(_quotient(message.width, heads), results[:2], Rows(len(results[0])))[0]
