"""A run's results for a whole data set, read as its training data was."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from gdldsl.analysis import rebind
from gdldsl.data.arrays import Array, Ragged, Rows
from gdldsl.data.compositions import compositions
from gdldsl.data.coordinates import in_file_order
from gdldsl.data.coverage import undetermined, unseen
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, output_fields
from gdldsl.data.formats.folders import as_path
from gdldsl.data.formats.shard_files import shard_files
from gdldsl.data.predictions.netcdf import NetcdfOutput
from gdldsl.data.predictions.spreads import SPREAD, spread_of, with_spreads
from gdldsl.data.predictions.table import IdColumns, prediction_table
from gdldsl.data.reading import read_dataset
from gdldsl.data.row_ids import first_rows, row_ids, rows_read
from gdldsl.data.torch_data import Stored, stored
from gdldsl.diagnostics import Code, GdlError, Span, error, listing, print_notes, suggest
from gdldsl.files import Writer
from gdldsl.tensor_cores import float32_arithmetic
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.devices import check_device
from gdldsl.training.preflight.logarithms import checking_logarithms
from gdldsl.training.runs.fold_mean import fold_mean
from gdldsl.training.runs.link_prediction import QueryOptions, predict_hidden
from gdldsl.training.runs.run import StoredRun
from gdldsl.training.runs.stage_features import StageFeatures
from gdldsl.training.scaling.offsets import keep_float64
from gdldsl.training.streaming import feed_of


class Predictor:
    """The mean of a run's models, on the device that its first model is on.

    `refusals` tells of the values that training left undetermined, and of unreadable rows. Both
    are NaN.
    """

    def __init__(
        self,
        run: StoredRun,
        bindings: Sequence[str] = (),
        outputs: Sequence[str] | None = None,
        stages: Sequence[str] = (),
        query: QueryOptions | None = None,
    ) -> None:
        self.run, self.blueprint = run, rebind(run.blueprint, bindings)
        self.bound = {binding.partition("=")[0].strip() for binding in bindings}
        fields = {field.name: field for field in run.record.worded(output_fields(self.blueprint))}
        wanted = [outputs] if isinstance(outputs, str) else list(outputs or fields)
        if unknown := [name for name in wanted if name not in fields]:
            message = f"there is no output `{unknown[0]}`"
            raise error(Code.UNKNOWN_NAME, message, Span("outputs"), suggest(unknown[0], fields))
        self.query = query or QueryOptions()
        self.outputs = self.query.outputs([fields[name] for name in wanted], self.blueprint)
        self.features = StageFeatures(
            self.blueprint, [stages] if isinstance(stages, str) else stages
        )
        self.query.check_stages(self.features.fields, self.blueprint)
        self.refusals: list[GdlError] = []

    @property
    def fields(self) -> list[Field]:
        return [*self._of_models, *self.features.fields]

    @property
    def _of_models(self) -> list[Field]:
        return with_spreads(self.outputs) if self.blueprint.train.ensemble > 1 else self.outputs

    def keep_to_the_stages_rows(self) -> list[str]:
        """For a table, which has one kind of row. Returns the outputs that it leaves out."""
        rows = {field.rows for field in self.features.fields}
        if len(rows) > 1:
            names = [field.name for field in self.features.fields]
            message = f"{listing(names)} have different rows, so they do not fit in one table"
            remedy = f"name those of one domain, as `--stage {names[0]}`, or write an NPZ file"
            raise error(Code.ARGUMENT, message, Span("--stage"), remedy)
        others = [output for output in self.outputs if rows and output.rows not in rows]
        self.outputs = [output for output in self.outputs if output not in others]
        return [output.name for output in others]

    def read(self, path: Path, files: Stored | None = None) -> Dataset:
        """The inputs at `path`, which may be one of the `files` of a Python data set."""
        blueprint, bound = (files.blueprint, files.bound) if files else (self.blueprint, self.bound)
        wide = next(self.run.model.parameters()).dtype == torch.float64
        return read_dataset(
            path,
            blueprint,
            targets=False,
            bound=bound,
            wide=wide,
            record=self.run.record,
            atoms=files.atoms if files else (),
        )

    def __call__(self, dataset: Dataset) -> dict[str, Rows]:
        """Each output in the row order of the file, with probabilities in place of logits."""
        counts, span = compositions(dataset), Span(dataset.path)
        if gap := unseen(self.blueprint, self.run.coverages, counts):
            raise gap.refusal(gap.place(dataset)).at(span)
        predict = (
            partial(predict_hidden, predict_dataset) if self.blueprint.queries else predict_dataset
        )
        predictions = fold_mean(predict, self.run, dataset, self._of_models)
        for name, gap in undetermined(self.blueprint, self.run.coverages, counts).items():
            if name in predictions:
                place = gap.place(dataset)
                if others := int(gap.samples.sum()) - 1:
                    place += f" and {others:,} more"
                self.refusals.append(gap.refusal(place).at(span))
                for each in predictions.keys() & {name, name + SPREAD}:
                    predictions[each][np.flatnonzero(gap.samples)] = np.array(np.nan)
        predictions |= self.features(self.run.model, dataset)
        self._blank_unreadable(dataset, predictions)
        for field in self.fields:
            # The reverse of a directed edge is another edge, with a prediction of its own.
            if (edges := self.blueprint.edges.get(field.rows or "")) and edges.undirected:
                count = rows_read(dataset, field.rows)
                predictions[field.name] = first_rows(predictions[field.name], count)
        return predictions | self.in_file_order(dataset, predictions)

    def netcdf_output(self, data: Path, out: Path, writer: Writer) -> NetcdfOutput:
        """Raises GdlError."""
        return NetcdfOutput(out, writer, data, self.blueprint, self.bound, self.run.record)

    def in_file_order(self, dataset: Dataset, values: Mapping[str, Rows]) -> dict[str, Array]:
        """Those of the `values` whose cells reading has moved."""
        grids = {field.name: field.grid for field in self.fields} | self.features.grids
        return {
            name: in_file_order(np.asarray(x), order)
            for name, x in values.items()
            if (order := dataset.cell_orders.get(grids.get(name) or ""))
        }

    def answer(self, dataset: Dataset) -> tuple[Dataset, dict[str, Rows]]:
        """The data with the pairs of `--queries` or `--top`, and the predictions there."""
        return self.query.answer(self, dataset, self.fields, self.blueprint)

    def _blank_unreadable(self, dataset: Dataset, predictions: dict[str, Rows]) -> None:
        if samples := list(dataset.unreadable):
            failure = dataset.unreadable[samples[0]]
            others = f"; {len(samples):,} rows in all have no answer" if samples[1:] else ""
            self.refusals.append(failure.with_first(message=failure.first.message + others))
            for field in self.fields:
                rows = np.flatnonzero(np.isin(dataset.sample_of[field.rows], samples))
                predictions[field.name][rows] = np.array(np.nan)

    def tensors(self, data: object) -> dict[str, Tensor | list[Tensor]]:
        """For a path or a Python data set. Raises GdlError rather than give a refused value."""
        parts = [(values, places) for values, places, _ in self._parts(data)]
        tensors = {}
        for field in self.fields:
            blocks = [values[field.name] for values, _ in parts]
            places = [own[field.rows][: len(values[field.name])] for values, own in parts]
            tensors[field.name] = _joined(blocks, np.concatenate(places).argsort(kind="stable"))
        return tensors

    def table(self, data: object) -> pd.DataFrame:
        """Likewise."""
        rows, frames = self._only_rows(), []
        for values, places, ids in self._parts(data):
            frame = prediction_table(self.fields, values, ids)
            frames.append(frame.set_axis(places[rows][: len(frame)]))
        widest = max(frames, key=lambda frame: frame.shape[1]).columns
        table = pd.concat(frames).sort_index(kind="stable", ignore_index=True)
        return table[widest.union(table.columns, sort=False)]

    def _only_rows(self) -> str | None:
        """Those of all fields, for a table. Raises GdlError."""
        rows, *others = {field.rows for field in self.fields}
        if others:
            message = f"{listing(field.name for field in self.fields)} have different rows"
            raise error(Code.ARGUMENT, message, Span("outputs"), "ask for those of one domain")
        return rows

    def _stored(self, data: object) -> AbstractContextManager[Stored]:
        record = self.run.record
        return stored(data, self.blueprint, "data", bound=self.bound, targets=False, record=record)

    def _parts(
        self, data: object
    ) -> Iterator[tuple[dict[str, Rows], dict[str | None, Array], IdColumns]]:
        """Of each file: the predictions, the place in `data` of each row's sample, and the ids."""
        first = 0
        with self._stored(data) as files:
            for file in shard_files(files.path, self.blueprint) or [files.path]:
                dataset = self.read(file, files)
                if not (first or files.reader):  # They tell of rows that get no answer.
                    print_notes(as_path(data) or "<data>", *dataset.notes)
                dataset, values = self.answer(dataset)
                order = files.order
                if self.refusals:
                    raise self.refusal("`outputs=[...]` asks for the other outputs alone")
                owners = {f.rows: first + dataset.sample_of[f.rows] for f in self.fields}
                places = {r: 0 * own if order is None else order[own] for r, own in owners.items()}
                yield values, places, row_ids(dataset, self.fields[0].rows, order is not None)
                first += dataset.num_samples

    def refusal(self, about_others: str) -> GdlError:
        """The first of `refusals`, with a word `about_others` if there are other outputs."""
        refusal = self.refusals[0]
        if len(self.outputs) > 1:
            return refusal.with_first(remedy=f"{refusal.first.remedy}; {about_others}")
        return refusal


@torch.no_grad()
def predict_dataset(
    models: Sequence[nn.Module], dataset: Dataset, outputs: Sequence[Field]
) -> dict[str, Rows]:
    """The mean of `models`, or their spread. Where a mask allows no class, that is NaN."""
    like = next(models[0].parameters(), torch.zeros(()))
    check_device(like.device, models[0], dataset.blueprint, dataset)
    for model in models:
        keep_float64(model.eval())
    predictions: dict[str, Rows] = {}
    declared = {output.name: output for output in dataset.outputs}
    with float32_arithmetic(), checking_logarithms(models, dataset.blueprint, dataset.path):
        for batch in feed_of(dataset, like.device, like.dtype).in_order():
            results = [batch.results(model) for model in models]
            for output in outputs:
                own = declared[output.name.removesuffix(SPREAD)]
                blocks = [_values(each[own.name], own, batch) for each in results]
                is_mean = own.name == output.name
                block = np.mean(blocks, 0, np.float64) if is_mean else spread_of(blocks, own)
                block = block.astype(np.result_type(*blocks))
                if output.name not in predictions:
                    predictions[output.name] = _room(dataset, output, block)
                predictions[output.name][batch.rows[own.name]] = block
    return predictions


def _values(result: Tensor, output: Field, batch: DeviceBatch) -> Array:
    values = (result.softmax(output.class_axis) if output.classes else result).cpu()
    if len(faults := np.argwhere(~values.isfinite().numpy())):
        raise error(
            Code.DATA_VALUE,
            f"the model's `{output.name}` is not finite for row "
            f"{batch.rows[output.name][faults[0, 0]]} of the data (from 0)",
            Span(batch.path),
            "look for inputs far larger than those that it was trained on",
        )
    if output.classes:
        is_ruled_out = result.cpu() == torch.finfo(result.dtype).min
        values = values.masked_fill(is_ruled_out.all(output.class_axis, keepdim=True), torch.nan)
    return values.numpy()


def _joined(blocks: Sequence[Rows], order: Array) -> Tensor | list[Tensor]:
    """The rows of all `blocks` in this `order`: a list, if they differ in shape."""
    arrays = [block for block in blocks if not isinstance(block, Ragged)]
    if len(arrays) == len(blocks) and len({array.shape[1:] for array in arrays}) == 1:
        return torch.from_numpy(np.concatenate(arrays)[order])
    rows = [block[np.array([row])][0] for block in blocks for row in range(len(block))]
    return [torch.from_numpy(rows[index]) for index in order]


def _room(dataset: Dataset, output: Field, block: Array) -> Rows:
    """Space for all rows of `output`, of which `block` has some."""
    shapes = dataset.shapes.get(output.class_grid or output.grid or "")
    if shapes is None or (shapes == shapes[0]).all():
        return np.empty((len(dataset.sample_of[output.rows]), *block.shape[1:]), block.dtype)
    lengths = shapes[:, 0] + len(output.after_cells)
    return Ragged(np.empty((*block.shape[1:-1], lengths.sum()), block.dtype), lengths)
