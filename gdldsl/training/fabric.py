"""Several processes, on Lightning Fabric.

The model is not wrapped in DistributedDataParallel, which needs every process to run it and to
reach every weight in each step. Here a share may be empty, and one sum joins all gradients.
"""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments.lightning import LightningEnvironment
from lightning_fabric.strategies.ddp import DDPStrategy
from lightning_fabric.utilities.exceptions import MisconfigurationException
from torch import Tensor, distributed

from gdldsl.diagnostics import Code, GdlError, Span, error, one_line
from gdldsl.tensor_cores import float32_arithmetic
from gdldsl.torch_internals import copy_each
from gdldsl.training.team import T, Team, launched


class FabricTeam(Team):
    def __init__(self, device: torch.device, devices: int | str | None, precision: str) -> None:
        logging.getLogger("lightning_fabric").setLevel(logging.WARNING)
        processes, machines = launched()
        strategy: DDPStrategy | str = "auto"
        chosen: int | list[int]
        if _sees_only_its_own(device, devices, processes // machines):
            chosen, count = [0], processes // machines
            strategy = DDPStrategy(parallel_devices=[torch.device("cuda", 0)] * count)
            # NCCL would map the memory of devices that are hidden from this process, and fail.
            os.environ.setdefault("NCCL_P2P_DISABLE", "1")
            os.environ.setdefault("NCCL_NVLS_ENABLE", "0")
        else:
            chosen, count = _devices(device, devices, processes // machines)
        if processes > 1 and count * machines != processes:
            message = f"{processes} processes were started on {machines} machine(s)"
            raise _refusal(message, "start as many on each machine, and leave `--devices` out")
        if processes == 1 and count > 1 and not hasattr(sys.modules["__main__"], "__file__"):
            message = "each further process runs the script again, and there is no script"
            raise _refusal(message, "call `gdldsl.train` from a file, or use `gdlc train`")
        if "SLURM_NTASKS" in os.environ:
            os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(count))  # `srun -n` sets none
        try:
            self._fabric = Fabric(
                accelerator=device.type,
                strategy=strategy,
                devices=chosen,
                num_nodes=machines,
                plugins=None if processes > 1 else LightningEnvironment(),
            )
            with float32_arithmetic():  # Fabric reads a flag that torch may else refuse to show
                self._fabric.launch()
        except (MisconfigurationException, RuntimeError, ValueError) as failure:
            message = f"cannot start the processes: {one_line(failure, 1000)}"
            raise _refusal(message, "start one for each device of each machine") from None
        super().__init__(self._fabric.device, precision)
        self.rank, self.size = self._fabric.global_rank, self._fabric.world_size
        # What is not a gradient goes from host to host, so that nothing waits for a device.
        self._hosts = distributed.new_group(backend="gloo") if self.size > 1 else None

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        if self._hosts:
            flat = torch.cat([tensor.flatten() for tensor in tensors])
            with _connected():
                distributed.all_reduce(flat)  # Fabric's has a barrier, for which the host waits
            parts = flat.split([tensor.numel() for tensor in tensors])
            sums = [part.view_as(tensor) for part, tensor in zip(parts, tensors, strict=True)]
            copy_each(list(tensors), sums)

    def all_max(self, *numbers: int) -> list[int]:
        found = torch.tensor(numbers, dtype=torch.int64)
        if self._hosts:
            with _connected():
                distributed.all_reduce(found, distributed.ReduceOp.MAX, self._hosts)
        return found.tolist()

    def all_gather(self, value: T) -> list[T]:
        values = [value] * self.size
        if self._hosts:
            with _connected():
                distributed.all_gather_object(values, value, self._hosts)
        return values

    def broadcast(self, value: T) -> T:
        values = [value]
        if self._hosts:
            with _connected():
                distributed.broadcast_object_list(values, 0, self._hosts)
        return values[0]


def _sees_only_its_own(device: torch.device, devices: int | str | None, processes: int) -> bool:
    """Whether each of a machine's `processes` has one GPU, as under `srun --gpus-per-task=1`."""
    is_open = str(devices).lower() in ("none", "all", "auto", "1", str(processes))
    return processes > 1 and device.type == "cuda" and torch.cuda.device_count() == 1 and is_open


def _devices(
    device: torch.device, devices: int | str | None, default: int
) -> tuple[int | list[int], int]:
    """This machine's devices as Fabric takes them, and their number."""
    words = str(default if devices is None else devices).lower().replace(",", " ").split()
    if words in (["all"], ["auto"]):
        words = [str(torch.cuda.device_count() if device.type == "cuda" else default)]
    is_list = len(words) > 1 and device.type == "cuda"
    if not (all(map(str.isdecimal, words)) and (is_list or (len(words) == 1 and int(words[0])))):
        message = f"`{devices}` does not say which devices to use"
        raise _refusal(message, "give their number, `all`, or a list of CUDA devices such as `0,2`")
    count = len(words) if is_list else int(words[0])
    if count > 1 and (device.index is not None or device.type == "mps"):
        message = f"{count} processes cannot share the one device `{device}`"
        raise _refusal(message, "use `--device cuda` or `--device cpu`")
    if device.index is not None:
        return [device.index], 1
    return (list(map(int, words)) if is_list else count), count


def _refusal(message: str, remedy: str) -> GdlError:
    return error(Code.ARGUMENT, message, Span("--devices"), remedy)


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as failure:
        message = f"lost touch with another process: {one_line(failure)}"
        remedy = "see why it ended, and start them all again with `--resume`"
        raise error(Code.TRAINING, message, Span("gdlc train"), remedy) from None
