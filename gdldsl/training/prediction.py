"""A trained model's results for a whole data set."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.model import Blueprint
from gdldsl.data.arrays import Array, Ragged, Rows
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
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
    dtype = next(model.parameters(), torch.zeros(())).dtype
    predictions: dict[str, Rows] = {}
    for batch in Feed(dataset, device, dtype).in_order():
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


def predict_tensors(
    model: nn.Module, data: object, blueprint: Blueprint, bound: Collection[str]
) -> dict[str, Tensor]:
    """`predict_dataset` for a path or a Python data set, on the device that `model` is on."""
    device, parts = next(model.parameters()).device, []
    with stored(data, blueprint, "data", bound=bound, keep_order=True, targets=False) as source:
        path, (blueprint, bound) = source
        for file in shard_files(path, blueprint) or [path]:
            dataset = read_dataset(file, blueprint, targets=False, bound=bound)
            parts.append(predict_dataset(model, dataset, device))
    tensors = {}
    for name in parts[0]:
        arrays = [rows for part in parts if not isinstance(rows := part[name], Ragged)]
        if len(arrays) < len(parts) or len({array.shape[1:] for array in arrays}) > 1:
            message = f"the samples' grids differ in size, so `{name}` is not one tensor"
            remedy = "predict each size by itself, or use `gdlc predict`"
            raise error(Code.DATA_SHAPE, message, Span(str(path)), remedy)
        tensors[name] = torch.from_numpy(np.concatenate(arrays))
    return tensors


def _room(dataset: Dataset, output: Field, block: Array) -> Rows:
    """Space for all rows of `output`, of which `block` has some."""
    shapes = dataset.shapes.get(output.class_grid or output.grid or "")
    if shapes is None or (shapes == shapes[0]).all():
        return np.empty((len(dataset.sample_of[output.rows]), *block.shape[1:]), block.dtype)
    lengths = shapes[:, 0] + len(output.after_cells)
    return Ragged(np.empty((*block.shape[1:-1], lengths.sum()), block.dtype), lengths)
