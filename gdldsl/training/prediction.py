"""A trained model's results for a whole data set."""

import numpy as np
import torch
from torch import nn

from gdldsl.data.arrays import Array, Ragged, Rows
from gdldsl.data.dataset import Dataset
from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.feed import Feed
from gdldsl.training.offsets import keep_float64


@torch.no_grad()
def predict_dataset(model: nn.Module, dataset: Dataset, device: torch.device) -> dict[str, Rows]:
    """Each output in the row order of the file, with probabilities in place of logits."""
    model.to(device).eval()
    keep_float64(model)
    predictions: dict[str, Rows] = {}
    for batch in Feed(dataset, device).in_order():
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


def _room(dataset: Dataset, output: Field, block: Array) -> Rows:
    """Space for all rows of `output`, of which `block` has some."""
    shapes = dataset.shapes.get(output.class_grid or output.grid or "")
    if shapes is None or (shapes == shapes[0]).all():
        return np.empty((len(dataset.sample_of[output.rows]), *block.shape[1:]), block.dtype)
    lengths = shapes[:, 0] + len(output.after_cells)
    return Ragged(np.empty((*block.shape[1:-1], lengths.sum()), block.dtype), lengths)
