"""One layer of `local`: each element adds to its state a function of itself and what it hears."""

from collections.abc import Mapping

from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Wiring
from gdldsl.lowering import maps
from gdldsl.lowering.modules import ITSELF, Reach, is_plain
from gdldsl.lowering.plan import Binding, call
from gdldsl.lowering.program import Program
from gdldsl.lowering.unit import Need, Unit
from gdldsl.runtime.layouts import Layout

ACTIVATIONS = {
    "silu": "F.silu",
    "relu": "F.relu",
    "leaky_relu": "leaky",
    "gelu": "F.gelu",
    "tanh": "torch.tanh",
}
OUT_GAIN = 0.5


def normalized(local: Local, code: str, layout: Layout) -> str:
    if local.norm == "none":
        return code
    # Centring would take too much from a state of very few numbers.
    centred = local.norm != "rms" and layout.features >= 4
    return call("soft_layer_norm" if centred else "soft_rms_norm", code)


def _kept_share(depth: int) -> float:
    """How much of its state a node keeps in a layer of message passing.

    What all nodes have in common would otherwise pile up, and drown the small differences that
    several rounds of messages find. A deep stage keeps more, so that its input still arrives.
    """
    return max(1 - 3 / depth, 0.5)


class Update:
    """The new state of one `site`, from the sum of the terms that are added to it.

    `states` are the caller's variables. The names that it gives start with `prefix`.
    """

    def __init__(
        self,
        program: Program,
        unit: Unit,
        local: Local,
        wiring: Wiring,
        layouts: Mapping[Site, Layout],
        states: Mapping[Site, Need],
        site: Site,
        prefix: str,
    ) -> None:
        self.program, self.unit, self.local, self.wiring = program, unit, local, wiring
        self.layouts, self.states, self.site, self.prefix = layouts, states, site, prefix
        self.layout, self.is_linear = layouts[site], False
        self.activation = ACTIVATIONS[local.activation or "silu"]
        self.total = ""

    def of(self, states: Mapping[Site, Need], prefix: str) -> "Update":
        """That of other `states` with the same layouts."""
        parts = self.local, self.wiring, self.layouts, states, self.site, self.prefix + prefix
        return Update(self.program, self.unit, *parts)

    def beside(self, states: Mapping[Site, Need], prefix: str) -> "Update":
        """That of other `states`, which may only be mapped linearly, and which `site` may lack."""
        update = self.of(states, prefix)
        update.is_linear = True
        return update

    @property
    def own(self) -> str:
        return self.state(self.site)

    def state(self, site: Site) -> str:
        return self.unit.get(self.states[site])

    def let(self, name: str, code: str) -> str:
        return self.unit.let(self.prefix + name, code)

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
    ) -> maps.Map:
        """A new map, between layouts that are the state's by default."""
        layouts = source or self.layout, target or self.layout
        return maps.linear(
            self.program,
            self.unit,
            self.prefix + name,
            *layouts,
            reach=reach,
            shared=shared,
            bias=bias and not self.is_linear,
            gain=gain,
        )

    def add(self, term: str) -> None:
        if self.total:
            self.unit.steps.append(Binding(self.total, f"{self.total} + {term}"))
        else:
            self.total = self.let("total", term)

    def hear(self, name: str, code: str, source: Layout | None = None, shared: bool = True) -> None:
        """Adds a map of `code`. A plain one accumulates into the sum, which spares a pass."""
        linear = self.linear(name, source, shared=shared)
        if (
            self.total
            and not self.is_linear
            and is_plain(self.layout)
            and is_plain(source or self.layout)
        ):
            self.unit.steps.append(Binding(self.total, call(linear.member, code, onto=self.total)))
        else:
            self.add(linear(code))

    def activated(self) -> str:
        return call(self.activation, normalized(self.local, self.total, self.layout))

    def finish(self, dropout: str | None, change: str = "", keeps_all: bool = False) -> str:
        local, site, change = self.local, self.site, change or self.activated()
        has_out = local.message != "linear" or not self.wiring.senders(site)
        fades = has_out and not keeps_all and bool(self.wiring.relations_into(site))
        if has_out:
            change = self.linear("out", bias=True, gain=1 if fades else OUT_GAIN)(change)
        change = call(dropout, change) if dropout else change
        if fades:
            share = f"{_kept_share(local.depth):.3g}"
            return self.let("updated", call("torch.add", change, self.own, alpha=share))
        return self.let("updated", f"{self.own} + {change}")
