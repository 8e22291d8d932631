"""Fourier filters: by matrices that are kept if the modes are few, and else by an FFT."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from gdldsl.kernels.dispatch import Formula, is_plain_memory
from gdldsl.kernels.paths import note
from gdldsl.runtime.grid.cells import Shape
from gdldsl.runtime.spectral.fourier import _fourier_matrices, _frequencies, _resolved

# The modes along an axis from which an FFT is faster than a matrix product.
MANY_MODES = 192


@functools.lru_cache(maxsize=32)
def _kept_matrices(*arguments: Any) -> list[tuple[Tensor, Tensor]]:
    with torch.inference_mode(False):
        return _fourier_matrices(*arguments)


def filtered(
    formula: Formula[Tensor], self: Any, x: Tensor, shape: Shape, kernel: Tensor
) -> Tensor:
    if not is_plain_memory(x, kernel) or not x.numel():
        return formula(self, x, shape, kernel)
    if max(self.counts) >= MANY_MODES and _has_fft(x):
        note("Fourier filters by an FFT", "torch")
        return by_fft(self, x, shape, kernel)
    note("Fourier filters by matrix products", "torch")
    matrices = _kept_matrices(self.counts, self.wraps, tuple(shape), kernel.dtype, x.device)
    y: Tensor = self.through(x, shape, kernel, matrices)
    return y


def _has_fft(x: Tensor) -> bool:
    is_full = x.dtype in (torch.float32, torch.float64)
    return is_full and (x.is_cpu or x.is_cuda) and not torch.is_autocast_enabled(x.device.type)


def by_fft(fourier: Any, x: Tensor, shape: Shape, kernel: Tensor) -> Tensor:
    """One axis at a time, so that a later one transforms only the modes that were kept."""
    z, (_, groups, inputs, _) = x.reshape(-1, *shape, x.shape[-1]), kernel.shape
    periods = [side if wrap else 2 * side for side, wrap in zip(shape, fourier.wraps, strict=True)]
    places = []
    for axis, (count, period) in enumerate(zip(fourier.counts, periods, strict=True)):
        modes = _frequencies(count, axis, x.device)
        # `irfft` counts each mode of the first axis as often as it should.
        weights = _resolved(modes, period) / 2 if axis else (1 - 1j) / 2 * (2 * modes <= period)
        places.append(modes % period if axis else modes.clamp(max=period // 2))
        z = (torch.fft.fft if axis else torch.fft.rfft)(z, period, axis + 1, norm="forward")
        z = z.index_select(axis + 1, places[-1]) * weights.view(-1, *[1] * (len(shape) - axis))
    parts = torch.view_as_real(z).reshape(len(z), math.prod(z.shape[1:-1]), groups, inputs, 2)
    real, imaginary = fourier.mapped(parts.movedim(-1, 2), kernel).unbind(2)
    z = torch.complex(real, imaginary).reshape(*z.shape[:-1], -1)
    for axis, period in reversed(list(enumerate(periods))):
        sizes = *z.shape[: axis + 1], period if axis else period // 2 + 1, *z.shape[axis + 2 :]
        z = z.new_zeros(sizes).index_add(axis + 1, places[axis], z)
        if axis:
            z = torch.fft.ifft(z, dim=axis + 1, norm="forward").narrow(axis + 1, 0, shape[axis])
    if periods[0] % 2 == 0:  # not every FFT ignores the imaginary part of the highest mode
        z[:, -1].imag.zero_()
    y: Tensor = torch.fft.irfft(z, periods[0], 1, norm="forward")[:, : shape[0]]
    return y.reshape(*x.shape[:-1], -1)
