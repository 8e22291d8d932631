"""A trained model's results for a whole data set."""

import numpy as np
import torch
from torch import nn

from gdldsl.data.dataset import Array, Dataset
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.feed import Feed


@torch.no_grad()
def predict_dataset(model: nn.Module, dataset: Dataset, device: torch.device) -> dict[str, Array]:
    """Each output in the row order of the file, with probabilities in place of logits."""
    model.to(device).eval()
    pairs = [(batch.results(model), batch.rows) for batch in Feed(dataset, device).in_order()]
    predictions = {}
    for output in dataset.outputs:
        values = torch.cat([results[output.name] for results, _ in pairs])
        gathered = (values.softmax(output.class_axis) if output.classes else values).cpu().numpy()
        array = predictions[output.name] = np.empty_like(gathered)
        array[np.concatenate([rows[output.name] for _, rows in pairs])] = gathered
        for row, *_ in np.argwhere(~np.isfinite(array))[:1]:
            raise error(
                Code.DATA_VALUE,
                f"the model's `{output.name}` is not finite for row {row} of the data (from 0)",
                Span(dataset.path),
                "look for inputs far larger than those that it was trained on",
            )
    return predictions
