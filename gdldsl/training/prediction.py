"""A trained model's results for a whole data set."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, Ragged, Rows
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field, output_fields
from gdldsl.data.reading import read_dataset
from gdldsl.data.shards import shard_files
from gdldsl.data.torch_data import stored
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.feed import Feed
from gdldsl.training.offsets import keep_float64


@torch.no_grad()
def predict_dataset(model: nn.Module, dataset: Dataset, device: torch.device) -> dict[str, Rows]:
    """Each output in the row order of the file, with probabilities in place of logits."""
    model.to(device).eval()
    keep_float64(model)
    predictions: dict[str, Rows] = {}
    for batch in Feed(dataset, device, _dtype(model)).in_order():
        results = batch.results(model)
        for output in dataset.outputs:
            values, rows = results[output.name], batch.rows[output.name]
            block = (values.softmax(output.class_axis) if output.classes else values).cpu().numpy()
            for place, *_ in np.argwhere(~np.isfinite(block))[:1]:
                raise error(
                    Code.DATA_VALUE,
                    f"the model's `{output.name}` is not finite for row {rows[place]} of the data "
                    "(from 0)",
                    Span(dataset.path),
                    "look for inputs far larger than those that it was trained on",
                )
            if output.name not in predictions:
                predictions[output.name] = _room(dataset, output, block)
            predictions[output.name][rows] = block
    return predictions


def read_inputs(
    model: nn.Module, path: Path, blueprint: Blueprint, bound: Collection[str]
) -> Dataset:
    wide = _dtype(model) == torch.float64
    return read_dataset(path, blueprint, targets=False, bound=bound, wide=wide)


def predict_tensors(
    model: nn.Module, data: object, blueprint: Blueprint, bound: Collection[str]
) -> dict[str, Tensor | list[Tensor]]:
    """`predict_dataset` for a path or a Python data set, on the device that `model` is on."""
    device, outputs, first = next(model.parameters()).device, output_fields(blueprint), 0
    parts, owners = [], []  # of each file, the outputs and the sample of each row
    with stored(data, blueprint, "data", bound=bound, targets=False) as files:
        for file in shard_files(files.path, blueprint) or [files.path]:
            dataset = read_inputs(model, file, files.blueprint, files.bound)
            parts.append(predict_dataset(model, dataset, device))
            owners.append({o.rows: first + dataset.sample_of[o.rows] for o in outputs})
            first += dataset.num_samples
    tensors = {}
    for output in outputs:
        samples = np.concatenate([each[output.rows] for each in owners])
        places = np.zeros_like(samples) if files.order is None else files.order[samples]
        blocks = [part[output.name] for part in parts]
        tensors[output.name] = _joined(blocks, places.argsort(kind="stable"))
    return tensors


def _joined(blocks: Sequence[Rows], order: Array) -> Tensor | list[Tensor]:
    """The rows of all `blocks` in this `order`: a list, if they differ in shape."""
    arrays = [block for block in blocks if not isinstance(block, Ragged)]
    if len(arrays) == len(blocks) and len({array.shape[1:] for array in arrays}) == 1:
        return torch.from_numpy(np.concatenate(arrays)[order])
    rows = [block[np.array([row])][0] for block in blocks for row in range(len(block))]
    return [torch.from_numpy(rows[index]) for index in order]


def _dtype(model: nn.Module) -> torch.dtype:
    return next(model.parameters(), torch.zeros(())).dtype


def _room(dataset: Dataset, output: Field, block: Array) -> Rows:
    """Space for all rows of `output`, of which `block` has some."""
    shapes = dataset.shapes.get(output.class_grid or output.grid or "")
    if shapes is None or (shapes == shapes[0]).all():
        return np.empty((len(dataset.sample_of[output.rows]), *block.shape[1:]), block.dtype)
    lengths = shapes[:, 0] + len(output.after_cells)
    return Ragged(np.empty((*block.shape[1:-1], lengths.sum()), block.dtype), lengths)
