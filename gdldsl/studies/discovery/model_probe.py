"""The spec's own model as a probe, for sets, graphs and large grids."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.field_types import Category
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.names import batch_argument
from gdldsl.check.isolation import CPU
from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array
from gdldsl.studies.ablation.splitting import subset
from gdldsl.studies.ablation.timed import fit_for
from gdldsl.studies.discovery.pool import Pool, Results
from gdldsl.training.feed import Feed

RATE = 0.005
TARGETS, BATCH = 256, (8, 32)  # in a step, and the range of its samples


class ModelProbe:
    """A model of `blueprint` for each of the `folds`, fitted to the other folds for `seconds`."""

    def __init__(
        self,
        pool: Pool,
        blueprint: Blueprint,
        build: Callable[[], nn.Module],
        folds: Sequence[int],
        seconds: float,
        random: np.random.Generator,
        tell: Callable[[str], None],
    ) -> None:
        self.pool, self._models = pool, {}
        options, update = blueprint.train, dict[str, object](optimizer="soap")
        if not blueprint.has_derivatives:  # whose defaults are already made for few, bold steps
            targets = sum(each.counts.mean() for each in pool.dataset.targets.values())
            batch_size = options.batch_size or int(np.clip(TARGETS / targets, *BATCH))
            update |= {"learning_rate": options.learning_rate or RATE, "batch_size": batch_size}
        options = options.model_copy(update=update)
        data = replace(pool.dataset, blueprint=blueprint.model_copy(update={"train": options}))
        self._wide = data.widened
        searched = pool.samples[np.concatenate([chunk.places for chunk in pool.searched])]
        for number, fold in enumerate(folds, 1):
            tell(f"training model {number} of {len(folds)}, for {seconds:g} s")
            samples = np.setdiff1d(pool.samples[pool.folds != fold], searched)
            train, valid = (Feed(subset(data, own), CPU) for own in (samples, searched))
            self._models[fold] = model = build()
            fit_for(seconds, model, train, valid, random)
            model.eval()

    @torch.no_grad()
    def __call__(self, batch: Batch, fold: int | Array) -> Results:
        assert isinstance(fold, int)
        arguments: dict[str, object] = {
            name: x.float() if x.is_floating_point() and name not in self._wide else x
            for name, x in batch.fields.items()
        }
        arguments |= batch.edges | {batch_argument(n): x for n, x in batch.parents.items()}
        if batch.parents:
            arguments["num_samples"] = batch.count(None)
        try:
            found = self._models[fold](**arguments)
        except ValueError:  # how a model refuses its arguments, such as a negated mass
            domains = batch.blueprint.lookup
            found = [
                torch.full(
                    (batch.count(f.site.rows), *domains.shape(f.site, f.typed, True)), np.nan
                )
                for f in self.pool.outputs
            ]
        pairs = zip(self.pool.outputs, [found] if isinstance(found, Tensor) else found, strict=True)
        return {
            field.name: y.detach().double().softmax(self.pool.class_axis(field))
            if isinstance(field.typed.type, Category)
            else y.detach().double()
            for field, y in pairs
        }
