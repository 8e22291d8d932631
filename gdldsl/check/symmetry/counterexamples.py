"""Explains a report's first failure, and saves it with a script that replays it."""

import inspect
import json
import math
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from gdldsl.check import measures
from gdldsl.check.harness import replay
from gdldsl.check.harness.budget import TooCostly
from gdldsl.check.harness.cases import Case
from gdldsl.check.harness.model_under_test import CallFailed, ModelUnderTest
from gdldsl.check.samples import sizes
from gdldsl.check.samples.actions import Action, Motion
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.layout import first_component
from gdldsl.check.samples.lookups import grid_names
from gdldsl.check.symmetry import submodules
from gdldsl.check.symmetry.report import Counterexample, Finding, Report
from gdldsl.check.symmetry.shrinking import Shrinker
from gdldsl.diagnostics import counted
from gdldsl.files import Writer, marked
from gdldsl.files.modules import MODULE

LONGEST_ARGUMENT = 200  # characters, in a report
CHECKED, CASE, SCRIPT = "checked_model.py", "case.safetensors", "replay.py"
KINDS = {
    CHECKED: MODULE,
    CASE: marked("a counterexample", b'"__metadata__":{"case":'),
    SCRIPT: marked("gdlc's script", b'"""Replays a failure that gdlc found'),
}


def explained(
    findings: Sequence[Finding], model: ModelUnderTest
) -> tuple[tuple[Finding, ...], Counterexample | None]:
    """Names the submodule in the first failure that repeats, and shrinks that."""
    for index, finding in enumerate(findings):
        if not (finding.case and (shrinker := Shrinker(finding.case)).fails):
            continue
        shrinker.fewer_samples()
        if not finding.stage:
            # To fit a move of the features takes many rows. Otherwise few are quicker.
            case = shrinker.case if finding.case.action.keeps_features else finding.case
            with suppress(CallFailed, TooCostly):
                submodule, place = submodules.first_broken(case)
                detail = ", ".join(filter(None, [finding.detail, place])) or None
                finding = replace(finding, submodule=submodule, detail=detail)
        shrinker.smaller_samples()
        case, error = shrinker.case, shrinker.error
        example = Counterexample(
            finding.title(),
            _size(case.batch),
            error if math.isfinite(error) else None,
            _arguments(case),
            # A copy that was compiled for other sizes is not the model that a user can build.
            case=case if case.model is model else None,
        )
        return (*findings[:index], finding, *findings[index + 1 :]), example
    return tuple(findings), None


def check_folder(folder: Path, module: str | None, writer: Writer) -> None:
    """Raises GdlError unless a counterexample to `module`, or to the spec's, could be saved."""
    for name in (CASE, SCRIPT) if module else KINDS:
        writer.check(folder / name, KINDS[name])


def save_counterexample(
    report: Report,
    folder: Path | None = None,
    module: str | None = None,
    code: str | None = None,
    writer: Writer | None = None,
) -> Report:
    """Writes `case.safetensors` and `replay.py`, and returns the report with the command to run.

    The script builds `module`, which is `FILE.py:NAME`, or else the generated model in `code`.
    With neither, it asks for one. The default `folder` is a new temporary one.
    """
    from safetensors.torch import save

    example = report.counterexample
    if not (example and example.case):
        return report
    folder = folder or Path(tempfile.mkdtemp(prefix="gdlc-"))
    writer, files = writer or Writer(), {}
    if module:
        file, _, name = module.rpartition(":")
        module = f"{Path(file).resolve()}:{name}"
    elif code:
        files[CHECKED] = code.encode()
        module = f"{CHECKED}:{report.model}"
    groups, description = _contents(example.case)
    description |= {"title": example.title, "seed": report.seed, "module": module}
    tensors = {
        f"{group}/{name}": values.clone(memory_format=torch.contiguous_format)
        for group, entries in groups.items()
        for name, values in entries.items()
        if values.dtype in replay.DTYPES.values()
    }
    files[CASE] = save(tensors, {"case": json.dumps(description)})
    files[SCRIPT] = Path(replay.__file__).read_bytes()
    for name, content in files.items():
        writer.write(folder / name, content, KINDS[name])
    command = f"python {shlex.quote(str(folder / SCRIPT))}{'' if module else ' FILE.py:NAME'}"
    return replace(report, counterexample=replace(example, replay=command))


def reference_to(module: nn.Module) -> str | None:
    """`FILE.py:NAME` of its class, if that can be imported and called without arguments."""
    kind = type(module)
    try:
        inspect.signature(kind).bind()
        file = Path(inspect.getfile(kind))
    except (TypeError, OSError):
        return None
    is_own = file.is_file() and "site-packages" not in file.parts
    return f"{file}:{kind.__name__}" if is_own and kind.__qualname__ == kind.__name__ else None


def _size(batch: Batch) -> str:
    samples, grids = batch.count(None), grid_names(batch.blueprint)
    counts = [f"{batch.count(rows)} of `{rows}`" for rows in batch.row_domains if rows]
    cells = [f"size {sizes.spelling(batch.blueprint, grids)}"] if grids else []
    return ", ".join([counted(samples, "sample"), *counts, *cells])


def _arguments(case: Case) -> tuple[str, ...]:
    def spelled(values: Tensor | int) -> str:
        if isinstance(values, int):
            return str(values)
        if values.numel() < LONGEST_ARGUMENT:
            text = str(
                (values.round(decimals=4) if values.is_floating_point() else values).tolist()
            )
            if len(text) <= LONGEST_ARGUMENT:
                return text
        return f"a tensor {list(values.shape)}, with {int(values.count_nonzero())} entries not 0"

    arguments = case.model.arguments(case.batch, case.bare and case.scale is None)
    return tuple(f"{name} = {spelled(values)}" for name, values in arguments.items())


def _contents(case: Case) -> tuple[dict[str, dict[str, Tensor]], dict[str, object]]:
    """What `replay.replay` reads."""
    model, field, past = case.model, case.field, case.past
    moved = case.action.on_batch(case.batch)
    calls = {"input": model.arguments(moved, case.bare)}
    groups = {"weights": dict(case.state.weights)}
    if case.scale is not None:
        calls["reference"] = model.arguments(case.batch)
        calls["earlier"] = model.arguments(past.batch(case.batch) if past else case.batch)
        groups["move"] = _move(case)
    if past and past.state:
        groups["earlier weights"] = dict(past.state.weights)
    for group, arguments in calls.items():
        groups[group] = {k: value for k, value in arguments.items() if isinstance(value, Tensor)}
    return groups, {
        "numbers": {
            g: {k: v for k, v in a.items() if isinstance(v, int)} for g, a in calls.items()
        },
        "outputs": [output.name for output in moved.blueprint.outputs],
        "output": field.name,
        "shape": _shape(case, moved),
        "masked": measures.MASKED if measures.has_mask(field.typed) else None,
        "scale": case.scale,
        "tolerance": case.tolerance,
        "training": case.state.modes[""],
        "modes": case.state.modes,
        "gradients": model.needs_gradients or case.state.modes[""],
        "packed": model.binding.packed,
        "promoted": model.is_promoted,
        "in place": bool(past and past.in_place),
        "change": past and past.change,
    }


def _shape(case: Case, batch: Batch) -> list[int]:
    site, typed = case.field.site, case.field.typed
    return [batch.count(site.rows), *batch.blueprint.lookup.shape(site, typed, logits=True)]


def _move(case: Case) -> dict[str, Tensor]:
    """The action on the output, as `sum(factors * output.flatten()[sources]) + offsets`.

    An entry draws on one entry of each component. The image of ones in that component gives the
    factor, and the image of the entries' numbers tells which it is.
    """
    blueprint, field, shape = case.batch.blueprint, case.field, _shape(case, case.batch)
    steps = (replace(s, offset=None) if isinstance(s, Motion) else s for s in case.action.steps)
    linear = Action(case.action.name, tuple(steps))
    numbers = torch.arange(math.prod(shape), dtype=torch.float64).reshape(shape)
    is_geometric = hasattr(field.typed.type, "space")
    axes = blueprint.lookup.components(field.typed.type) if is_geometric else ()
    after = len(shape) - first_component(blueprint.lookup, field) - len(axes)
    components = torch.eye(math.prod(axes), dtype=torch.float64).reshape(-1, *axes, *[1] * after)
    factors, products = (
        torch.stack([linear.on_field(blueprint, field, ones * values) for ones in components])
        for values in (torch.ones_like(numbers), numbers)
    )
    offsets = case.action.on_field(blueprint, field, torch.zeros_like(numbers))
    return {
        "factors": factors,
        "sources": measures.zeroed(products / factors).round().clamp(0, numbers.numel() - 1).long(),
        "offsets": offsets,
        "compared": case.canvas.compared(case.action, field) if case.canvas else torch.tensor(True),
    }
