"""Where no weights could guarantee the cap of `lipschitz=`."""

from collections.abc import Iterator, Sequence

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.operation import Context, Port
from gdldsl.blueprint.parts import Site, Typed
from gdldsl.blueprint.wiring import Wiring
from gdldsl.diagnostics import Code, Refusal

_Obstacle = tuple[str, str]  # a reason, and a remedy


def is_discrete(context: Context, port: Port) -> bool:
    """Whether it is an input of categories: part of the structure, which a cap holds fixed."""
    content = port.part.contents[0]
    is_category = isinstance(content, Typed) and isinstance(content.type, Category)
    return is_category and port.name in context.inputs


def check_cap(context: Context, local: Local, wiring: Wiring, sites: Sequence[Site]) -> None:
    if obstacles := [*_in_options(local, wiring), *_in_wiring(context, wiring, sites)]:
        reason, remedy = obstacles[0]
        raise Refusal(Code.NO_CAP, f"no cap can be guaranteed: {reason}", remedy)


def _in_options(local: Local, wiring: Wiring) -> Iterator[_Obstacle]:
    if local.message == "attention":
        yield "attention multiplies features with each other", "remove `message`"
    for grid in wiring.attended:
        yield "`past` without `k` is attention", f"write `past({grid}, k)`"
    if local.order == 2:
        yield "states on pairs are multiplied with each other", "remove `order`"
    if local.method == "average":
        yield "it is kept by shared weights, and an average has none", "remove `method`"
    # A mean along edges repeats what a hub sends, and a maximum over a set what one element sends.
    is_mean_of_all = local.aggregate == "mean" and not (wiring.relations or wiring.label_graphs)
    if local.within and local.aggregate and not is_mean_of_all:
        reason = f"a {local.aggregate} passes one element's change on to all that read it, in full"
        yield reason, "remove `aggregate`: the stage then weighs neighbours by their number"


def _in_wiring(context: Context, wiring: Wiring, sites: Sequence[Site]) -> Iterator[_Obstacle]:
    for search in wiring.searches:
        yield f"any number of points can crowd into one `{search.call}`", "give the edges as data"
    for spectrum in (each.spectrum for each in wiring.filters):
        if spectrum.inputs:
            yield "a filter's slope by its weights and masses has no bound", "remove these"
        if spectrum.filter == "polynomial" and not spectrum.is_within_bound:
            remedy = "use the normalized Laplacian without `bound`, or a rational filter"
            yield "a graph can have eigenvalues above `bound`, where a polynomial grows", remedy
    for site in sites:
        if wiring.ends(site):
            yield "a node's change reaches each of its edges, however many", "cap a stage on nodes"
        for port in (port for port in wiring.feeds(site) if not is_discrete(context, port)):
            if any(map(context.is_affine, port.part.contents)):
                reason = f"under `translate`, `{port.name}` is read through its steps and phases"
                yield reason, "give the stage a difference of points"
            grid = context.domains.grid_of(site)
            on_cells = context.domains.is_any_size(grid) and grid not in port.site.axes
            if port.site.rows != site.rows or on_cells:
                reason = f"a change of `{port.name}` reaches all of {site}, however many there are"
                yield reason, f"give `{port.name}` to a later stage, after `pool`"
        senders = [link.sender for link in wiring.broadcasts_into(site)]
        for rows in {*senders, *(other.rows for other in wiring.across_axes(site))} - {site.rows}:
            reason = f"one change in {Site(rows=rows)} reaches all of {site}, however many"
            yield reason, "let `everywhere` name one domain"
