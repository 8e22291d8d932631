"""Keeps an experiment repeatable, and leaves torch's global state as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

CPU = torch.device("cpu")


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    gpus = range(torch.cuda.device_count() if device.type == "cuda" else 0)
    with torch.random.fork_rng(devices=gpus):
        (torch.manual_seed if gpus else torch.default_generator.manual_seed)(seed)
        yield


@contextmanager
def one_thread() -> Iterator[None]:
    """On a busy machine, threads that wait for each other cost more than small tensors gain."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
