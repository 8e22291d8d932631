"""What in a spec keeps a model from having a limit as its graphs grow."""

from collections.abc import Iterator

from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.ends import AtEnd
from gdldsl.blueprint.localities import Everywhere, Locality, Spectrum
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.networks import Local, Wired
from gdldsl.blueprint.scales import Pool
from gdldsl.diagnostics import listing
from gdldsl.studies.transfer.graph_model import GraphModel


def filters_lack_a_limit(tested: GraphModel) -> str | None:
    """Why the filters are not those of one Laplacian of the space, if so."""
    if tested.filters and not tested.has_one_laplacian:
        return "the spectra have different Laplacians"
    if any(map(_is_unscaled, tested.blueprint.spectra)):
        return "D - W has neither weights nor masses"
    return None


def network_lacks_a_limit(tested: GraphModel) -> str | None:
    """Why the network cannot be run on the space itself, if so."""
    blueprint = tested.blueprint
    of_graphs = {field.name for field in blueprint.inputs if field.site.rows == tested.edges}
    of_graphs |= {spectrum.mass for spectrum in blueprint.spectra if spectrum.mass}
    for stage in (stage for stage in blueprint.stages if stage.built):
        operation = stage.operation
        if isinstance(operation, Wired):
            wiring = operation.wiring(blueprint.context())
            attends = isinstance(operation, Local) and operation.message == "attention"
            if wiring.relations or (attends and wiring.everywhere):
                return f"`{stage.name}` passes messages"
        if isinstance(operation, Derivative):
            return f"`{stage.name}` is a derivative by the values at single nodes"
        if isinstance(operation, AtEnd):
            return f"`{stage.name}` reads the ends of edges"
        if isinstance(operation, Pool) and tested.edges in operation.over:
            return f"`{stage.name}` pools the edges"
        if read := of_graphs.intersection(operation.operands):
            return f"`{stage.name}` reads {listing(sorted(read))}, which only a graph has"
    if blueprint.paired_sets:
        return "it has states on pairs"
    if any(size_dependence(blueprint)):
        return filters_lack_a_limit(tested) or "it depends on the graph's size"
    return filters_lack_a_limit(tested)


def size_dependence(blueprint: Blueprint) -> Iterator[str]:
    """A sentence for each sum whose number of terms grows with the graph."""
    for stage in (stage for stage in blueprint.stages if stage.built):
        for terms, remedy in _sums(blueprint, stage.operation):
            yield (
                f"`{stage.name}` sums over {terms}, so the model depends on the graph's size. "
                f"With {remedy} it would not."
            )


def _sums(blueprint: Blueprint, operation: object) -> Iterator[tuple[str, str]]:
    growing = {*blueprint.sets, *blueprint.edges}
    if isinstance(operation, Pool) and operation.by == "sum":
        yield from ((f"all `{name}`", '`by="mean"`') for name in operation.over if name in growing)
    if not isinstance(operation, Wired):
        return
    if any(map(_is_unscaled, operation.within)):
        yield "neighbours in D - W", '`mass=` or `laplacian="normalized"`'
    remedy = '`local(..., aggregate="mean")`'
    if isinstance(operation, Local):
        if operation.order == 2:
            yield "all nodes for each pair", '`order=1, aggregate="mean"`'
            return
        if operation.lipschitz:  # States are averaged, but edge fields only divided by a root.
            wiring = operation.wiring(blueprint.context())
            if any(map(wiring.edge_fields, wiring.relations)):
                yield "the fields of a node's edges", '`aggregate="mean"` in place of `lipschitz`'
            return
        if operation.message == "attention" or operation.aggregate in ("mean", "max"):
            return
        remedy = '`aggregate="mean"`'
    if operation.wiring(blueprint.context()).relations:
        yield "neighbours, of which a finer graph may have more", remedy
    for where in (where for where in operation.within if isinstance(where, Everywhere)):
        yield from ((f"all `{name}`", remedy) for name in where.domains if name in growing)


def _is_unscaled(where: Locality) -> bool:
    return isinstance(where, Spectrum) and where.laplacian == "combinatorial" and not where.inputs
