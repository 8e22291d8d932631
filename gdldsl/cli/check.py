"""`gdlc check`."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import (
    Bindings,
    Settings,
    SpecArgument,
    bound_fields,
    compile_and_warn,
    read_and_tell,
)
from gdldsl.cli.options import Effort, Overwrite, weight_files
from gdldsl.diagnostics import Span


def check(
    spec: SpecArgument,
    module: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:NAME", help="Test the model that NAME() builds instead."),
    ] = None,
    weights: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Use the weights of this safetensors file or run folder."
        ),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Test the spec against this data too.")
    ] = None,
    data_tolerance: Annotated[
        float, typer.Option(min=0, help="Real targets agree within this share of their spread.")
    ] = 1e-3,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Seed of the weights, inputs and moves.")
    ] = 0,
    size: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[GRID=]HxW", help="Test a grid of any size at this size. Repeatable."
        ),
    ] = None,
    precision: Annotated[
        bool,
        typer.Option("--precision", help="Measure the symmetry error at float32, TF32, bfloat16."),
    ] = False,
    device: Annotated[
        str | None,
        typer.Option(help="cpu, cuda, cuda:N or mps: where to test symmetry. Implies --precision."),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where a failing input goes. Default: a temporary one."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    effort: Effort = 1.0,
    overwrite: Overwrite = False,
    settings: Settings = None,
    bindings: Bindings = None,
) -> None:
    """Test a model against a spec, for all seven desiderata. Exits 1 if a promise is broken."""
    compiled = compile_and_warn(spec, settings, bindings, weights=weights)

    from gdldsl.check.harness.loading import load_builder, load_weights
    from gdldsl.check.isolation import CPU
    from gdldsl.check.samples.sizes import parse_sizes
    from gdldsl.check.symmetry.counterexamples import check_folder, save_counterexample
    from gdldsl.cli.progress import shown_steps
    from gdldsl.compiler import model_of
    from gdldsl.kernels.paths import recorded
    from gdldsl.verify import audit_model
    from gdldsl.wording import as_json as json_text

    writer = None
    if save:
        from gdldsl.data.footprint import writer_beside

        inputs = [spec, *weight_files(weights)]
        if module:
            inputs.append(Path(module.rpartition(":")[0]))
        writer = writer_beside([data], compiled.blueprint, inputs, overwrite)
        check_folder(save, module, writer)
    sizes, runs_on = parse_sizes(compiled.blueprint, size or []), CPU
    if device:
        from gdldsl.training.devices import choose_device

        runs_on = choose_device(device)
    found = None
    if data:
        from gdldsl.check.orbits.check import check_data
        from gdldsl.data.formats.npz.positions import check_positions

        dataset = read_and_tell(data, compiled.blueprint, bindings)
        check_positions([data], compiled.blueprint, bound_fields(bindings), Span(str(data)))
        found = check_data(dataset, seed=seed, tolerance=data_tolerance)
    # What a user's code prints must not end up in the report.
    with shown_steps(spec) as progress, redirect_stdout(sys.stderr), recorded() as paths:
        audit = audit_model(
            compiled.blueprint,
            weights=None if weights is None else load_weights(weights),
            build=compiled.model_class() if module is None else load_builder(module),
            seed=seed,
            resize=model_of if module is None else None,
            sizes=sizes,
            device=runs_on,
            precision=precision or bool(device),
            effort=effort,
            progress=progress,
        )
    report = save_counterexample(audit.report, save, module, compiled.code, writer)
    generated = tuple(dict.fromkeys(path.work for path in paths if path.by == "generated"))
    audit = replace(audit, report=replace(report, generated=generated))

    passed, blocks, document = audit.passed, [audit.render()], audit.to_dict()
    if found:
        # The first line is the verdict, so data that fails comes first.
        blocks.insert(len(blocks) if found.passed else 0, found.render())
        passed &= found.passed
        document |= {"passed": passed, "data": found.to_dict()}
    typer.echo(json_text(document) if as_json else "\n\n".join(blocks))
    if not passed:
        raise typer.Exit(1)
