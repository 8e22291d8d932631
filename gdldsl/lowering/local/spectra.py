"""Spectral filters, and the layers of a `local` that has no other locality.

Those are a plain stack, h <- act(g(L) h), for which the theory of transfer has a bound.
"""

import math

from gdldsl import ir
from gdldsl.blueprint.localities import Spectrum
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Filter, Wiring
from gdldsl.ir.terms import Repeated, apply
from gdldsl.lowering.local.update import Update, normalized
from gdldsl.lowering.maps.modules import ITSELF, Map, Tied
from gdldsl.lowering.scope import Dropout

LEARNED_GAIN = 0.5


def filter_of(name: str, where: Filter, maps: Tied, gain: float, smooths: bool = False) -> Map:
    """A filter with one of `maps` for each function. If it `smooths`, they add to a low pass."""
    spectrum, source, scope = where.spectrum, maps.source, maps.scope
    count, before = spectrum.degree + 1, scope.program.weights
    each, described = maps.pointwise(False, gain / math.sqrt(count))
    scope.program.spend((scope.program.weights - before) * (count - 1))
    is_rational = spectrum.filter == "rational"
    constructor = apply(
        _filter_class(spectrum),
        Repeated(each, count),
        (*(axis.size for axis in source.axes), source.features),
        bound=spectrum.bound,
        iterations=spectrum.iterations,
        prior=_low_pass(spectrum) if smooths else None,
    )
    steps: ir.Size = 1
    if is_rational:
        scope.note("All poles of a filter are solved together, by sparse products alone.")
        unknown = ir.unknown(ir.Symbol("steps", spectrum.edges))
        steps = spectrum.iterations - 1 if spectrum.iterations else unknown
    else:
        scope.note("A polynomial is Clenshaw's recurrence: one sparse product a degree.")
    member = scope.member(name, constructor, described)
    operation = ir.Filter(member, spectrum.degree, is_rational, steps, spectrum.weights)
    return lambda x: operation(x, scope.arguments.laplacian(where))


def _filter_class(spectrum: Spectrum) -> str:
    if spectrum.filter == "rational":
        return "RationalFilter"
    return "ChebyshevFilter" if spectrum.is_within_bound else "PolynomialFilter"


def _low_pass(spectrum: Spectrum) -> tuple[float, ...]:
    """The coefficients of (1 - eigenvalue / bound)^degree, or of the mean of the functions."""
    n = spectrum.degree
    if spectrum.filter == "rational":
        return (round(1 / (n + 1), 4),) * (n + 1)
    return tuple((-1) ** k * (2 if k else 1) * math.comb(2 * n, n - k) / 4**n for k in range(n + 1))


def state_filter(update: Update, where: Filter, smooths: bool = False) -> Map:
    """A new filter from the layout of the state to itself."""
    features = update.layout._replace(axes=())
    maps = Tied(update.scope, features, features, ITSELF, shared=True)
    stem = f"{where.spectrum.edges}_" if len(update.wiring.filters) > 1 else ""
    gain = LEARNED_GAIN if smooths else 1
    return filter_of(f"{update.prefix}{stem}filter", where, maps, gain, smooths)


def add_filtered(update: Update, where: Filter, sender: Site) -> None:
    """Adds g(L) of the state of `sender`."""
    x, source = update.states[sender], update.layouts[sender]
    if source != update.layout:
        x = update.linear("to_filter", source)(x)
    update.add(state_filter(update, where)(x))


def is_stack(wiring: Wiring, site: Site) -> bool:
    others = wiring.relations or wiring.on_elements or wiring.convolved
    return not others and len(wiring.filters_into(site)) == 1 and wiring.senders(site) == [site]


def stack_layer(update: Update, dropout: Dropout) -> ir.Value:
    (where,) = update.wiring.filters_into(update.site)
    x = state_filter(update, where, smooths=True)(dropout(update.own))
    x = normalized(update.local.norm or "none", x, update.layout)
    return update.let("updated", update.activation(x, "leaky_relu"))
