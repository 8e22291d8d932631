"""The centre and the size of a field's values: for each channel, or for each orbit of entries.

Values are float64 [channels, rows, entries], and what is found of them [channels, groups].
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gdldsl.data.precision import FAR
from gdldsl.runtime.entries import entry_orbits
from gdldsl.runtime.layouts import Layout

ALIKE = 2  # orbits whose sizes lie within this factor of their channel's share its scale
# An orbit's own size is trusted if so many of its values, and such a share, leave their median.
FEWEST_CHANGES = 8
LEAST_CHANGING = 0.25


@dataclass(frozen=True)
class Groups:
    """The `group` of each entry, and the `sign` with which it takes the group's shift."""

    group: Tensor
    sign: Tensor

    @classmethod
    def whole(cls, entries: int) -> "Groups":
        return cls(torch.zeros(entries, dtype=torch.int64), torch.ones(entries, dtype=torch.int64))

    @classmethod
    def orbits(cls, entries: Layout) -> "Groups":
        return cls(*(each.flatten() for each in entry_orbits(entries)))

    def total(self, x: Tensor) -> Tensor:
        totals = torch.zeros(len(x), int(self.group.max()) + 1, dtype=torch.float64)
        return totals.index_add(1, self.group, x.sum(1).double())

    def mean(self, x: Tensor, known: Tensor) -> Tensor:
        return self.total(x * known) / self.total(known).clamp(min=1)

    def size(self, x: Tensor, known: Tensor) -> Tensor:
        """The root mean square."""
        return self.mean(x.square(), known).sqrt()

    def by_entry(self, values: Tensor) -> Tensor:
        return values[:, None, self.group]


def as_entries(x: Tensor, channels: int, entries: Layout | None) -> Tensor:
    """A stage's [..., *axes, features] -> [rows, channels, entries]; shared axes become rows."""
    axes = entries.axes if entries else ()
    own = [x.dim() - 1 - len(axes) + i for i, axis in enumerate(axes) if axis.size > 1]
    x = x.unflatten(-1, (channels, -1))
    x = x.movedim(own, list(range(x.dim() - 1 - len(own), x.dim() - 1)))
    last = x.dim() - 1 - len(own)
    return x.reshape(-1, channels, math.prod(x.shape[last:]))


def orbit_sizes(
    orbits: Groups, residual: Tensor, known: Tensor, noise: Tensor, pooled: Tensor
) -> Tensor | None:
    """The size of `residual` on each orbit, or None if each channel's `pooled` one will do.

    A pixel that is nearly always 0 does not show how large it can get. So an orbit that seldom
    changes, or only by its `noise`, gets at least the median size of those that do.
    """
    sizes = orbits.size(residual, known)
    medians = residual.masked_fill(~known, torch.nan).nanmedian(1, keepdim=True).values
    changes = orbits.total((residual != medians) & known)
    is_trusted = (changes >= FEWEST_CHANGES) & (changes >= LEAST_CHANGING * orbits.total(known))
    is_trusted &= sizes > noise
    typical = sizes.masked_fill(~is_trusted, torch.nan).nanmedian(1, keepdim=True).values
    sizes = torch.where(is_trusted, sizes, sizes.maximum(typical))
    sizes = torch.where(typical.isnan(), pooled, sizes)
    return sizes if ((sizes > ALIKE * pooled) | (ALIKE * sizes < pooled)).any() else None


def may_shift(module: Any) -> bool:
    """Whether a `Standardize` or `Rescale` can shift at least some of its orbits."""
    return bool(module.centre or (module.orbits and module.orbits.centre))


def set_scaling(module: Any, scale: Tensor, shift: Tensor | None, is_far: bool) -> None:
    """Sets a `Standardize` or `Rescale`. A shift that `is_far` is kept in two float32 parts."""
    state = {"scale": scale} if shift is None else {"scale": scale, "shift": shift}
    if shift is not None and is_far:
        state |= {"shift": shift.float(), "remainder": (shift - shift.float()).float()}
    module.load_state_dict({name: value.to(module.scale.dtype) for name, value in state.items()})


def fit_standardize(module: Any, x: Tensor) -> None:
    """Gives `x` [rows, channels, entries] unit size. Indicators, of only 0 and 1, stay so.

    NaN is an absent value, and does not count.
    """
    values, eps = x.cpu().double().transpose(0, 1), torch.finfo(x.dtype).eps
    known, whole = ~values.isnan(), Groups.whole(values.shape[2])
    values = values.masked_fill(~known, 0)
    is_indicator = ((values == 0) | (values == 1)).flatten(1).all(1, keepdim=True)

    def centred(groups: Groups, shifts: bool) -> tuple[Tensor, Tensor]:
        mean = groups.mean(values * groups.sign, known) * (shifts & ~is_indicator)
        return mean, values - groups.by_entry(mean) * groups.sign

    mean, residual = centred(whole, module.centre)
    size, is_shifted = whole.size(residual, known), module.centre
    is_constant = size <= (4 * eps * mean.abs()).clamp(min=1e-30)
    size = torch.where(is_constant, mean.abs().clamp(min=1), size)
    if module.orbits:
        orbits, shifts = Groups.orbits(module.orbits.entries), may_shift(module)
        means, residual = centred(orbits, shifts)
        counted = known & ~is_indicator[..., None]
        sizes = orbit_sizes(orbits, residual, counted, 4 * eps * means.abs(), size)
        if sizes is not None:
            mean, size, is_shifted = means, sizes, shifts
    is_far = bool((mean.abs() > FAR * size).any())
    set_scaling(
        module, torch.where(is_indicator, 1, 1 / size), mean if is_shifted else None, is_far
    )
