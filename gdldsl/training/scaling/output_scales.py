"""Fitting the `Rescale`s that feed an output, and the units in which its loss counts."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from gdldsl.algebra.group import Group
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import Field
from gdldsl.data.precision import FAR
from gdldsl.lowering.boundary import inwards
from gdldsl.lowering.maps.scalings import entries_of
from gdldsl.training.areas import drawn_by_area
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.scaling.offsets import offsets_of
from gdldsl.training.scaling.spreads import Groups, as_entries, may_shift, orbit_sizes, set_scaling
from gdldsl.training.scaling.terms import ScaledTerm

ROUNDING = 1e-6  # a residual this small beside the targets is float32's noise
ROUNDING_IN_FLOAT64 = 1e-14
ROUNDING_WITH_OFFSETS = 1e-12


class _Arrangement:
    """Between the layout of an output and its entries, as its `Rescale`s number them."""

    def __init__(self, blueprint: Blueprint, output: Field, by_orbit: bool) -> None:
        (declared,) = (each for each in blueprint.outputs if each.name == output.name)
        layout = Group(blueprint).layout(declared.site.canonical, declared.typed)
        self.output, self.channels = output, declared.typed.channels or 1
        self.entries = entries_of(layout, self.channels) if by_orbit else None
        self.way = inwards(blueprint.lookup, declared.site, declared.typed, logits=True)

    def entries_in(self, x: Tensor) -> Tensor:
        """[rows, *shape] -> [rows, channels, entries]"""
        before = [*self.way.before[:-1], -1] if self.output.grid else self.way.before
        x = x.reshape(len(x), *map(int, before)).permute(0, *(1 + i for i in self.way.order))
        return as_entries(x, self.channels, self.entries)

    def laid_out(self, values: Tensor) -> Tensor:
        """[channels, 1, entries] -> [1, *shape], with one cell where the cells share."""
        assert self.entries
        sizes, output = [axis.size for axis in self.entries.axes], self.output
        x = values.reshape(self.channels, *sizes, -1).movedim(0, -2).flatten(-2)
        x = x.permute(self.way.inverse().order)
        cells = x.shape[-1] if output.grid else 1
        before = [*self.way.before[:-1], cells] if output.grid else self.way.before
        grid = output.cells if cells > 1 else [1] * output.grid_axes
        return x.expand(*map(int, before)).reshape(1, *output.per_cell, *grid)


def fit_output(
    model: nn.Module,
    blueprint: Blueprint,
    collect: Callable[[Callable[[DeviceBatch], Tensor]], Tensor],
    output: Field,
    sources: Sequence[ScaledTerm],
    by_orbit: bool,
) -> Tensor:
    """Fits the `sources` of `output`; returns the residual's size, as a `Regression` takes it.

    Pooling and sums may stand between a `Rescale` and the output, so its effect is measured: the
    output's response when it emits ones. A sum over atoms thus gets a shift for each atom.
    """
    arrangement, dtypes = _Arrangement(blueprint, output, by_orbit), set()

    def result(batch: DeviceBatch, emitting: nn.Module | None) -> Tensor:
        # The response is multiplied by the shift, and so needs the precision of the targets.
        def emit(source: ScaledTerm, module: nn.Module, _: object, y: Tensor) -> Tensor:
            dtype = torch.promote_types(y.dtype, batch.targets[output.name].dtype)
            return torch.full_like(y, source.emitted(module is emitting), dtype=dtype)

        with ExitStack() as hooks:
            for source in sources:
                hooks.enter_context(source.rescale.register_forward_hook(partial(emit, source)))
            return batch.results(model)[output.name]

    def measure(batch: DeviceBatch) -> Tensor:
        """[rows with a known target, the target and each result, channels, entries]"""
        target = batch.targets[output.name]
        dtypes.add(target.dtype)
        emitting = (None, *(source.rescale for source in sources)) if sources else ()
        found = (target, *(result(batch, each) for each in emitting))
        columns = [arrangement.entries_in(drawn_by_area(x.cpu().double(), output)) for x in found]
        return torch.stack(columns, 1)[~columns[0].isnan().flatten(1).all(1)]

    target, *results = collect(measure).movedim(0, 2)
    has_offsets = offsets_of(model, output) is not None
    is_wide = torch.float64 in dtypes and not has_offsets
    fit = _Fit(
        target, results, sources, ROUNDING_WITH_OFFSETS if has_offsets else ROUNDING, is_wide
    )
    whole = Groups.whole(target.shape[2])
    shifts, residual = fit.shifted(whole, [s.rescale.centre for s in sources])
    size = whole.size(residual, fit.known)
    # Where the shift alone explains the targets, their size keeps the unit away from 0.
    varies = size > fit.noise(whole)
    unit = torch.where(varies, size, fit.rounding * whole.size(fit.target, fit.known))
    unit = torch.where(unit > 0, unit, 1)
    if arrangement.entries:
        orbits = Groups.orbits(arrangement.entries)
        free = [s.is_entrywise and may_shift(s.rescale) for s in sources]
        own_shifts, own = fit.shifted(orbits, free) if any(free) or not sources else ({}, residual)
        units = orbit_sizes(orbits, own, fit.known, fit.noise(orbits), unit)
        if units is not None:
            fit.assign(orbits, units, own_shifts if any(free) else shifts, varies)
            return arrangement.laid_out(orbits.by_entry(units))
    fit.assign(whole, unit, shifts, varies)
    return unit


class _Fit:
    """The least squares of an output's shifts. All values are [channels, rows, entries]."""

    def __init__(
        self,
        target: Tensor,
        results: Sequence[Tensor],
        sources: Sequence[ScaledTerm],
        rounding: float,
        is_wide: bool,
    ) -> None:
        self.known, self.target = ~target.isnan(), target.nan_to_num()
        self.sources, self.rounding, self.is_wide = sources, rounding, is_wide
        base, *emitted = (x * self.known for x in results or [torch.zeros_like(target)])
        self.residual, self.responses = self.target - base, [x - base for x in emitted]

    def shifted(self, groups: Groups, is_free: Sequence[bool]) -> tuple[dict[int, Tensor], Tensor]:
        """The shift of each source that `is_free`, by its place, and what these leave."""
        if not self.sources:
            return {}, self.residual - groups.by_entry(groups.mean(self.residual, self.known))
        design = {i: x * groups.sign for i, x in enumerate(self.responses) if is_free[i]}
        if not design:
            return {}, self.residual

        def products(x: Tensor) -> Tensor:
            return torch.stack([groups.total(x * column) for column in design.values()], -1)

        # Stages with the same response share the shift equally.
        inverse = torch.linalg.pinv(torch.stack([*map(products, design.values())], -1), rtol=1e-8)
        shifts = (inverse @ products(self.residual)[..., None])[..., 0].unbind(-1)
        terms = (groups.by_entry(s) * x for s, x in zip(shifts, design.values(), strict=True))
        return dict(zip(design, shifts, strict=True)), self.residual - sum(terms)

    def noise(self, groups: Groups) -> Tensor:
        """The size below which a residual is only the targets' rounding."""
        rounding = ROUNDING_IN_FLOAT64 if self.is_wide else self.rounding
        return rounding * groups.size(self.target, self.known)

    def assign(
        self, groups: Groups, units: Tensor, shifts: dict[int, Tensor], varies: Tensor
    ) -> None:
        """Sets the sources, so that each gives the output the size `units`."""
        whole = Groups.whole(len(groups.group))
        for index, (source, response) in enumerate(zip(self.sources, self.responses, strict=True)):
            own, unit = (groups, units) if source.is_entrywise else (whole, units.amin(1, True))
            gain = own.size(response, self.known)
            scale, shift = unit / torch.where(gain > 0, gain, 1), shifts.get(index)
            if shift is None and source.rescale.centre:
                shift = torch.zeros_like(scale)
            scale, shift = source.setting(scale, shift)
            is_far = shift is not None and bool(((shift.abs() > FAR * scale) & varies).any())
            set_scaling(source.rescale, scale, shift, is_far and self.is_wide)
