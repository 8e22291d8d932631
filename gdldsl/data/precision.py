"""Which fields stay float64 on their way from a file to the model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gdldsl.blueprint.derivatives import Derivative
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.moves import Translate
from gdldsl.blueprint.networks import Network
from gdldsl.blueprint.scales import Pool
from gdldsl.data.arrays import Array, Ragged, Rows, in_blocks, values_of
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, error

ROUNDED_SHARE = 0.05
FAR = 2**10  # in spreads from 0; there float32 rounds by 1e-4 of the spread
BLURRED = 2**17  # and here by 1e-2


def with_precision(
    fields: Sequence[Field], blueprint: Blueprint, wide: bool, *, is_npz: bool, is_xyz: bool
) -> list[Field]:
    """The `fields` as a reader should store them. `wide` is for a model in float64."""
    precise = {output.name for output in blueprint.outputs if is_xyz}
    if is_npz and any(isinstance(field.typed.type, Point) for field in blueprint.inputs):
        precise = {output.name for output in blueprint.outputs if not output.site.domains}
    widened = {f.name for f in fields if wide and not f.classes} - precise
    return [replace(f, is_precise=f.name in precise, is_wide=f.name in widened) for f in fields]


def at_precision(dataset: Dataset, fields: Sequence[Field]) -> Dataset:
    """What a reader made of `fields`, in float32 where that loses nothing. Raises GdlError.

    Only data with targets is judged by its spread, so no prediction depends on the other rows.
    """
    arrays, widened = dict(dataset.arrays), {f.name for f in fields if f.is_wide}
    cancelling, has_targets = _cancelling(dataset.blueprint), any(f.is_target for f in fields)
    for field in (f for f in fields if not (f.classes or f.is_wide or f.is_precise)):
        rows = arrays[field.name]
        values = values_of(rows)
        if np.can_cast(values.dtype, np.float32):
            continue
        # Grids are too large to keep on suspicion.
        if field.name in cancelling and not (field.grid and has_targets):
            needs_float64 = True
        elif has_targets:
            needs_float64 = bool(_distances(rows, field).max() > FAR)
        else:
            needs_float64 = any((b.astype(np.float32) != b).any() for _, b in in_blocks(rows))
        if needs_float64:
            widened.add(field.name)
        elif values.itemsize > 4:
            narrow = values.astype(np.float32)
            arrays[field.name] = (
                Ragged(narrow, rows.lengths) if isinstance(rows, Ragged) else narrow
            )
    dataset = replace(dataset, arrays=arrays, widened=frozenset(widened))
    _check_phases_survive(dataset)
    return dataset


def lost_in_float32(dataset: Dataset) -> list[str]:
    """The fields that lie so far from 0, for their spread, that float32 would blur them."""
    fields = [f for f in (*dataset.inputs, *dataset.outputs) if f.is_wide]
    held = (f for f in fields if f.name in dataset.arrays)
    return [f.name for f in held if _distances(dataset.arrays[f.name], f, 1).max() > BLURRED]


def _cancelling(blueprint: Blueprint) -> set[str]:
    """The fields of which a difference may matter that is far smaller than their spread.

    These are translated points, inputs that are added, pooled or searched before any scaling, and
    the outputs that are sums.
    """
    context, stages = blueprint.context(), [stage for stage in blueprint.stages if stage.built]
    names = {field.name for field in blueprint.inputs if context.is_affine(field.typed)}
    names |= {name for search in blueprint.searches for name in search.inputs}
    sums = {field.name for field in blueprint.inputs}
    for stage in stages:
        if not isinstance(operation := stage.operation, Network | Derivative):
            names.update(operation.operands)
            is_total = isinstance(operation, Pool) and operation.by == "sum"
            if is_total or sums.intersection(operation.operands):
                sums.add(stage.name)
    outputs = {output.name: output.source for output in blueprint.outputs}
    names = (names | set(outputs.values())) & {field.name for field in blueprint.inputs}
    return names | {name for name, source in outputs.items() if source in sums}


def _distances(rows: Rows, field: Field, spread_of_constants: float = 0) -> Array:
    """How many spreads each entry lies from 0. The cells of a grid count as one entry.

    It is judged again among the values that float32 rounds, so that a few round ones, such as 0
    for an unknown time, do not pass for a spread.
    """
    entries = max(math.prod(field.per_cell), 1)
    lowest, highest = np.full((2, entries), np.inf), np.full((2, entries), -np.inf)
    for _, block in in_blocks(rows):
        cells = math.prod(block.shape[1 + len(field.per_cell) :])
        block = block.reshape(len(block), entries, cells).astype(np.float64, copy=False)
        both = np.stack([block, np.where(block.astype(np.float32) != block, block, np.nan)])
        lowest = np.fmin(lowest, np.fmin.reduce(both, (1, 3), initial=np.inf))
        highest = np.fmax(highest, np.fmax.reduce(both, (1, 3), initial=-np.inf))
    sizes, ranges = np.maximum(highest, -lowest), highest - lowest
    # A round constant loses nothing, and neither does the only value that is rounded.
    is_judged = (ranges > 0) | ((ranges[0] == 0) & (ranges[1] == 0))
    spreads = np.where(ranges > 0, ranges / 4, spread_of_constants)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(is_judged, sizes / spreads, 0)


def _check_phases_survive(dataset: Dataset) -> None:
    """Far from 0, a point is rounded by a good part of the lattice's step."""
    moves = (move for line in dataset.blueprint.symmetries for move in line.moves)
    for move in (move for move in moves if isinstance(move, Translate) and move.by):
        step = math.hypot(*move.by or ())
        for field in dataset.blueprint.inputs:
            if field.typed.type == Point(space=move.domain):
                farthest = float(np.abs(dataset.dense(field.name), dtype=float).max(initial=0))
                number = np.finfo("float64" if field.name in dataset.widened else "float32")
                if farthest * float(number.eps) > ROUNDED_SHARE * step:
                    raise error(
                        Code.DATA_VALUE,
                        f"`{field.name}` reaches {farthest:.3g}, where {number.dtype} cannot tell "
                        f"its place within a step of {step:g}",
                        Span(dataset.path),
                        "subtract a multiple of the step from it before it is rounded"
                        if field.name in dataset.widened
                        else "store it in float64",
                    )
