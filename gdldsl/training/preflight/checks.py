"""Faults in the data that only the model can show, found before any time goes into training."""

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.field_types import Category
from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.feed import Feed
from gdldsl.training.preflight.constancy import check_outputs_vary
from gdldsl.training.preflight.logarithms import check_logarithms


@torch.no_grad()
def shape_lazy_blocks(model: nn.Module, feed: Feed) -> None:
    """A user's `nn.LazyLinear` gets its weights from its first input."""
    if any(map(nn.parameter.is_lazy, model.state_dict(keep_vars=True).values())):
        feed.batch(feed.samples[:1]).results(model.eval())


@torch.no_grad()
def check_sizes(model: nn.Module, feed: Feed) -> None:
    """Tries one sample of each size, which the model may refuse."""
    model.eval()
    if feed.dataset.shapes:
        sizes = feed.dataset.size_of[feed.samples_of(feed.samples)]
        _, firsts = np.unique(sizes, return_index=True)
        for first in np.sort(firsts):
            feed.batch(feed.samples[first : first + 1]).results(model)


def check_calibrated(model: nn.Module, train: Feed, *held_out: Feed) -> list[str]:
    """The checks that need the model's scalings to be fitted. Returns notes for the user."""
    for feed in (train, *held_out):
        check_masked_targets(model, feed)
        check_logarithms(model, feed)
    return check_outputs_vary(model, train)


@torch.no_grad()
def check_masked_targets(model: nn.Module, feed: Feed) -> None:
    """Refuses a target that its output's `mask` rules out, and so any where the mask is all 0."""
    model.eval()
    declared = zip(feed.dataset.outputs, feed.dataset.blueprint.outputs, strict=True)
    outputs = [o for o, d in declared if isinstance(d.typed.type, Category) and d.typed.type.mask]
    for batch in feed.in_order() if outputs else ():
        results = batch.results(model)
        for output in outputs:
            if rows := _ruled_out(batch, output, results[output.name]):
                raise error(
                    Code.DATA_VALUE,
                    f"the target of `{output.name}` in row {rows[0]} of the data (from 0) is a "
                    "class that its mask rules out",
                    Span(feed.dataset.path),
                    "correct the target or the mask, or leave the target out, as -1 does in NPZ",
                )


def _ruled_out(batch: DeviceBatch, output: Field, logits: Tensor) -> list[int]:
    target = batch.targets[output.name].unsqueeze(output.class_axis)
    lowest = logits.gather(output.class_axis, target.clamp(min=0)) == torch.finfo(logits.dtype).min
    if (chances := batch.probabilities.get(output.name)) is not None:
        is_masked = logits == torch.finfo(logits.dtype).min
        lowest = (is_masked & (chances > 0)).any(output.class_axis, keepdim=True)
    rows = (lowest & (target != NO_CLASS)).flatten(1).any(1)
    return batch.rows[output.name][np.flatnonzero(rows.cpu().numpy())].tolist()
