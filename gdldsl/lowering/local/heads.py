"""The end of a `local`: from its last state to learned features, or to an output's type."""

from collections.abc import Collection

from gdldsl import ir
from gdldsl.algebra.permutations import Cells, point_orbits
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.networks import working_site
from gdldsl.blueprint.parts import Part, Site
from gdldsl.lowering.local import spectra, tangents
from gdldsl.lowering.local.stage import LocalStage
from gdldsl.lowering.local.update import normalized
from gdldsl.lowering.maps.averaging import unconstrained
from gdldsl.lowering.maps.harmonics import tangent_rank
from gdldsl.lowering.maps.linear import linear
from gdldsl.lowering.network import Result
from gdldsl.runtime.layouts import Layout

HEAD_GAIN = 0.5


def result(stage: LocalStage, part: Part, stacked: Collection[Site] = ()) -> Result:
    """The sites whose layers are `stacked` convolutions have no norm before their head."""
    site, averaging = working_site(part), stage.averaging
    x, layout = stage.states[site], stage.layouts[site]
    if spectra.is_stack(stage.wiring, site):
        x = stage.scope.dropout(stage.local.dropout)(x)
    if not stage.stage.projects_to and not averaging:
        return Result(x, (ir.Content(layout),))
    x, heads = x if site in stacked else before_head(stage, part, x), []
    for target in stage.targets(part):
        if tangent_rank(stage.scope, target) == 1 and not averaging:
            heads.append(tangents.head(stage, site, x, target, HEAD_GAIN))
            continue
        written = unconstrained(target) if averaging else target
        head = linear(stage.scope, "head", layout, written, gain=HEAD_GAIN, bias=True)(x)
        heads.append(averaging.mean(head, target) if averaging else head)
    return finished(stage, part, heads)


def finished(stage: LocalStage, part: Part, heads: list[ir.Value]) -> Result:
    """`heads` are on the layouts `stage.targets(part)`."""
    if stage.stage.projects_to:
        return stage.projected(part, heads)
    return Result(heads[0], (ir.Content(stage.result_layout(part.site)),))


def before_head(stage: LocalStage, part: Part, x: ir.Value) -> ir.Value:
    """Logits are read off a normalized state."""
    if not stage.stage.projects_to or not isinstance(part.typed.type, Category):
        return x
    norm, layout = stage.local.norm, stage.layouts[working_site(part)]
    if norm != "none" and _has_one_invariant(layout) and not stage.heads(part)[0].fibre:
        norm = "rms"  # centring would remove just that
    return normalized(norm, x, layout)


def _has_one_invariant(layout: Layout) -> bool:
    """Whether the sum of an element's numbers is their only invariant linear function."""
    orbits = (len(point_orbits(index.images)) for index in layout.fibre if not index.free)
    moved = (axis for axis in layout.axes if axis.images and not isinstance(axis, Cells))
    is_tied = any(moved) or any(axis in layout.fibre for axis in layout.axes)
    is_transitive = len(set(layout.fibre)) == len(layout.fibre) and all(n == 1 for n in orbits)
    return layout.channels == 1 and is_transitive and not is_tied
