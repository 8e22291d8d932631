"""Whether products in float32 may round their factors to TF32, as cuDNN's do by default."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch.backends import cuda, cudnn, mkldnn

T = TypeVar("T")

# Each has an `fp32_precision`. Where that is "none", it inherits from one that is listed earlier.
LEVELS: list[Any] = [torch.backends, cudnn, cudnn.conv, cudnn.rnn, cuda.matmul, mkldnn.matmul]  # type: ignore[attr-defined]


@contextmanager
def float32_arithmetic(tf32: bool = False) -> Iterator[None]:
    """Within, float32 keeps all its bits, or with `tf32` need not on CUDA. Restores torch's flags.

    TF32 has 10 bits after the point, so a symmetry holds to about 1e-4 in it. Torch has two sets
    of flags for it, and its compiler raises where they disagree, so both are set.
    """
    older = _read(torch.get_float32_matmul_precision, "highest")
    convolutions = _read(lambda: cudnn.allow_tf32, True)
    newer = []
    for level in LEVELS:
        newer.append(level.fp32_precision)
        level.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    cuda.matmul.allow_tf32 = cudnn.allow_tf32 = tf32
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        cudnn.allow_tf32 = convolutions
        for level, precision in zip(LEVELS, newer, strict=True):
            level.fp32_precision = precision


def _read(flag: Callable[[], T], default: T) -> T:
    """An older flag. Torch does not show it to a program that has set the newer ones instead."""
    try:
        return flag()
    except RuntimeError:
        return default
