"""Trainability: every parameter gets a finite gradient that is not zero."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gdldsl.check import measures
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.probe import Probe, Untestable
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import Batch
from gdldsl.check.symmetry.numerics import pulled_back
from gdldsl.diagnostics import counted
from gdldsl.wording import some

DRAWS = 3  # of inputs and weights, while some parameter has had no gradient
ROUNDING = 1e-13  # of the largest gradient; a bias before a softmax gets this much


def gradients_reach_all(probe: Probe) -> Iterator[Check]:
    named = {name: p for name, p in probe.module.named_parameters() if p.numel()}
    trained = {name: parameter for name, parameter in named.items() if parameter.requires_grad}
    if not trained:
        raise Untestable("the model has no parameter to train")
    reached = {name: torch.zeros_like(p, dtype=torch.bool) for name, p in trained.items()}
    with probe.keeping_weights():
        for attempt in range(1, DRAWS + 1):
            batch = probe.draw(2)  # which has no absence, and some weights read nothing else
            found = _gradients(probe, draws.all_absent(batch) if attempt == 2 else batch, trained)
            largest = max(measures.magnitude(gradient.abs()) for gradient in found.values())
            for name, gradient in found.items():
                reached[name] |= ~(gradient.abs() <= ROUNDING * largest)
            dead = [f"`{name}`" for name, mask in reached.items() if not mask.any()]
            if not dead or attempt == DRAWS:
                break
            probe.new_weights()
    share = sum(int(m.sum()) for m in reached.values()) / sum(m.numel() for m in reached.values())
    figure = f"{some(dead)} got none" if dead else f"all {counted(len(trained), 'tensor')} got one"
    figure += f", and so did {share:.0%} of all numbers" if not dead else ""
    if frozen := len(named) - len(trained):
        figure += f" ({frozen} more frozen)"
    tried = f"a random linear loss in training mode, in {counted(attempt, 'draw')}"
    yield Check("non-zero gradients", "warning" if dead else "holds", figure, tried, share)

    styles = [draws.ORDINARY, draws.ZERO, draws.EQUAL, draws.TIES]
    if probe.declared.sets and probe.model.takes_batches:
        styles += [draws.SINGLE]
    if probe.declared.searches:
        styles += [draws.PAIRS, draws.LINE]
    styles = styles[: probe.steps(len(styles))]
    tried = f"{len(styles)} kinds of sample, zeros among them"
    with probe.keeping_weights():
        for style in styles:
            found = _gradients(probe, draws.draw_batch(probe.blueprint, style, 2), trained)
            if wild := [f"`{name}`" for name, g in found.items() if not g.isfinite().all()]:
                figure = f"NaN or infinity for {some(wild)} on {style.name}"
                yield Check("finite gradients", "warning", figure, tried)
                return
    yield Check("finite gradients", "holds", "no NaN or infinity", tried)


def _gradients(
    probe: Probe, batch: Batch, parameters: dict[str, torch.nn.Parameter]
) -> dict[str, Tensor]:
    probe.module.train()
    found = pulled_back(probe.differentiable(batch).values(), list(parameters.values()))
    return dict(zip(parameters, found, strict=True))
