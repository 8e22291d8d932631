"""Weaknesses that break no symmetry in exact arithmetic: bad derivatives, and lost digits."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gdldsl.blueprint.moves import Translate
from gdldsl.check import measures
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest, Outputs, describe
from gdldsl.check.harness.weights import kept
from gdldsl.check.samples import geometry
from gdldsl.check.samples.actions import Action, Motion
from gdldsl.check.samples.batches import Batch
from gdldsl.check.symmetry.report import Finding
from gdldsl.torch_internals import add_each

STEEPEST = 1e9  # a derivative, over the result. A length clamped at 1e-12 gives more.
STEPS = (1e-7, 1e-9, 1e-5)  # of a finite difference. One may cross a kink, but hardly all.
MISMATCH = 1e-3
GRADIENT_COPIES = 8  # of the weights, to find two gradients and to compare them
FAR = 1e6  # in the spread of the points. Float64 then keeps 10 digits of them, but 4 of squares.
LOST = 1000.0  # times what the rounding of the inputs causes


def finite_derivatives(
    model: ModelUnderTest, batch: Batch, twice: bool = False
) -> Iterator[Finding]:
    """By inputs and weights. With `twice` also the second ones."""
    if not (detail := _bad_derivative(model, batch, twice)):
        return
    ordinary, blamed = torch.arange(2), None  # two, for batch normalization
    for kind in dict.fromkeys(batch.kinds):
        samples = torch.cat([ordinary, torch.tensor([batch.kinds.index(kind)])]).unique()
        if again := _bad_derivative(model, batch.take(batch.rows_in(samples)), twice):
            detail, blamed = again, kind
            break
    yield Finding("finite derivatives", False, mode=model.mode, sample=blamed, detail=detail)


def right_derivatives(model: ModelUnderTest, batch: Batch) -> Iterator[Finding]:
    """Autograd's derivative along a random direction of the weights, against finite differences.

    For forces, this is the second derivative that training relies on.
    """
    # An embedding's padding has no gradient by design.
    padded = (m for m in model.module.modules() if getattr(m, "padding_idx", None) is not None)
    exempt = {id(weight) for layer in padded for weight in layer.parameters(recurse=False)}
    learned = (weight for weight in model.module.parameters() if weight.requires_grad)
    weights: list[Tensor] = [weight for weight in learned if id(weight) not in exempt]
    model.pay_for_copies(2 + len(batch.blueprint.outputs))
    outputs = model.differentiable(batch)
    pulled = {}
    for name, values in outputs.items() if weights else ():
        factors = torch.randn_like(values)
        try:
            gradients = pulled_back([values], weights, [factors])
        except RuntimeError:
            return  # as `finite_derivatives` reports
        pulled[name] = factors, gradients
    for name, (factors, gradients) in pulled.items():
        least = 1.0
        for step in STEPS:
            direction = [torch.randn_like(weight) for weight in weights]
            slope = sum(
                float((g.conj() * d).real.sum()) for g, d in zip(gradients, direction, strict=True)
            )
            ahead, behind = (_along(model, batch, weights, direction, s) for s in (step, -step))
            change = (measures.zeroed(ahead[name]) - measures.zeroed(behind[name])) * factors
            measured = float(change.sum()) / (2 * step)
            floor = 1e-4 * measures.magnitude(ahead[name]) + measures.NOISE
            least = min(least, abs(slope - measured) / max(abs(slope), abs(measured), floor))
            if least <= MISMATCH:
                break
        else:
            detail = f"autograd's derivative by the weights is {least:.1%} off finite differences"
            yield Finding("right derivatives", False, None, least, name, model.mode, detail=detail)


def far_from_the_origin(model: ModelUnderTest, batch: Batch) -> Iterator[Finding]:
    """A long translation may cost what it rounds off the points, and not much more."""
    blueprint = batch.blueprint
    moves = (line.moves[0] for line in blueprint.symmetries if len(line.moves) == 1)
    for move in (move for move in moves if isinstance(move, Translate) and move.by is None):
        offset = torch.randn(blueprint.lookup.dimensions(move.domain), dtype=torch.float64)
        offset *= FAR * geometry.spread_in(blueprint, move.domain) / offset.norm()
        away, back = (Action("", (Motion(move.domain, offset=s * offset),)) for s in (1, -1))
        moved = away.on_batch(batch)
        reference, rounded, found = map(model, (batch, back.on_batch(moved), moved))
        for output in blueprint.outputs:
            name, scale = output.name, measures.magnitude(reference[output.name])
            returned = back.on_field(blueprint, output, found[name])
            error = measures.relative_error(returned, reference[name], scale)[0]
            rounding = measures.relative_error(rounded[name], reference[name], scale)[0]
            if error > LOST * max(rounding, FAR * 1e-16):
                detail = (
                    f"{FAR:.0e} spreads away it errs by {error:.0e}, and rounding the points "
                    f"explains {rounding:.0e}; subtract points before multiplying them"
                )
                about = Finding("precision far from the origin", False, None, error, name)
                yield replace(about, mode=model.mode, detail=detail)


def pulled_back(
    results: Collection[Tensor],
    variables: Sequence[Tensor],
    factors: Iterable[Tensor] | None = None,
    again: bool = False,
) -> list[Tensor]:
    """The gradients of the sum of the finite `results` times `factors`, by default random ones."""
    pairs = zip(results, factors or map(torch.randn_like, results), strict=True)
    with torch.enable_grad():
        loss = sum((r.where(r.isfinite(), 0.0) * factor).sum().cpu() for r, factor in pairs)
    if not (isinstance(loss, Tensor) and loss.requires_grad and variables):
        return [torch.zeros_like(variable) for variable in variables]
    options = {"retain_graph": True, "create_graph": again, "materialize_grads": True}
    return [each.to_dense() for each in torch.autograd.grad(loss, variables, None, **options)]


def _along(
    model: ModelUnderTest, batch: Batch, weights: list[Tensor], direction: list[Tensor], step: float
) -> Outputs:
    model.pay_for_copies(1)
    with kept(weights):
        add_each([weight.detach() for weight in weights], direction, alpha=step)
        return model(batch)


def _bad_derivative(model: ModelUnderTest, batch: Batch, twice: bool) -> str | None:
    blueprint = batch.blueprint
    # Where a Laplacian's weight or degree is 0, it has a derivative from one side at most.
    weights = {spectrum.weights for spectrum in blueprint.spectra}
    inputs = {
        name: values.clone().requires_grad_()
        for name, values in batch.fields.items()
        if values.is_floating_point() and name not in weights
    }
    named = inputs | {n: w for n, w in model.module.named_parameters() if w.requires_grad}
    orders = ["first", "second"] if twice else ["first"]
    try:
        results = list(model.differentiable(batch.with_fields(inputs)).values())
    except CallFailed:
        return None  # it writes to its arguments, or leaves autograd
    scale = max(1.0, *map(measures.magnitude, results))
    for order in orders:
        try:
            results = pulled_back(results, list(named.values()), again=order != orders[-1])
        except RuntimeError as failure:
            return f"the {order} derivative raised {describe(failure)}"
        for name, values in zip(named, results, strict=True):
            if not values.isfinite().all():
                return f"the {order} derivative by `{name}` is NaN or infinite"
            if (size := measures.magnitude(values.abs())) > STEEPEST * scale:
                return f"the {order} derivative by `{name}` reaches {size:.0e}"
        results = results[: len(inputs)]
    return None
