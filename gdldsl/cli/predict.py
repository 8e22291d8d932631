"""`gdlc predict`."""

from pathlib import Path
from typing import Annotated

import typer

from gdldsl.cli.common import Bindings
from gdldsl.cli.options import Data, Device, Overwrite
from gdldsl.diagnostics import Code, Span, error, listing, print_notes


def predict(
    run: Annotated[Path, typer.Argument(help="A folder that `gdlc train` wrote.")],
    data: Data,
    out: Annotated[
        Path,
        typer.Option(
            "-o",
            "--out",
            help="A .npz, .csv, .tsv, .xyz or .nc; a .txt for text; a folder for shards.",
        ),
    ],
    stages: Annotated[
        list[str] | None,
        typer.Option("--stage", metavar="NAME", help="Also this stage's features."),
    ] = None,
    queries: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The pairs to score, for a run with `queries`."),
    ] = None,
    top: Annotated[
        int | None, typer.Option(metavar="K", help="Find the best new targets of each source.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Go on with a series, from its own predictions.")
    ] = None,
    start: Annotated[
        int | None,
        typer.Option(metavar="M", help="The moment that the steps follow; by default the last."),
    ] = None,
    temperature: Annotated[
        float | None,
        typer.Option(
            metavar="T", help="For drawing categories: 1 by default, 0 for the likeliest."
        ),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Fixes those draws; 0 by default.")] = None,
    overwrite: Overwrite = False,
    bindings: Bindings = None,
    device: Device = None,
) -> None:
    """Predict each output for the rows of a data set, which needs no targets."""
    from gdldsl.data.arrays import Rows
    from gdldsl.data.footprint import writer_beside
    from gdldsl.data.formats.atoms.xyz import SUFFIXES as XYZ
    from gdldsl.data.formats.shard_files import shard_files
    from gdldsl.data.predictions.files import SEPARATORS, checked_kind, write_predictions
    from gdldsl.data.predictions.netcdf import names_netcdf
    from gdldsl.data.predictions.shards import write_shard_predictions
    from gdldsl.data.predictions.table import IdColumns
    from gdldsl.data.predictions.xyz import XyzPredictions
    from gdldsl.data.row_ids import row_ids
    from gdldsl.training.devices import check_device, choose_device
    from gdldsl.training.runs.link_prediction import QueryOptions
    from gdldsl.training.runs.run import StoredRun, run_files
    from gdldsl.training.runs.series_prediction import SeriesPredictor, predictor_of
    from gdldsl.training.series.rollout_scores import rollout_lines
    from gdldsl.training.series.stepping import Horizon

    query, horizon = QueryOptions(queries, top), Horizon(steps, start, temperature, seed)
    if top and out.suffix.lower() not in SEPARATORS:
        message = "`--top` writes a table, with the ids of the pairs that it finds"
        raise error(Code.ARGUMENT, message, Span(str(out)), "end the name in `.csv` or `.tsv`")
    predictor = predictor_of(
        StoredRun.open(run), bindings or [], None, stages or [], query, horizon
    )
    if out.suffix.lower() in SEPARATORS and (left_out := predictor.keep_to_the_stages_rows()):
        print_notes(out, f"this has the rows of `--stage`, and so leaves out {listing(left_out)}")
    chosen = choose_device(device)
    check_device(chosen, predictor.run.model, predictor.blueprint)
    predictor.run.model.to(chosen)
    outputs, shards = predictor.fields, shard_files(data, predictor.blueprint)
    writer = writer_beside([data, queries], predictor.blueprint, run_files(run), overwrite)

    def predicted(path: Path) -> tuple[dict[str, Rows], IdColumns]:
        dataset = predictor.read(path)
        if path in (data, *shards[:1]):
            print_notes(path, *dataset.notes)
        dataset, predictions = predictor.answer(dataset)
        if predictor.refusals and len(outputs) == 1 and not dataset.unreadable:
            raise predictor.refusals[0]
        return predictions, row_ids(dataset, outputs[0].rows)

    if isinstance(predictor, SeriesPredictor):
        predictor.write(data, out, writer)
        for line in rollout_lines(predictor.scores, steps):
            typer.echo(line)
    elif out.suffix.lower() in XYZ:
        frames = XyzPredictions(out, data, predictor.blueprint, outputs, writer)
        print_notes(out, f"the frames gain {listing(frames.write(predicted(data)[0]))}")
    elif names_netcdf(out):
        predictor.netcdf_output(data, out, writer).write(outputs, predicted(data)[0], {})
    elif shards:
        write_shard_predictions(out, outputs, shards, predicted, writer)
    else:
        writer.check(out, checked_kind(out, outputs))
        values, ids = predicted(data)
        write_predictions(out, outputs, values, writer, ids)
    if predictor.refusals:
        raise predictor.refusal(f"`{out}` has NaN there, and all other values")
    count = len(predictor.run.models)
    owners = "" if predictor.blueprint.train.ensemble > 1 else "folds' "
    whose = f", the mean of {count} {owners}models" + (
        ", and the first's features" if stages else ""
    )
    typer.echo(f"wrote {out}{whose if count > 1 else ''}")
