"""Finds what is to blame when `forward` raises: the size, a kind of sample, or any input."""

from dataclasses import replace

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.harness.cases import Case
from gdldsl.check.harness.model_under_test import CallFailed, Subject
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import concatenate
from gdldsl.check.samples.generators import generators
from gdldsl.check.symmetry.report import Finding


def ordinary_failure(subject: Subject, sized: Blueprint) -> CallFailed | None:
    return subject.failure(draws.draw_batch(sized, draws.ORDINARY, 2))


def refuses_size(subject: Subject, sized: Blueprint) -> bool:
    """Whether ordinary samples get a ValueError too, as they are or once turned."""
    ordinary = draws.draw_batch(sized, draws.ORDINARY, 2)
    batches = [ordinary, *(action.on_batch(ordinary) for action in generators(ordinary))]
    failures = (subject.failure(batch) for batch in batches)
    return any(failure and failure.is_refusal for failure in failures)


def raised(subject: Subject, failure: CallFailed) -> Finding:
    """To raise is a fault."""
    return Finding("finite output", False, mode=subject.mode, detail=str(failure))


def crash(subject: Subject, sized: Blueprint, failure: CallFailed) -> Finding:
    """`raised`, with the kind of sample if one is to blame."""
    unexplained = raised(subject, failure)
    ordinary = draws.draw_batch(sized, draws.ORDINARY, 2)
    if subject.failure(ordinary):
        return replace(unexplained, case=Case(subject, subject.state(), ordinary))
    mixture = draws.draw_mixture(sized, 4, subject.sees_empties)
    for index, kind in enumerate(mixture.kinds):
        batch = concatenate([ordinary, mixture.sample(index)])
        if again := subject.failure(batch):
            case = Case(subject, subject.state(), batch)
            return replace(unexplained, sample=kind, detail=str(again), case=case)
    return unexplained
