"""Stale caches: a module that has been called before must agree with one that has not."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from gdldsl.check import measures
from gdldsl.check.harness.cases import Case, Past
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.harness.weights import Redraw
from gdldsl.check.measures import TOLERANCE
from gdldsl.check.samples.batches import Batch
from gdldsl.check.symmetry.report import Finding

CHANGES = {
    "loaded": "weights loaded in evaluation mode",
    "retrained": "weights changed in training mode",
}
# Only generated models promise to see these. A library may freeze its weights for evaluation.
QUIET_CHANGES = {
    "edited": "weights edited in evaluation mode",
    "swapped": "weights given other storage in evaluation mode",
}


def history_independence(
    model: ModelUnderTest, batch: Batch, is_generated: bool
) -> Iterator[Finding]:
    """In evaluation mode. Only copies are called. Raises CallFailed if a fresh one cannot run."""
    state = model.state()
    other = model.fresh(state)
    random_state = model.random_state()
    reference = other(batch)
    if not torch.equal(random_state, model.random_state()):
        return  # it draws random numbers, which the other comparisons report
    model.is_promoted, model.needs_gradients = other.is_promoted, other.needs_gradients
    model.is_watched = False

    pasts = [Past("other values of the same size", new_values=True)]
    if batch.blueprint.sets:
        pasts.append(Past("other sets and edges of the same size", True, new_structure=True))
    pasts.append(replace(pasts[-1], name="the input edited in place", in_place=True))
    if (redraw := Redraw(other.module)).laws:
        redraw(0.5)
        other.module.eval()
        earlier, changes = other.state(), CHANGES | (QUIET_CHANGES if is_generated else {})
        pasts += [Past(name, state=earlier, change=how) for how, name in changes.items()]

    for past in pasts:
        finding = Finding("history independence", False, past.name, mode="evaluation")
        case = Case(model, state, batch, scale=1.0, past=past)
        try:
            found = case.used()(batch)
        except CallFailed as failure:
            yield replace(finding, detail=str(failure), case=case)
            continue
        for name, values in reference.items():
            scale = measures.magnitude(values)
            error = measures.relative_error(found[name], values, scale)[0]
            if error > TOLERANCE:
                detail = "the result depends on an earlier call, as with a stale cache"
                case = replace(case, output=name, scale=scale)
                yield replace(finding, error=error, output=name, detail=detail, case=case)
            else:
                yield replace(finding, holds=True, error=error, output=name)
