"""Finds what is to blame when `forward` raises: the size, a kind of sample, or any input."""

from dataclasses import replace

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.harness.cases import Case
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import concatenate
from gdldsl.check.samples.generators import generators
from gdldsl.check.symmetry.report import Finding


def ordinary_failure(model: ModelUnderTest, sized: Blueprint) -> CallFailed | None:
    return model.failure(draws.draw_batch(sized, draws.ORDINARY, 2))


def refuses_size(model: ModelUnderTest, sized: Blueprint) -> bool:
    """Whether ordinary samples get a ValueError too, as they are or once turned."""
    ordinary = draws.draw_batch(sized, draws.ORDINARY, 2)
    batches = [ordinary, *(action.on_batch(ordinary) for action in generators(ordinary))]
    failures = (model.failure(batch) for batch in batches)
    return any(failure and failure.is_refusal for failure in failures)


def raised(model: ModelUnderTest, failure: CallFailed) -> Finding:
    """To raise is a fault."""
    return Finding("finite output", False, mode=model.mode, detail=str(failure))


def crash(model: ModelUnderTest, sized: Blueprint, failure: CallFailed) -> Finding:
    """`raised`, with the kind of sample if one is to blame."""
    unexplained = raised(model, failure)
    ordinary = draws.draw_batch(sized, draws.ORDINARY, 2)
    if model.failure(ordinary):
        return replace(unexplained, case=Case(model, model.state(), ordinary))
    mixture = draws.draw_mixture(sized, 4, model.sees_empties)
    for index, kind in enumerate(mixture.kinds):
        batch = concatenate([ordinary, mixture.sample(index)])
        if again := model.failure(batch):
            case = Case(model, model.state(), batch)
            return replace(unexplained, sample=kind, detail=str(again), case=case)
    return unexplained
