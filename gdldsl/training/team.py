"""The processes that train one model together."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import torch
from torch import Tensor

from gdldsl.diagnostics import GdlError
from gdldsl.tensor_cores import float32_arithmetic

T = TypeVar("T")


class Echoed(GdlError):
    """An error that the main process has too, and reports."""


class Team:
    """A process on its own; `FabricTeam` is any number. All call each method at the same point."""

    rank = 0
    size = 1

    def __init__(self, device: torch.device, precision: str = "32-true") -> None:
        self.device, self.precision = device, precision
        self.dtype = torch.float64 if precision == "64-true" else torch.float32

    @property
    def is_main(self) -> bool:
        """Whether this is the process that writes and reports."""
        return self.rank == 0

    def share(self, count: int) -> slice:
        """This process's part of `count` items. It is empty if there are too few."""
        first, last = (-(-count * rank // self.size) for rank in (self.rank, self.rank + 1))
        return slice(first, last)

    def arithmetic(self) -> AbstractContextManager[None]:
        """For all of a training: float32 is rounded to TF32 only where that was asked for."""
        return float32_arithmetic(tf32=self.precision == "tf32")

    def autocast(self) -> AbstractContextManager[object]:
        if self.precision == "bf16-mixed":
            return torch.autocast(self.device.type, torch.bfloat16)
        return nullcontext()

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor by its sum over the processes, without waiting for the device."""

    def all_max(self, *numbers: int) -> list[int]:
        return list(numbers)

    def all_gather(self, value: T) -> list[T]:
        """Each process's `value`, in the order of their ranks."""
        return [value]

    def broadcast(self, value: T) -> T:
        """The `value` of the main process."""
        return value

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block without communication. If it fails in one process, it fails in all."""
        failure = None
        try:
            yield
        except GdlError as own:
            failure = own
        if self.all_max(failure is not None)[0]:
            first = next(filter(None, self.all_gather(failure)))
            raise first if self.is_main else Echoed(*first.diagnostics)


def launched() -> tuple[int, int]:
    """How many processes torchrun or SLURM started, and on how many machines."""
    found = os.environ
    if "TORCHELASTIC_RUN_ID" in found:
        return int(found["WORLD_SIZE"]), int(found["GROUP_WORLD_SIZE"])
    # A job's own script or shell knows the number of tasks too, but only `srun` starts them.
    is_script = found.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in found
    is_shell = found.get("SLURM_JOB_NAME") in ("bash", "interactive")
    if "SLURM_NTASKS" in found and not (is_script or is_shell):
        return int(found["SLURM_NTASKS"]), int(found.get("SLURM_NNODES", 1))
    return 1, 1
