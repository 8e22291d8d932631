"""The processes that train one model together."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

import torch
from torch import Tensor

from gdldsl.diagnostics import Code, GdlError, Span, error
from gdldsl.tensor_cores import float32_arithmetic
from gdldsl.training.devices import WITHOUT_FLOAT64
from gdldsl.training.feed import choose_device

T = TypeVar("T")

# The names that a run stores, by the ways in which people write them.
PRECISIONS = {
    **dict.fromkeys(["32", "32-true", "float32"], "32-true"),
    **dict.fromkeys(["64", "64-true", "float64"], "64-true"),
    **dict.fromkeys(["bf16", "bf16-mixed", "bfloat16"], "bf16-mixed"),
    "tf32": "tf32",
}


class Echoed(GdlError):
    """An error that the leading process has too, and reports."""


class Team:
    """A process on its own; `FabricTeam` is any number. All call each method at the same point."""

    rank = 0
    size = 1

    def __init__(self, device: torch.device, precision: str = "32-true") -> None:
        self.device, self.precision = device, precision
        self.dtype = torch.float64 if precision == "64-true" else torch.float32

    @property
    def leads(self) -> bool:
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

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor by its sum over the processes, without waiting for the device."""

    def highest(self, *numbers: int) -> list[int]:
        return list(numbers)

    def gathered(self, value: T) -> list[T]:
        """Each process's `value`, in the order of their ranks."""
        return [value]

    def leaders(self, value: T) -> T:
        """The `value` of the leading process."""
        return value

    @contextmanager
    def together(self) -> Iterator[None]:
        """A block without communication. If it fails in one process, it fails in all."""
        failure = None
        try:
            yield
        except GdlError as own:
            failure = own
        if self.highest(failure is not None)[0]:
            first = next(filter(None, self.gathered(failure)))
            raise first if self.leads else Echoed(*first.diagnostics)


def assemble(
    device: str | None = None, devices: int | str | None = None, precision: int | str = 32
) -> Team:
    """Starts the processes that `devices` asks for, or joins those of torchrun or SLURM."""
    if (mode := PRECISIONS.get(str(precision).lower())) is None:
        message = f"`{precision}` is not a precision to train in"
        remedy = "choose 32, 64, tf32 or bf16, which has the range that float16 lacks"
        raise error(Code.ARGUMENT, message, Span("--precision"), remedy)
    chosen = choose_device(device)
    if chosen.type in WITHOUT_FLOAT64 and mode == "64-true":
        raise error(Code.ARGUMENT, "MPS has no float64", Span("--precision"), "use `--device cpu`")
    if chosen.type == "cuda" and mode == "bf16-mixed" and not torch.cuda.is_bf16_supported():
        raise error(Code.ARGUMENT, "this GPU has no bfloat16", Span("--precision"), "choose 32")
    if devices in (None, 1, "1") and launched()[0] == 1:
        return Team(chosen, mode)  # spares importing Fabric, and with it torch's compiler
    from gdldsl.training.fabric import FabricTeam

    return FabricTeam(chosen, devices, mode)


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
