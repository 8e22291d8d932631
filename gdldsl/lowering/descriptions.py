"""The words in a generated module. They hold names and numbers, and never a spec's strings."""

import math
from collections.abc import Iterable, Iterator

from gdldsl import ir
from gdldsl.blueprint.arithmetic import Channels
from gdldsl.blueprint.ends import AtEnd
from gdldsl.blueprint.field_types import Category, may_be_absent
from gdldsl.blueprint.localities import (
    AllPairs,
    GridSpectrum,
    Locality,
    Past,
    Radius,
    Search,
    Spectrum,
    Window,
)
from gdldsl.blueprint.model import ChosenWidth, Input, Output, Stage
from gdldsl.blueprint.names import batch_argument
from gdldsl.blueprint.networks import Local, Wired
from gdldsl.blueprint.parts import Part, Site
from gdldsl.blueprint.priors import Prior
from gdldsl.blueprint.scales import Coarsen, Pool
from gdldsl.lowering.boundary import at_any_size
from gdldsl.lowering.program import Program, features_of

SIDES = {1: ["length"], 2: ["height", "width"], 3: ["depth", "height", "width"]}


def shape(site: Site, sizes: Iterable[int | str]) -> str:
    return f"[{', '.join([site.rows or 'samples', *map(str, sizes)])}]"


def field_shape(program: Program, field: Input | Output) -> str:
    domains, kind, logits = program.domains, field.typed.type, isinstance(field, Output)
    sizes = list(map(str, at_any_size(domains, field.site, field.typed, logits).start))
    if (grid := domains.grid_of(field.site)) and domains.is_any_size(grid):
        sizes[-domains.dimensions(grid) :] = SIDES[domains.dimensions(grid)]
    if logits and isinstance(kind, Category) and domains.is_any_size(kind.domain):
        sizes[-1] = f"{kind.domain} + {len(kind.extra)}" if kind.extra else str(kind.domain)
    return shape(field.site, sizes)


def part_shape(program: Program, part: Part, contents: tuple[ir.Content, ...]) -> str:
    def size(axis: str) -> int | str:
        if program.domains.is_any_size(axis):
            return axis
        grid = program.group.grids.get(axis)
        return math.prod(grid.shape(part.scale)) if grid else program.domains.axis(axis).size

    features = program.unsized_classes(contents) or features_of(contents)
    return shape(part.site, [*map(size, part.site.axes), features])


def _per_axis(given: int | tuple[int, ...]) -> str:
    return str(given if isinstance(given, int) else list(given))


def _locality(where: Locality) -> str:
    if isinstance(where, AllPairs):
        return f"within=all_pairs({where.points})"
    if isinstance(where, Search):
        extent = where.r if isinstance(where, Radius) else where.k
        return f"within={where.call}({where.points}, {extent})"
    if isinstance(where, Spectrum):
        return f"within=spectrum({where.edges}, {where.filter}, degree={where.degree})"
    if isinstance(where, GridSpectrum):
        return f"within=spectrum({where.domain}, modes={_per_axis(where.modes)})"
    size = [_per_axis(where.size)] if isinstance(where, Window) else []
    if isinstance(where, Past):
        size = [str(where.k)] * bool(where.k) + [f"axis={where.axis}"] * bool(where.axis)
    if isinstance(where, Window | Past) and where.dilation != 1:
        size.append(f"dilation={_per_axis(where.dilation)}")
    return f"within={where.call}({', '.join([*where.domains, *size])})"


def stage_summary(stage: Stage, chosen: ChosenWidth | None = None) -> str:
    operation = stage.operation
    arguments = list(operation.operands)
    if isinstance(operation, Prior) and not arguments:
        arguments += map(str, operation.species)  # analysis has found it among the elements
    if isinstance(operation, Wired | Prior):
        arguments += map(_locality, operation.within)
    if chosen:
        arguments += [f"width={chosen.width} in place of {chosen.usual}"]
    if isinstance(operation, Local):
        arguments += [f"depth={operation.depth}"]
        sends = any(where.call not in ("window", "past", "spectrum") for where in operation.within)
        if operation.message != "mlp" or (sends and not operation.lipschitz):
            arguments += [f"message={operation.message}"]
        if operation.bodies:
            arguments += [f"bodies={operation.bodies}"]
        if operation.order == 2:
            arguments += ["order=2"]
        if operation.lipschitz:
            arguments += [f"lipschitz={operation.lipschitz}"]
        if not operation.orient:
            arguments += ["orient=false"]
    if isinstance(operation, AtEnd):
        arguments += [operation.edges]
    if isinstance(operation, Channels):
        arguments += [str(list(operation.chosen))]
    if isinstance(operation, Pool):
        arguments += [f"over=[{', '.join(operation.over)}]", f"by={operation.by}"]
    if isinstance(operation, Coarsen) and operation.by:
        arguments += [f"by={_per_axis(operation.by)}", f"aggregate={operation.aggregate}"]
    return f"{stage.name} = {operation.call}({', '.join(arguments)})"


def signature(program: Program) -> Iterator[str]:
    blueprint = program.blueprint
    yield "Arguments of `forward`:"
    for field in blueprint.inputs:
        kind = field.typed.type
        meaning: str = kind.call
        if isinstance(kind, Category):
            meaning = f"int64 positions below {program.domains.components(kind)[0]}"
            if program.domains.is_any_size(kind.domain):
                meaning = f"int64 positions in {kind.domain}, row by row"
        if may_be_absent(kind):
            meaning += f"; {-1 if isinstance(kind, Category) else 'NaN'} where absent"
        yield f" {field.name}: {field_shape(program, field)}, {meaning}"
    for grid, axis in program.arguments.prefixes.items():
        yield f" Along axis {axis}, the fields on {grid} may be shorter, and the results then are."
    for name, edges in blueprint.edges.items():
        is_two_way = edges.undirected and name not in blueprint.queries
        ends = f"from {' to '.join(edges.ends)}" + ", each both ways" * is_two_way
        yield f" {name}: [2, {name}], int64, {ends}; or a prepared graph"
    for name, each in blueprint.sets.items():
        owner = f"element of {each.within}" if each.within else "sample"
        yield f" {batch_argument(name)}: [{name}], int64, the {owner} that each belongs to"
    yield " num_samples: needed to keep empty samples at the end, or to spare a device's wait"
    yield "Returns:"
    for output in blueprint.outputs:
        meaning = "logits" if isinstance(output.typed.type, Category) else output.typed.type.call
        yield f" {output.name}: {field_shape(program, output)}, {meaning}"
    if program.module.blocks:
        yield "Blocks to pass to the constructor:"
    for name, (features, width) in program.module.blocks.items():
        yield f" {name}: a module from [n, {features}] to [n, {width}]"
