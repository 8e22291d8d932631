"""`gdlc predict`."""

from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings, bound_fields
from gdldsl.cli.options import Data, Device, Overwrite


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
    from gdldsl.analysis import rebind
    from gdldsl.data.arrays import Rows
    from gdldsl.data.fields import output_fields
    from gdldsl.data.footprint import writer_beside
    from gdldsl.data.predictions import checked_kind, write_predictions
    from gdldsl.data.shard_predictions import write_shard_predictions
    from gdldsl.data.shards import shard_files
    from gdldsl.training.feed import choose_device
    from gdldsl.training.prediction import predict_dataset, read_inputs
    from gdldsl.training.run import open_run
    from gdldsl.training.run_files import run_files

    blueprint, model = open_run(run, keep_precision=True)
    blueprint = rebind(blueprint, bindings or [])
    outputs, shards = output_fields(blueprint), shard_files(data, blueprint)
    chosen_device = choose_device(device)
    writer = writer_beside([data], blueprint, run_files(run), overwrite)

    def predicted(path: Path) -> dict[str, Rows]:
        dataset = read_inputs(model, path, blueprint, bound_fields(bindings))
        for note in dataset.notes if path in (data, *shards[:1]) else ():
            typer.echo(f"{path}: note: {note}", err=True)
        return predict_dataset(model, dataset, chosen_device)

    if shards:
        write_shard_predictions(out, outputs, shards, predicted, writer)
    else:
        writer.check(out, checked_kind(out, outputs))
        write_predictions(out, outputs, predicted(data), writer)
    typer.echo(f"wrote {out}")
