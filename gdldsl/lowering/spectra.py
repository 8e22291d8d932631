"""Spectral filters, and the layers of a `local` that has no other locality.

Those are a plain stack, h <- act(g(L) h), for which the theory of transfer has a bound.
"""

import math

from gdldsl.blueprint.localities import Spectrum
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Filter, Wiring
from gdldsl.lowering.layer import ACTIVATIONS, Update, normalized
from gdldsl.lowering.modules import ITSELF, Module
from gdldsl.lowering.plan import as_tuple, call
from gdldsl.lowering.unit import Unit

LEARNED_GAIN = 0.5


def filter_member(
    unit: Unit, name: str, spectrum: Spectrum, maps: Module, gain: float, smooths: bool = False
) -> str:
    """A filter with one of `maps` for each function. If it `smooths`, they add to a low pass."""
    count, source, program = spectrum.degree + 1, maps.source, maps.program
    before = program.weights
    each = maps.pointwise(False, gain / math.sqrt(count))
    program.spend((program.weights - before) * (count - 1))
    is_polynomial = spectrum.filter == "polynomial"
    code = call(
        "PolynomialFilter" if is_polynomial else "RationalFilter",
        f"[{each} for _ in range({count})]",
        as_tuple((*(axis.size for axis in source.axes), source.features)),
        bound=spectrum.bound,
        iterations=spectrum.iterations,
        prior=as_tuple(_low_pass(spectrum)) if smooths else None,
    )
    return unit.member(name, code)


def _low_pass(spectrum: Spectrum) -> tuple[float, ...]:
    """The coefficients of (1 - eigenvalue / bound)^degree, or of the mean of the functions."""
    n = spectrum.degree
    if spectrum.filter == "rational":
        return (round(1 / (n + 1), 4),) * (n + 1)
    return tuple((-1) ** k * (2 if k else 1) * math.comb(2 * n, n - k) / 4**n for k in range(n + 1))


def state_filter(update: Update, where: Filter, smooths: bool = False) -> str:
    """A new filter from the layout of the state to itself."""
    features = update.layout._replace(axes=())
    maps = Module(update.program, features, features, ITSELF, shared=True)
    name = update.prefix + f"{where.spectrum.edges}_" * (len(update.wiring.filters) > 1) + "filter"
    gain = LEARNED_GAIN if smooths else 1
    return filter_member(update.unit, name, where.spectrum, maps, gain, smooths)


def filtered(update: Update, where: Filter, sender: Site) -> str:
    """g(L) of the state of `sender`."""
    code, source = update.state(sender), update.layouts[sender]
    if source != update.layout:
        code = update.linear("to_filter", source)(code)
    return call(state_filter(update, where), code, update.unit.laplacian(where))


def is_stack(wiring: Wiring, site: Site) -> bool:
    others = wiring.relations or wiring.on_elements or wiring.windows
    return not others and len(wiring.filters_into(site)) == 1 and wiring.senders(site) == [site]


def stack_layer(update: Update, dropout: str | None) -> str:
    local, (where,) = update.local, update.wiring.filters_into(update.site)
    code = call(dropout, update.own) if dropout else update.own
    code = call(state_filter(update, where, smooths=True), code, update.unit.laplacian(where))
    code = normalized(local, code, update.layout) if local.norm else code
    return update.let("updated", call(ACTIVATIONS[local.activation or "leaky_relu"], code))
