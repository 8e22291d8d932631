"""`gdlc train` and `gdlc predict`."""

from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings, Settings, SpecArgument, compile_and_warn
from gdldsl.diagnostics import Code, Refusal, Span, error

Data = Annotated[Path, typer.Option(help="An NPZ, XYZ, CSV or TSV file, or a TU folder.")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: CUDA if present.")]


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
    device: Device = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a run at --out.")] = False,
    settings: Settings = None,
    bindings: Bindings = None,
) -> None:
    """Train a spec's model, and write its weights, module and metrics to a run folder."""
    _refuse_together("--splits", splits, {"--folds": folds, "--valid": valid, "--test": test})
    _refuse_together("--folds", folds, {"--test": test})
    compiled = compile_and_warn(spec, settings, bindings)
    blueprint = compiled.blueprint
    if epochs:
        options = blueprint.train.model_copy(update={"epochs": epochs})
        blueprint = blueprint.model_copy(update={"train": options})

    from gdldsl.data.reading import read_dataset
    from gdldsl.data.splits import make_folds
    from gdldsl.training.experiment import check_trainable, train_run
    from gdldsl.training.feed import choose_device
    from gdldsl.training.loop import describe
    from gdldsl.training.run import Program, check_run_folder

    try:
        check_trainable(blueprint)
    except Refusal as refusal:
        raise refusal.at(Span(str(spec))) from None
    check_run_folder(out, overwrite)
    chosen_device = choose_device(device)
    datasets = {}
    for role, path in {"data": data, "valid": valid, "test": test}.items():
        if path:
            datasets[role] = read_dataset(path, blueprint, bound=_bound(bindings))
            _tell(path, *datasets[role].notes)
    made, notes = make_folds(**datasets, folds=folds, splits=splits, seed=seed)
    _tell(data, *notes)
    program = Program(compiled.text, blueprint, compiled.code)
    metrics = train_run(program, made, out, device=chosen_device, seed=seed, overwrite=overwrite)
    over = f", mean of {len(made)} folds" if len(made) > 1 else ""
    typer.echo(f"test{over}: {describe(metrics['test'])}\nwrote {out}")


def predict(
    run: Annotated[Path, typer.Argument(help="A folder that `gdlc train` wrote.")],
    data: Data,
    out: Annotated[Path, typer.Option("-o", "--out", help="The .npz, .csv or .tsv to write.")],
    bindings: Bindings = None,
    device: Device = None,
) -> None:
    """Predict each output for the rows of a data set, which needs no targets."""
    from gdldsl.analysis import rebind
    from gdldsl.data.fields import output_fields
    from gdldsl.data.predictions import check_destination, write_predictions
    from gdldsl.data.reading import read_dataset
    from gdldsl.training.feed import choose_device
    from gdldsl.training.prediction import predict_dataset
    from gdldsl.training.run import open_run

    blueprint, model = open_run(run)
    blueprint = rebind(blueprint, bindings or [])
    check_destination(out, output_fields(blueprint), data)
    chosen_device = choose_device(device)
    dataset = read_dataset(data, blueprint, targets=False, bound=_bound(bindings))
    _tell(data, *dataset.notes)
    write_predictions(out, dataset.outputs, predict_dataset(model, dataset, chosen_device))
    typer.echo(f"wrote {out}")


def _refuse_together(option: str, value: object, others: dict[str, object]) -> None:
    for other, given in others.items():
        if value and given:
            message = f"`{option}` and `{other}` both say how to split the data"
            raise error(Code.ARGUMENT, message, Span(option), "give only one of them")


def _bound(bindings: list[str] | None) -> set[str]:
    return {binding.partition("=")[0].strip() for binding in bindings or []}


def _tell(path: Path, *notes: str) -> None:
    for note in notes:
        typer.echo(f"{path}: note: {note}", err=True)
