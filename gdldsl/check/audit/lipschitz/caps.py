"""`lipschitz=c`: a stage's outputs move at most `c` times as far as its real operands."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint, Stage
from gdldsl.blueprint.networks import Local
from gdldsl.check import measures
from gdldsl.check.audit.findings import Check
from gdldsl.check.audit.lipschitz import slopes
from gdldsl.check.audit.probe import Probe, Untestable
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.harness.preparation import prepare
from gdldsl.check.samples import draws
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.lookups import structural_inputs
from gdldsl.diagnostics import counted
from gdldsl.wording import Verdict

LARGE, HUGE = 10.0, 1000.0  # factors of the weights
STEPS, QUICK_STEPS = 12, 4
SLACK = 1e-6
TIGHTER, STEERED = 0.25, 0.8  # the other cap, and the most of the slope that may be left under it
SETTLING = 50  # passes in training mode, in which a spectral norm catches up with new weights


def capped(blueprint: Blueprint) -> dict[str, tuple[Stage, float]]:
    stages = ((stage, stage.operation) for stage in blueprint.stages if stage.built)
    return {s.name: (s, op.lipschitz) for s, op in stages if isinstance(op, Local) and op.lipschitz}


def caps_hold(probe: Probe) -> Iterator[Check]:
    # Sums over many edges or elements are where a cap on the weights alone does not suffice.
    styles = [draws.DENSE] if probe.declared.sets else []
    if probe.declared.edges:
        styles.append(draws.LOOPS)
    cases = [(1.0, draws.ORDINARY), *((1.0, style) for style in styles)]
    tried = f"power iteration and ascent on {counted(len(cases), 'kind')} of sample"
    if probe.resize or probe.redraw:  # a trained module of a user's answers for its own weights
        cases = [cases[0], *((LARGE, style) for style in styles), (HUGE, draws.ORDINARY)]
        tried += f", with the weights times up to {HUGE:g}"
        if probe.resize:
            tried += ", and ascent in the weights"
    for stage, cap in capped(probe.declared).values():
        name, found = f"cap of `{stage.name}`", []
        is_seen = probe.shows_all_stages(probe.watch(probe.draw())[0])
        most = cap if is_seen else _through_caps(probe.declared, stage.name)
        outputs = [output.name for output in probe.declared.outputs if output.source == stage.name]
        if not (is_seen or (outputs and math.isfinite(most))):
            reason = f"the module has no submodule `{stage.name}`, and no output shows its cap"
            yield Check(name, "inconclusive", reason, "to find the stage")
            continue
        for factor, style in cases:
            batch = draws.draw_batch(probe.blueprint, style, 1 if is_seen else probe.samples)
            with probe.scaled_weights(factor):
                _settle(probe)
                if not is_seen:
                    f = slopes.of_model(probe, batch, outputs)
                elif not probe.resize:
                    f = _of_stage(probe.model, stage, batch)
                else:
                    weights = list(probe.model.stage_modules()[stage.name].parameters())
                    f = replace(_of_stage(probe.model, stage, batch), weights=weights)
                found.append((_slope(f, probe.steps(STEPS)), factor, style))
        slope, factor, style = max(found, key=lambda case: case[0])
        verdict: Verdict = "holds" if slope <= most * (1 + SLACK) else "fails"
        figure = f"`{stage.name}` has a slope of {slope:.4g} under `lipschitz={cap:g}`"
        if most != cap:
            figure += f", where the caps up to it allow {most:g}"
        if verdict == "fails":
            figure += f", on {style.name}, with the weights times {factor:g}"
        yield Check(name, verdict, figure, tried, slope)


def caps_steer(probe: Probe) -> Iterator[Check]:
    """Compiles the model again with tighter caps, and measures both with the same large weights."""
    stages = capped(probe.declared)
    if not (stages and probe.resize):
        return
    tighter = {}
    for name, (stage, cap) in stages.items():
        operation = stage.operation.model_copy(update={"lipschitz": TIGHTER * cap})
        tighter[name] = stage.model_copy(update={"operation": operation})
    update = {"stages": tuple(tighter.get(stage.name, stage) for stage in probe.declared.stages)}
    blueprint = probe.declared.model_copy(update=update)
    other = prepare(blueprint, probe.resize(blueprint))
    other.cost, other.budget = probe.model.cost, probe.model.budget
    for name, (stage, cap) in stages.items():
        batch, found = probe.draw(), []
        with probe.scaled_weights(LARGE):
            other.follow(probe.model)
            for model in probe.model, other:
                with torch.random.fork_rng(devices=[]):
                    found.append(_slope(_of_stage(model, stage, batch), QUICK_STEPS))
        loose, tight = found
        if not loose:
            raise Untestable(f"`{name}` has no real operand that moves it")
        figure = f"the slope is {loose:.3g} under `lipschitz={cap:g}`"
        figure += f", and {tight:.3g} under {TIGHTER * cap:g}"
        verdict: Verdict = "holds" if tight <= STEERED * loose else "warning"
        tried = "the model compiled with both caps, and given the same weights"
        yield Check(f"cap of `{name}`", verdict, figure, tried, tight / loose)


def _settle(probe: Probe) -> None:
    if not probe.resize and any(name.endswith("_u") for name, _ in probe.module.named_buffers()):
        batch = probe.draw(2)
        probe.module.train()
        try:
            for _ in range(SETTLING):
                probe.model.update_buffers(batch)
        finally:
            probe.module.eval()


def _slope(f: slopes.Differentiable, steps: int) -> float:
    return float(slopes.steepest(f, steps, steps > QUICK_STEPS).max()) if f.point else 0.0


def _through_caps(blueprint: Blueprint, name: str) -> float:
    """The constant from the model's inputs to `name` that a chain of capped stages implies."""
    if name not in capped(blueprint):
        return math.inf
    stage, cap = capped(blueprint)[name]
    inputs, operands = {field.name for field in blueprint.inputs}, set(stage.operation.operands)
    earlier = (_through_caps(blueprint, operand) for operand in operands - inputs)
    return cap * math.hypot(bool(operands & inputs), *earlier)


def _of_stage(model: ModelUnderTest, stage: Stage, batch: Batch) -> slopes.Differentiable:
    """The stage's submodule as a function of its real arguments, with `batch` as one sample."""
    module, calls = model.stage_modules()[stage.name], []

    def keep(_: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        calls.append(dict(enumerate(arguments)) | keywords)

    with module.register_forward_pre_hook(keep, with_kwargs=True):
        model(batch)
    names = structural_inputs(batch.blueprint) - set(stage.operation.operands)
    held = [batch.fields[name].flatten() for name in names]
    real = {
        key: value.detach()
        for key, value in calls[0].items()
        if isinstance(value, Tensor)
        and value.is_floating_point()
        and not any(torch.equal(value.flatten(), values) for values in held)
    }

    def function(values: Sequence[Tensor]) -> list[Tensor]:
        model.budget.spend_on_call(model.price(batch, graph=True), batch)
        given = calls[0] | dict(zip(real, values, strict=True))
        keywords = {key: given.pop(key) for key in calls[0] if isinstance(key, str)}
        result = module(*given.values(), **keywords)
        results = result if isinstance(result, tuple) else (result,)
        return list(map(measures.zero_masked, results))

    def one_sample(tensors: Sequence[Tensor]) -> list[Tensor]:
        return [torch.zeros(len(values), dtype=torch.int64) for values in tensors]

    point = list(real.values())
    return slopes.Differentiable(function, point, one_sample(point), one_sample(function(point)), 1)
