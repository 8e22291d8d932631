"""One layer of `local`: each element adds to its state a function of itself and what it hears."""

from collections.abc import Mapping

from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.parts import Site
from gdldsl.blueprint.wiring import Wiring
from gdldsl.lowering import maps
from gdldsl.lowering.modules import ITSELF, Reach, is_plain
from gdldsl.lowering.plan import Binding, as_tuple, call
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


def _is_centred(local: Local, layout: Layout) -> bool:
    # Centring would take too much from a state of very few numbers.
    return local.norm not in ("none", "rms") and layout.features >= 4


def normalized(local: Local, code: str, layout: Layout) -> str:
    if local.norm == "none":
        return code
    return call("soft_layer_norm" if _is_centred(local, layout) else "soft_rms_norm", code)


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
        self._total = ""
        # Plain maps and their inputs, held back so that `finish` can fuse them.
        self._terms: list[tuple[str, str]] = []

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

    @property
    def total(self) -> str:
        """The variable that holds the sum so far, if there is one."""
        terms, self._terms = self._terms, []
        for member, code in terms:
            if self._total:
                self._accumulate(member, code)
            else:
                self._total = self.let("total", call(member, code))
        return self._total

    @total.setter
    def total(self, name: str) -> None:
        self._total = name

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

    def hear_itself(self, reach: Reach) -> None:
        linear = self.linear("own", bias=True, reach=reach)
        if self._is_plain(self.layout) and not self.total and self.wiring.relations_into(self.site):
            self._terms.append((linear.member, self.own))
        else:
            self.add(linear(self.own))

    def hear(self, name: str, code: str, source: Layout | None = None, shared: bool = True) -> None:
        """Adds a map of `code`. A plain one accumulates into the sum, which spares a pass."""
        linear = self.linear(name, source, shared=shared)
        if self._is_plain(source or self.layout) and self._terms:
            self._terms.append((linear.member, code))
        elif self._is_plain(source or self.layout) and self.total:
            self._accumulate(linear.member, code)
        else:
            self.add(linear(code))

    def _accumulate(self, member: str, code: str) -> None:
        self.unit.steps.append(Binding(self._total, call("plus_mapped", self._total, member, code)))

    def _is_plain(self, source: Layout) -> bool:
        return not self.is_linear and is_plain(self.layout) and is_plain(source)

    def activated(self) -> str:
        return call(self.activation, normalized(self.local, self.total, self.layout))

    def finish(self, dropout: str | None, change: str = "", keeps_all: bool = False) -> str:
        local, site = self.local, self.site
        has_out = local.message != "linear" or not self.wiring.senders(site)
        fades = has_out and not keeps_all and bool(self.wiring.relations_into(site))
        out = self.linear("out", bias=True, gain=1 if fades else OUT_GAIN) if has_out else None
        kept = f"{_kept_share(local.depth):.3g}" if fades else None
        if self._terms and not change and not dropout and _is_centred(local, self.layout):
            terms = f"[{', '.join(as_tuple(term) for term in self._terms)}]"
            options = {"out": out.member if out else None, "kept": kept}
            return self.let("updated", call("residual_update", terms, self.activation, **options))
        change = change or self.activated()
        change = out(change) if out else change
        change = call(dropout, change) if dropout else change
        if kept:
            return self.let("updated", call("torch.add", change, self.own, alpha=kept))
        return self.let("updated", f"{self.own} + {change}")
