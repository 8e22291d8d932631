"""`gdlc predict`."""

from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings
from gdldsl.cli.options import Data, Device, Overwrite
from gdldsl.diagnostics import print_notes


def predict(
    run: Annotated[Path, typer.Argument(help="A folder that `gdlc train` wrote.")],
    data: Data,
    out: Annotated[
        Path, typer.Option("-o", "--out", help="A .npz, .csv or .tsv; for shards, also a folder.")
    ],
    overwrite: Overwrite = False,
    bindings: Bindings = None,
    device: Device = None,
) -> None:
    """Predict each output for the rows of a data set, which needs no targets."""
    from gdldsl.data.arrays import Rows
    from gdldsl.data.footprint import writer_beside
    from gdldsl.data.predictions import checked_kind, write_predictions
    from gdldsl.data.shard_predictions import write_shard_predictions
    from gdldsl.data.shards import shard_files
    from gdldsl.training.devices import check_device, choose_device
    from gdldsl.training.runs.prediction import Predictor
    from gdldsl.training.runs.run import StoredRun, run_files

    predictor = Predictor(StoredRun.open(run), bindings or [])
    chosen = choose_device(device)
    check_device(chosen, predictor.run.model, predictor.blueprint)
    predictor.run.model.to(chosen)
    outputs, shards = predictor.outputs, shard_files(data, predictor.blueprint)
    writer = writer_beside([data], predictor.blueprint, run_files(run), overwrite)

    def predicted(path: Path) -> dict[str, Rows]:
        dataset = predictor.read(path)
        if path in (data, *shards[:1]):
            print_notes(path, *dataset.notes)
        predictions = predictor(dataset)
        if predictor.refusals and len(outputs) == 1:
            raise predictor.refusals[0]
        return predictions

    if shards:
        write_shard_predictions(out, outputs, shards, predicted, writer)
    else:
        writer.check(out, checked_kind(out, outputs))
        write_predictions(out, outputs, predicted(data), writer)
    if predictor.refusals:
        raise predictor.refusal(f"`{out}` has NaN there, and all other values")
    count = len(predictor.run.models)
    typer.echo(f"wrote {out}" + (f", the mean of {count} folds' models" if count > 1 else ""))
