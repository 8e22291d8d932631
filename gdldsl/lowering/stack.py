"""`local` with windows alone: a plain stack of convolutions, h <- act(h + K * h).

A pass over the grid costs as much as a tenth of a convolution, so by default there is no norm, and
the residual is part of the kernel. The default activation leaks: under a large group a state has
few channels, and plain ReLU can silence them all. Approximate turns get a smooth one, which adds
less of the fine detail that they cannot turn.
"""

import math
from collections.abc import Sequence

from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Wiring
from gdldsl.lowering import maps
from gdldsl.lowering.cells import grids_of
from gdldsl.lowering.layer import ACTIVATIONS, Update, normalized
from gdldsl.lowering.modules import Reach
from gdldsl.lowering.plan import call
from gdldsl.lowering.unit import Unit
from gdldsl.runtime.layouts import Layout

FIRST_GAIN = math.sqrt(2)


def sites(local: Local, wiring: Wiring, among: Sequence[Site]) -> list[Site]:
    """Those whose layers are such a stack."""
    others = wiring.relations or wiring.filters or wiring.on_elements or local.method == "average"
    if others or local.order == 2 or local.message == "attention" or local.aggregate == "max":
        return []
    return [site for site in among if set(site.axes) & set(wiring.windows)]


def _activated(unit: Unit, local: Local, code: str, layout: Layout) -> str:
    code = normalized(local, code, layout) if local.norm else code
    is_rough = any(unit.grids[name].is_rough for name in grids_of(layout))
    return call(ACTIVATIONS[local.activation or ("silu" if is_rough else "leaky_relu")], code)


def first(unit: Unit, local: Local, total: str, layout: Layout) -> str:
    """The first state, from the sum of the operands' convolutions."""
    code = _activated(unit, local, total, layout)
    if local.dropout and local.depth == 1:
        return call(unit.member("dropout", call("nn.Dropout", local.dropout)), code)
    return code


def layer(update: Update, reach: Reach, dropout: str | None) -> str:
    local, layout = update.local, update.layout
    convolution = maps.linear(
        update.program,
        update.unit,
        f"{update.prefix}convolve",
        layout,
        layout,
        reach=reach,
        shared=True,
        bias=True,
        gain=1 / math.sqrt(local.depth - 1),
        residual=not dropout,
    )
    code = convolution(update.own)
    code = f"{update.own} + {call(dropout, code)}" if dropout else code
    return update.let("updated", _activated(update.unit, local, code, layout))
