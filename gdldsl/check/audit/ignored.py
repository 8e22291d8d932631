"""Inputs, channels and edges that no output depends on."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gdldsl.check.audit import changes
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.probe import SAME, Probe, largest_difference
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import cell_inputs, free_reals
from gdldsl.check.symmetry.numerics import pulled_back
from gdldsl.diagnostics import counted
from gdldsl.wording import some

TRIES = 5


def uses_every_input(probe: Probe) -> Iterator[Check]:
    batch = probe.draw(2)
    blueprint, outputs = batch.blueprint, list(probe(batch).values())
    pulls, ignored, count = _pulls(probe, batch), [], 0
    for field in blueprint.inputs:
        values, channels = batch.fields[field.name], field.typed.channels or 1
        numbers = changes.channel_numbers(blueprint, field, values)
        used = numbers.expand_as(values)[pulls.get(field.name, 0 * values) != 0]
        flat = sorted(set(range(channels)) - set(used.flatten().tolist()))
        # A gradient of zero is no proof: a step function has none.
        groups = [[channel] for channel in flat] if len(flat) <= 8 else [flat]
        is_whole = field.name in cell_inputs(blueprint)
        unused = []
        for group in [flat] if is_whole and flat else groups:
            chosen = torch.isin(numbers, torch.tensor(group))
            others = (
                changes.partly_other(batch, field).where(chosen, values) for _ in range(TRIES)
            )
            runs = (probe(batch.with_fields({field.name: other})) for other in others)
            if all(largest_difference(outputs, list(run.values())) <= SAME for run in runs):
                unused += group
        count += channels
        if len(unused) == channels:
            ignored.append(f"`{field.name}`")
        elif unused:
            ignored.append(f"channel {some(list(map(str, unused)))} of `{field.name}`")
    only_asked = set(blueprint.queries.values()) - set(blueprint.message_edges)
    for name in (name for name in blueprint.edges if name not in only_asked):
        rewired = batch.with_edges(name, _rewired(batch, name))
        if largest_difference(outputs, list(probe(rewired).values())) <= SAME:
            ignored.append(f"the ends of `{name}`")
    tried = f"the gradient by, or a change of, {counted(count, 'channel')}, one by one"
    if blueprint.edges:
        tried += "; other edges"
    figure = f"it ignores {some(ignored)}" if ignored else "none"
    yield Check("ignored inputs", "warning" if ignored else "holds", figure, tried, len(ignored))


def _pulls(probe: Probe, batch: Batch) -> dict[str, Tensor]:
    """The gradient of a random sum of the outputs by each free real input."""
    fields = {
        f.name: batch.fields[f.name].clone().requires_grad_() for f in free_reals(batch.blueprint)
    }
    outputs = probe.differentiable(batch.with_fields(fields)).values() if fields else ()
    found = pulled_back(outputs, list(fields.values()))
    return {name: g.where(g.abs() > SAME, 0.0) for name, g in zip(fields, found, strict=True)}


def _rewired(batch: Batch, name: str) -> Tensor:
    """Each edge between the first elements of its sample."""
    domain = batch.blueprint.edges[name]
    firsts = [
        torch.searchsorted(batch.sample_of(rows), batch.sample_of(name)) for rows in domain.ends
    ]
    return torch.stack(firsts)
