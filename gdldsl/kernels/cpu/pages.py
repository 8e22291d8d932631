"""Asks Linux to back large results with huge pages, as NumPy does for its arrays.

Fresh memory costs a fault for each page, which with small pages can take longer than the kernel.
"""

import ctypes
import mmap
import sys
from collections.abc import Iterable

from torch import Tensor

_LARGE_BYTES = 1 << 22
_MADV_HUGEPAGE = 14  # which `mmap` lacks if Python was built with old headers

if sys.platform == "linux":
    _madvise = ctypes.CDLL(None).madvise
    _madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def prefer_huge_pages(tensors: Iterable[Tensor]) -> None:
    """For contiguous tensors that are not yet written. It is advice, and may be refused."""
    if sys.platform == "linux":
        for x in tensors:
            if x.nbytes >= _LARGE_BYTES:
                skipped = -x.data_ptr() % mmap.PAGESIZE
                _madvise(x.data_ptr() + skipped, x.nbytes - skipped, _MADV_HUGEPAGE)
