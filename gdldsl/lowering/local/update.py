"""One layer of `local`: each element adds to its state a function of itself and its messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gdldsl import ir
from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Wiring
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.maps.modules import ITSELF, Map, Reach, rounded
from gdldsl.lowering.scope import Dropout, Scope
from gdldsl.runtime.layouts import Layout

OUT_GAIN = 0.5


def normalized(norm: str | None, x: ir.Value, layout: Layout) -> ir.Value:
    # Centring would take too much from a state of very few numbers.
    return x if norm == "none" else ir.Norm(centres=norm != "rms" and layout.features >= 4)(x)


def _kept_share(depth: int) -> float:
    """How much of its state a node keeps in a layer of message passing.

    What all nodes have in common would otherwise pile up, and drown the small differences that
    several rounds of messages find. A deep stage keeps more, so that its input still arrives.
    """
    return rounded(max(1 - 3 / depth, 0.5))


@dataclass
class Update:
    """The new state of one `site`, from the `total` of the terms that are added to it.

    Its names start with `prefix`. If it `is_linear`, no map has a bias and `site` may lack a state.
    """

    scope: Scope
    local: Local
    wiring: Wiring
    layouts: Mapping[Site, Layout]
    states: Mapping[Site, ir.Value]
    site: Site
    prefix: str = ""
    is_linear: bool = False
    _total: ir.Value | None = field(default=None, init=False)

    def beside(self, states: Mapping[Site, ir.Value], prefix: str) -> "Update":
        """That of other `states` with the same layouts, which may only be mapped linearly."""
        return replace(self, states=states, prefix=self.prefix + prefix, is_linear=True)

    @property
    def layout(self) -> Layout:
        return self.layouts[self.site]

    @property
    def own(self) -> ir.Value:
        return self.states[self.site]

    @property
    def has_terms(self) -> bool:
        return self._total is not None

    @property
    def total(self) -> ir.Value:
        assert self._total
        return self.let("total", self._total)

    def let(self, name: str, value: ir.Value) -> ir.Value:
        return self.scope.let(self.prefix + name, value)

    def linear(
        self,
        name: str,
        source: Layout | None = None,
        target: Layout | None = None,
        *,
        bias: bool = False,
        gain: float = 1.0,
        reach: Reach = ITSELF,
        shared: bool = True,
    ) -> Map:
        """A new map, between layouts that are the state's by default."""
        layouts, bias = (source or self.layout, target or self.layout), bias and not self.is_linear
        return linear(
            self.scope, self.prefix + name, *layouts, reach, gain, shared=shared, bias=bias
        )

    def add(self, term: ir.Value, name: str = "total") -> None:
        self._total = self.let(name, ir.add(self._total, term)) if self._total else term

    def add_mapped(self, name: str, x: ir.Value, source: Layout | None = None) -> None:
        self.add(self.linear(name, source)(x))

    def activation(self, x: ir.Value, default: ir.Activation = "silu") -> ir.Value:
        return ir.Activate(self.local.activation or default)(x)

    def hidden(self) -> ir.Value:
        assert self._total
        return self.activation(normalized(self.local.norm, self._total, self.layout))

    def finish(self, hidden: ir.Value, dropout: Dropout, keeps_all: bool = False) -> ir.Value:
        has_out = self.local.message != "linear" or not self.wiring.senders(self.site)
        fades = has_out and not keeps_all and bool(self.wiring.relations_into(self.site))
        if has_out:
            # Whatever reads the state has a bias too, and a head of vectors would not see this one.
            bias = not self.wiring.modes
            hidden = self.linear("out", bias=bias, gain=1 if fades else OUT_GAIN)(hidden)
        kept = ir.scale(_kept_share(self.local.depth) if fades else 1, self.own)
        return self.let("updated", ir.add(kept, dropout(hidden)))
