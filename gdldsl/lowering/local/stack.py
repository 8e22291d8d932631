"""`local` with windows alone: a plain stack of convolutions, h <- act(h + K * h).

A pass over the grid costs as much as a tenth of a convolution, so by default there is no norm, and
the residual is part of the kernel. The default activation leaks: under a large group a state has
few channels, and plain ReLU can silence them all. Approximate turns get a smooth one, which adds
less of the fine detail that they cannot turn.
"""

import math
from collections.abc import Sequence

from gdldsl import ir
from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Wiring
from gdldsl.lowering.local.update import Update, normalized
from gdldsl.lowering.maps.cells import grids_of
from gdldsl.lowering.maps.modules import Reach
from gdldsl.lowering.scope import Dropout

FIRST_GAIN = math.sqrt(2)


def sites(local: Local, wiring: Wiring, among: Sequence[Site]) -> list[Site]:
    """Those whose layers are such a stack."""
    others = wiring.relations or wiring.filters or wiring.on_elements or local.method == "average"
    if (
        others
        or wiring.modes
        or wiring.attended
        or local.order == 2
        or local.message == "attention"
        or local.aggregate == "max"
    ):
        return []
    return [site for site in among if set(site.axes) & set(wiring.windows)]


def first(update: Update, total: ir.Value) -> ir.Value:
    """The first state, from the sum of the operands' convolutions."""
    dropout = update.scope.dropout(update.local.dropout if update.local.depth == 1 else 0)
    return dropout(_activated(update, total))


def layer(update: Update, reach: Reach, dropout: Dropout) -> ir.Value:
    gain = 1 / math.sqrt(update.local.depth - 1)
    change = update.linear("convolve", reach=reach, bias=True, gain=gain)(update.own)
    return update.let("updated", _activated(update, ir.add(update.own, dropout(change))))


def _activated(update: Update, x: ir.Value) -> ir.Value:
    grids = update.scope.program.group.grids
    turns_approximately = any(grids[name].turns_approximately for name in grids_of(update.layout))
    x = normalized(update.local.norm or "none", x, update.layout)
    return update.activation(x, "silu" if turns_approximately else "leaky_relu")
