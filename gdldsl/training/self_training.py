"""Pseudo-labels for the rows of one graph that have no role, as in FixMatch (Sohn et al. 2020)."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from gdldsl.data.arrays import Array
from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.data.splits.folds import Fold
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.pretrained import start_training

CONFIDENT = 0.9


class SelfTraining:
    """Such a row is trained on the class that the model is confident of without any dropout.

    Held-out rows get none, so that no score is of a row that was fitted.
    """

    def __init__(self, fold: Fold) -> None:
        dataset, self._train = fold.train.dataset, fold.train
        options, self._spare = dataset.blueprint.train, dict[Field, Array]()
        is_whole_graph = dataset.num_samples == 1 and not options.fanout
        for output in dataset.outputs if options.self_training and is_whole_graph else ():
            name, is_on_set = output.name, output.rows in dataset.blueprint.sets
            if output.classes and is_on_set and name not in dataset.probabilities:
                roles = [s.selection[name] for s in fold.roles.values() if s.dataset is dataset]
                if (spare := ~np.logical_or.reduce(roles)).any():
                    self._spare[output] = spare

    @torch.no_grad()
    def __call__(self, batch: DeviceBatch, model: nn.Module, progress: float) -> DeviceBatch:
        """From half of the way on, these rows together weigh as much as the targets."""
        if not self._spare:
            return batch
        results = batch.results(model.eval())
        start_training(model, self._train.dataset.blueprint)
        targets, weights = dict(batch.targets), dict(batch.weights)
        for output, spare in self._spare.items():
            name, logits = output.name, results[output.name]
            chance, label = logits.softmax(output.class_axis).max(output.class_axis)
            label = torch.where(chance > CONFIDENT, label, NO_CLASS)
            rows = torch.from_numpy(spare[batch.rows[name]]).to(logits.device, non_blocking=True)
            targets[name] = torch.where(
                rows.view(-1, *[1] * (label.dim() - 1)), label, targets[name]
            )
            weight = min(2 * progress, 1) * float(self._train.selection[name].sum() / spare.sum())
            weights[name] = weights.get(name, logits.new_ones(len(rows))).masked_fill(rows, weight)
        return replace(batch, targets=targets, weights=weights)
