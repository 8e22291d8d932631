"""`gdlc train`."""

from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings, Settings, SpecArgument, bound_fields, compile_and_warn
from gdldsl.cli.options import Data, Device
from gdldsl.diagnostics import Span


def train(
    spec: SpecArgument,
    data: Data,
    out: Annotated[Path, typer.Option(help="The run folder to write.")],
    valid: Annotated[Path | None, typer.Option(help="Data that chooses the epoch.")] = None,
    test: Annotated[Path | None, typer.Option(help="Data for the final figures.")] = None,
    folds: Annotated[int | None, typer.Option(min=2, help="Cross-validate in K folds.")] = None,
    splits: Annotated[Path | None, typer.Option(help="A JSON file with each fold's rows.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Passes over the data.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes splits, weights and batches.")] = 0,
    init: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from the stages of this run.")
    ] = None,
    freeze: Annotated[
        list[str] | None, typer.Option(metavar="STAGE", help="Keep a stage of --init as it is.")
    ] = None,
    device: Device = None,
    devices: Annotated[
        str | None, typer.Option(metavar="N", help="Devices of this machine: 4, all, or 0,2.")
    ] = None,
    precision: Annotated[
        str,
        typer.Option(
            metavar="32|64|tf32|bf16", help="tf32 lets CUDA round products; bf16 is mixed."
        ),
    ] = "32",
    compile: Annotated[bool, typer.Option("--compile", help="Use torch.compile.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Go on from a checkpoint.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run at --out.")] = False,
    checkpoint_every: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Default: 1, growing to 60.")
    ] = None,
    settings: Settings = None,
    bindings: Bindings = None,
) -> None:
    """Train a spec's model, and write its weights, module, metrics and logs to a run folder."""
    stored = False
    if resume:  # else a fault in the spec is told before torch is imported
        from gdldsl.training.runs.folder import began_in_format_1

        stored = began_in_format_1(out)
    compiled = compile_and_warn(spec, settings, bindings, stored=stored)

    from gdldsl.training.launch import assemble
    from gdldsl.training.runs.experiment import Job, program_of, train_run
    from gdldsl.training.runs.scores import score_lines
    from gdldsl.training.runs.stopping import Stopped
    from gdldsl.training.team import Echoed

    job = Job(
        data=data,
        out=out,
        valid=valid,
        test=test,
        folds=folds,
        splits=splits,
        epochs=epochs,
        bound=bound_fields(bindings),
        seed=seed,
        compile=compile,
        resume=resume,
        overwrite=overwrite,
        checkpoint_every=checkpoint_every,
        init=init,
        freeze=[name.strip() for each in freeze or () for name in each.split(",")],
    )
    program = program_of(compiled, job, Span(str(spec)))
    team = assemble(device, devices, precision)
    # The others end well, since a launcher would kill the leader before it has told why.
    try:
        metrics, has_trained = train_run(program, job, team)
    except Echoed:
        return
    except Stopped as stopped:
        if not team.is_main:
            return
        typer.echo(f"{out}: {stopped}", err=True)
        raise typer.Exit(128 + stopped.number) from None
    if team.is_main:
        typer.echo("\n".join(score_lines(metrics)))
        typer.echo(f"wrote {out}" if has_trained else f"{out} is finished already")
