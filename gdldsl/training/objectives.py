"""The loss of each target of an output. One that is missing has the loss 0."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor
from torch.nn import functional

from gdldsl.data.fields import NO_CLASS, Field
from gdldsl.training.batch import Owners

KNEE = 0.003  # in units; an error below this counts by its square

LossFunction = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class _Objective:
    """`factor` multiplies the samples' weights. A user's `function` replaces the loss."""

    output: Field
    _: KW_ONLY
    factor: float = 1.0
    function: LossFunction | None = None


@dataclass(frozen=True)
class Classification(_Objective):
    """Cross-entropy. Logits have the layout of the targets, plus the axis of classes.

    A target is a position, or probabilities laid out as the logits are. `balance` has the weight
    of each class: [channels, classes].
    """

    balance: Tensor | None = None

    def known(self, target: Tensor) -> Tensor:
        if target.is_floating_point():
            return ~target.isnan().any(self.output.class_axis)
        return target != NO_CLASS

    def in_units(self, difference: Tensor) -> Tensor:
        return difference

    def total(self, logits: Tensor, target: Tensor) -> Tensor:
        """The sum of the losses."""
        if target.is_floating_point() or self.balance is not None:
            return self.losses(logits, target).sum()
        flat = logits.movedim(self.output.class_axis, -1).flatten(0, -2)
        return functional.cross_entropy(
            flat, target.flatten(), ignore_index=NO_CLASS, reduction="sum"
        )

    def losses(self, logits: Tensor, target: Tensor) -> Tensor:
        axis = self.output.class_axis
        surprises = -logits.log_softmax(axis)
        if self.balance is None:
            return self._expected(surprises, target)
        return self._expected(surprises, target, self._weights(logits))

    def errors(self, logits: Tensor, target: Tensor) -> Tensor:
        """The Brier score of each target.

        Unlike cross-entropy it is bounded, so one confident mistake cannot choose the epoch.
        """
        axis = self.output.class_axis
        chances = logits.softmax(axis)
        scores = chances.square().sum(axis, keepdim=True) - 2 * chances + 1
        if self.balance is None:
            return self._expected(scores, target)
        return self._expected(scores, target, self._weights(logits))

    def _expected(self, by_class: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean of `by_class` times `weights`, over the classes that a target may be."""
        axis = self.output.class_axis
        if target.is_floating_point():
            # A masked class has no chance, and a loss that any weight would make infinite.
            terms = target.nan_to_num().to(by_class.dtype) * by_class
            return (terms if weights is None else terms * weights).sum(axis)
        at = target.clamp(min=0).unsqueeze(axis)
        terms = torch.where(self.known(target), by_class.gather(axis, at).squeeze(axis), 0)
        if weights is None:
            return terms
        return terms * weights.expand_as(by_class).gather(axis, at).squeeze(axis)

    def _weights(self, logits: Tensor) -> Tensor:
        assert self.balance is not None
        return self.balance.to(logits).view(*self.balance.shape, *[1] * self.output.grid_axes)


@dataclass(frozen=True)
class Regression(_Objective):
    """Squared error in the `unit` of each channel, [channels, 1], so that all weigh alike.

    Where orbits differ in size, it has the unit of each entry instead: [1, *shape].
    """

    unit: Tensor

    def known(self, target: Tensor) -> Tensor:
        return ~target.isnan()

    def total(self, values: Tensor, target: Tensor) -> Tensor:
        """The sum of the losses."""
        return self.errors(values, target).sum()

    def losses(self, values: Tensor, target: Tensor) -> Tensor:
        return self.errors(values, target)

    def errors(self, values: Tensor, target: Tensor) -> Tensor:
        return self.in_units(_difference(values, target)).square()

    def in_units(self, difference: Tensor) -> Tensor:
        unit = self.unit.to(difference.device)
        if unit.shape[1:] == (1,):
            unit = unit.view(-1, *[1] * (difference.dim() - 1 - (self.output.channel_axis or 0)))
        return difference.to(unit.dtype) / unit


@dataclass(frozen=True)
class _OfLength(Regression):
    """A function of the root mean square error of a vector or tensor, which no rotation changes.

    Each known component gets it.
    """

    def errors(self, values: Tensor, target: Tensor) -> Tensor:
        squares, known = super().errors(values, target), self.known(target)
        if axes := tuple(range(self.output.class_axis, target.dim() - self.output.grid_axes)):
            squares = squares.sum(axes, keepdim=True) / known.sum(axes, keepdim=True).clamp(min=1)
        return self.of_square(squares) * known

    def of_square(self, squares: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True)
class Distance(_OfLength):
    """The length of each value's error, rounded off near 0, for derivatives and their scalar.

    Unlike a square, it lets a few large forces not drown the rest, and pulls on as errors shrink.
    """

    def of_square(self, squares: Tensor) -> Tensor:
        return (squares + KNEE**2).sqrt() - KNEE


@dataclass(frozen=True)
class Absolute(_OfLength):
    """|e|, in units."""

    def of_square(self, squares: Tensor) -> Tensor:
        return _root(squares)


@dataclass(frozen=True)
class Huber(_OfLength):
    """e^2 / 2 up to one unit, and |e| - 1/2 beyond."""

    def of_square(self, squares: Tensor) -> Tensor:
        return torch.where(squares < 1, squares / 2, _root(squares) - 0.5)


@dataclass(frozen=True)
class Poisson(Regression):
    """Half the deviance of a count y from the mean m: m - y + y log(y / m)."""

    def errors(self, values: Tensor, target: Tensor) -> Tensor:
        counts = target.nan_to_num().to(values.dtype)
        means = values.clamp(min=torch.finfo(values.dtype).tiny ** 0.5)
        deviances = means - counts + counts.xlogy(counts) - counts * means.log()
        return torch.where(self.known(target), deviances, 0)


@dataclass(frozen=True)
class Relative(Regression):
    """The norm of a sample's error over that of its target. A sample counts as one target."""

    def shared(self, values: Tensor, target: Tensor, owners: Owners) -> tuple[Tensor, Tensor]:
        """Each target's part of its sample's loss, and of its sample: 1 / their number."""

        def of_sample(x: Tensor) -> Tensor:
            sums = owners.totals(x.unsqueeze(-1).flatten(1).sum(1))
            return sums[owners.index].view(-1, *[1] * (x.dim() - 1))

        known, unit = self.known(target), self.unit.mean().to(values.device)
        errors, norms = (
            _root(of_sample((x / unit).to(values.dtype).square()))
            for x in (_difference(values, target), target.nan_to_num())
        )
        shares = known * (norms > 0) / of_sample(known.to(values.dtype)).clamp(min=1)
        return shares * errors / torch.where(norms > 0, norms, 1), shares


Objective = Classification | Regression

REGRESSIONS: dict[str, type[Regression]] = {
    "squared": Regression,
    "absolute": Absolute,
    "huber": Huber,
    "relative": Relative,
    "poisson": Poisson,
}


def _difference(values: Tensor, target: Tensor) -> Tensor:
    """Missing targets drop out before any square, whose gradient would carry their NaN back."""
    return torch.where(target.isnan(), 0, values - target)


def _root(squares: Tensor) -> Tensor:
    """With the gradient 0 at 0."""
    return torch.where(squares == 0, 0, torch.where(squares == 0, 1, squares).sqrt())
