"""A plain network on all of a sample's numbers side by side: a probe that assumes no symmetry."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gdldsl.blueprint.field_types import Category, may_be_absent
from gdldsl.check.samples.actions import Action
from gdldsl.check.samples.batches import Batch
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.opening import dense
from gdldsl.studies.discovery.pool import FOLDS, Chunk, Pool, Results
from gdldsl.training.evaluation import EpochChoice
from gdldsl.training.soap import Soap

MOST_NUMBERS = 4096  # in a sample's inputs, and in its outputs
BATCH, RATE, DECAY = 128, 0.03, 0.2
STEPS_PER_ROOT = 12  # of the number of samples
CHECK, PATIENCE = 20, 6  # steps between two checks, and checks without gain
AVERAGING = 0.02
MOST_BALANCE = 20  # how much more often a sample of a rare class is drawn
WORD = 12  # moves in a random element of a group


def is_flat(pool: Pool) -> bool:
    """Whether all samples have one shape, and a small one."""
    blueprint = pool.searched[0].batch.blueprint
    if blueprint.sets or np.ptp(pool.dataset.size_of[pool.samples]):
        return False
    sides = (blueprint.inputs, blueprint.outputs)
    shapes = ([blueprint.lookup.shape(f.site, f.typed, logits=True) for f in own] for own in sides)
    return all(sum(map(math.prod, own)) <= MOST_NUMBERS for own in shapes)


def flat_inputs(batch: Batch) -> Tensor:
    """[samples, numbers]"""
    domains, fields = batch.blueprint.lookup, batch.blueprint.inputs
    return side_by_side([dense(domains, field, batch.fields[field.name]) for field in fields])


def side_by_side(fields: Sequence[Tensor]) -> Tensor:
    return torch.cat([x.reshape(len(x), -1) for x in fields], 1)


def apart(flat: Tensor, shapes: Results) -> dict[str, Tensor]:
    """Undoes `side_by_side` for fields like those of `shapes`."""
    pieces = flat.split([x[0].numel() for x in shapes.values()], -1)
    pairs = zip(shapes.items(), pieces, strict=True)
    return {name: piece.reshape(-1, *x.shape[1:]) for (name, x), piece in pairs}


class _Networks(nn.Module):
    """One perceptron for each fold, as one batch: [folds, rows, inputs] -> [.., outputs]."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        pairs = list(itertools.pairwise(sizes))
        self.weights = nn.ParameterList(torch.randn(FOLDS, a, b) / a**0.5 for a, b in pairs)
        self.biases = nn.ParameterList(0.3 * torch.randn(FOLDS, 1, b) for _, b in pairs)
        self.weights[-1].data *= 0.1
        self.biases[-1].data *= 0
        self.layers = list(zip(self.weights, self.biases, strict=True))

    def forward(self, x: Tensor, folds: slice = slice(None)) -> Tensor:
        for depth, (weight, bias) in enumerate(self.layers):
            if folds != slice(None):
                weight, bias = weight[folds], bias[folds]
            x = torch.baddbmm(bias, nn.functional.silu(x) if depth else x, weight)
        return x


class FlatProbe:
    """Each fold's network is fitted to the other folds, with rare classes drawn more often.

    It also reads the cosines and sines of `inputs @ waves`. Its samples are moved by random
    products of `moves`, which are known to hold.
    """

    def __init__(
        self,
        pool: Pool,
        waves: Tensor | None,
        moves: Sequence[Action],
        effort: float,
        random: np.random.Generator,
        tell: Callable[[str], None],
    ) -> None:
        self.pool, self._waves = pool, waves
        self.all = whole = pool.chunk(np.arange(len(pool.samples)))
        first = whole.batch.take({None: torch.arange(1)})
        domains, fields = first.blueprint.lookup, first.blueprint.inputs
        self._inputs = {f.name: dense(domains, f, first.fields[f.name]) for f in fields}
        self._is_optional = any(may_be_absent(field.typed.type) for field in fields)
        self._centre, self._scale = self._moments(apart(flat_inputs(whole.batch), self._inputs))
        self._mean, self._spread = self._moments(whole.targets)
        sizes = self._features(flat_inputs(first)).shape[1], len(self._mean)
        width = 64 if sum(sizes) <= 32 or len(pool.samples) < 2500 else 128
        self._networks = _Networks([sizes[0], width, width, width, sizes[1]])
        steps = effort * STEPS_PER_ROOT * max(len(pool.samples), 1000) ** 0.5
        self._fit(math.ceil(steps / CHECK), moves, random, tell)

    def _moments(self, fields: Results) -> tuple[Tensor, Tensor]:
        """Of each number. Cells share their spread, and classes keep their own scale."""
        means, spreads = [], []
        for name, x in fields.items():
            field, mean = self.pool.opened.fields[name], x.nanmean(0).nan_to_num()
            squares = (x - mean).square().nanmean(0).nan_to_num()
            if grid := self.pool.opened.domains.grid_of(field.site):
                cells = tuple(range(-self.pool.opened.domains.dimensions(grid), 0))
                squares = squares.mean(cells, keepdim=True).expand(mean.shape)
            if isinstance(field.typed.type, Category):
                mean, squares = mean * (name in self._inputs), torch.ones_like(mean)
            means.append(mean.flatten())
            spreads.append(squares.sqrt().flatten())
        return torch.cat(means), torch.cat(spreads)

    def _features(self, flat: Tensor) -> Tensor:
        scaled = (flat - self._centre) / self._scale.where(self._scale > 0, math.inf)
        columns = [scaled.nan_to_num(), *([flat.isnan()] if self._is_optional else [])]
        if self._waves is not None:
            phases = flat.nan_to_num() @ self._waves
            columns += [phases.cos(), phases.sin()]
        return torch.cat(columns, 1).float()

    def _fit(
        self,
        checks: int,
        moves: Sequence[Action],
        random: np.random.Generator,
        tell: Callable[[str], None],
    ) -> None:
        """Keeps a running mean of the weights, at the check that the search rows choose."""
        trained, choice, (valid,) = copy.deepcopy(self._networks), EpochChoice(), self._valid()
        weights, views = list(trained.parameters()), []
        for weight in weights:
            weight.grad = torch.zeros_like(weight)
            for view, gradient in zip(weight.detach(), weight.grad, strict=True):
                view.grad = gradient
                views.append(view)
        optimizer, means = (
            Soap(views, DECAY),
            list(self._networks.requires_grad_(False).parameters()),
        )
        for check in range(checks):
            for step, (x, y) in enumerate(self._batches(moves, random), check * CHECK):
                trained.zero_grad(set_to_none=False)
                self._loss(trained(x), y).backward()
                falling = min(2 * (1 - step / (checks * CHECK)), 1.0)
                optimizer.step(RATE * min((step + 1) / CHECK, falling))
                for mean, weight in zip(means, weights, strict=True):
                    mean.lerp_(weight.detach(), max(AVERAGING, 4 / (step + 4)))
            losses = self.pool.losses(valid, self(valid.batch, 0)).sum(1)
            choice.offer(check, self._networks, {"": torch.from_numpy(losses)})
            tell(f"fitting a probe, step {(check + 1) * CHECK:,} of {checks * CHECK:,}")
            if check - choice.epoch >= max(PATIENCE, checks // 5):
                break
        self._networks.load_state_dict(choice.weights)

    def _valid(self) -> list[Chunk]:
        return [self.pool.chunk(np.concatenate([chunk.places for chunk in self.pool.searched]))]

    def _batches(
        self, moves: Sequence[Action], random: np.random.Generator
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Up to the next check: features and scaled targets, [folds, rows, numbers]."""
        pool = self.pool
        chances = np.minimum((pool.rarity.max() / pool.rarity) ** 0.5, MOST_BALANCE)
        own = (chances * (pool.folds != fold) for fold in range(FOLDS))
        drawn = [random.choice(len(p), (CHECK, BATCH), p=p / p.sum()) for p in own]
        for rows in torch.from_numpy(np.stack(drawn, 1)).chunk(CHECK // 4 if moves else 1):
            batch = self.all.batch.take({None: rows.flatten()})
            targets = [y[rows.flatten()] for y in self.all.targets.values()]
            word = random.integers(len(moves), size=WORD + random.integers(2)) if moves else ()
            action = Action("", tuple(step for index in word for step in moves[index].steps))
            pairs = zip(pool.outputs, targets, strict=True)
            y = side_by_side([action.on_field(batch.blueprint, *pair) for pair in pairs])
            y = (y - self._mean) / self._spread.where(self._spread > 0, math.inf)
            x = self._features(flat_inputs(action.on_batch(batch)))
            yield from zip(x.view(*rows.shape, -1), y.float().view(*rows.shape, -1), strict=True)

    def _loss(self, results: Tensor, targets: Tensor) -> Tensor:
        found, wanted = (apart(x.flatten(0, 1), self.all.targets) for x in (results, targets))
        losses = []
        for field in self.pool.outputs:
            y, target = found[field.name], wanted[field.name]
            if isinstance(field.typed.type, Category):
                axis = self.pool.class_axis(field)
                losses.append(-(y.log_softmax(axis) * target.nan_to_num()).sum(axis).mean())
            else:
                losses.append(torch.where(target.isnan(), 0, y - target).square().mean())
        return sum(losses[1:], losses[0])

    def __call__(self, batch: Batch, fold: int | Array) -> Results:
        """By the network that was not fitted to that `fold`: the same for all, or each sample's."""
        x = self._features(flat_inputs(batch))
        if isinstance(fold, int):
            y = self._networks(x[None], slice(fold, fold + 1))[0]
        else:
            y = self._networks(x.expand(FOLDS, -1, -1))[
                torch.from_numpy(fold), torch.arange(len(x))
            ]
        results = apart(y * self._spread + self._mean, self.all.targets)
        for field in self.pool.outputs:
            if isinstance(field.typed.type, Category):
                results[field.name] = results[field.name].softmax(self.pool.class_axis(field))
        return results

    def signals(self, batch: Batch, fold: int) -> tuple[Results, Results]:
        """Two arrays for each field, which move as it does under any signed permutation that holds.

        They are the inputs x and the gradient of s = |f(x)|^2 by them; and f(x) and s f(x).
        """
        flat = flat_inputs(batch).nan_to_num().requires_grad_()
        y = self._networks(self._features(flat)[None], slice(fold, fold + 1))[0]
        results = apart(y - y.detach().mean(0), self.all.targets)
        for field in self.pool.outputs:
            if isinstance(field.typed.type, Category):
                logits = results[field.name]
                results[field.name] = logits - logits.mean(self.pool.class_axis(field), True)
        y = side_by_side(list(results.values()))
        size = (1 + y.square().mean(1) / y.detach().square().mean()).sqrt()
        (slope,) = torch.autograd.grad(size.sum(), flat)
        slopes = apart(slope * self._scale, self._inputs)
        for field in map(self.pool.opened.fields.__getitem__, slopes):
            if isinstance(field.typed.type, Category):
                axis = self.pool.class_axis(field)
                slopes[field.name] = slopes[field.name] - slopes[field.name].mean(axis, True)
        y, size = y.detach().double(), size.detach()[:, None]
        values = apart(flat.detach(), self._inputs) | apart(y, self.all.targets)
        return values, slopes | apart(y * size, self.all.targets)
