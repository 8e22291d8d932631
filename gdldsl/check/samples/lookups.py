"""Facts of a blueprint that several checks ask for."""

from gdldsl.blueprint.derivatives import Stress
from gdldsl.blueprint.domains import Grid
from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.localities import Radius
from gdldsl.blueprint.model import Blueprint, Input
from gdldsl.blueprint.networks import Local
from gdldsl.blueprint.operation import Context, Operation


def two_way_edges(blueprint: Blueprint) -> list[str]:
    """Those that are listed in both directions: undirected ones, and those of a spectrum."""
    filtered = {spectrum.edges for spectrum in blueprint.spectra}
    listed = ((n, edges) for n, edges in blueprint.edges.items() if n not in blueprint.queries)
    return [name for name, edges in listed if edges.undirected or name in filtered]


def grid_names(blueprint: Blueprint) -> list[str]:
    return [name for name, domain in blueprint.domains.items() if isinstance(domain, Grid)]


def depth(operation: Operation) -> int:
    return operation.depth if isinstance(operation, Local) else 1


def rows_in_stage(context: Context, operation: Operation, name: str) -> str:
    """The domain that a locality on `name` applies to: its parent, if the fields were coarsened."""
    parts = [port.part for port in context.ports(operation.operands)]
    if any(part.site.rows == name for part in parts):
        return name
    return next((part.site.rows for part in parts if part.site.rows and name in part.finer), name)


def mask_inputs(blueprint: Blueprint) -> set[str]:
    kinds = (output.typed.type for output in blueprint.outputs)
    return {kind.mask for kind in kinds if isinstance(kind, Category) and kind.mask}


def cell_inputs(blueprint: Blueprint) -> dict[str, str]:
    """Each input that holds lattice vectors, and the first points that it repeats."""
    users = reversed([*blueprint.searches, *blueprint.operations.values()])
    return {u.cell: u.points for u in users if isinstance(u, Radius | Stress) and u.cell}


def structural_inputs(blueprint: Blueprint) -> set[str]:
    """The real inputs that cannot take any value: masks, cells, and a Laplacian's numbers."""
    laplacians = (name for spectrum in blueprint.spectra for name in spectrum.inputs)
    return {*mask_inputs(blueprint), *cell_inputs(blueprint), *laplacians}


def free_reals(blueprint: Blueprint) -> list[Input]:
    held = structural_inputs(blueprint)
    reals = (field for field in blueprint.inputs if not isinstance(field.typed.type, Category))
    return [field for field in reals if field.name not in held]
