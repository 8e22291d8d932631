"""Time and memory of rival implementations, measured so that a noisy machine treats them alike."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping

import torch
from torch.profiler import ProfilerActivity, profile

Step = Callable[[], object]
CPU = torch.device("cpu")


def seconds(step: Step, device: torch.device) -> float:
    """The wall time of one call, including the work that it queues on the device."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    start = time.perf_counter()
    step()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def interleaved_seconds(
    steps: Mapping[str, Step], repeats: int, device: torch.device
) -> dict[str, list[float]]:
    """Time each step `repeats` times, taking turns. The caller warms them up."""
    names = list(steps)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(repeats):
        # Alternating the direction varies whose caches and free memory a step inherits.
        for name in names[::-1] if turn % 2 else names:
            times[name].append(seconds(steps[name], device))
    return times


def rate_shares(budget: float) -> Iterator[float]:
    """For each step in `budget` seconds of processor time: a linear rise, then half a cosine."""
    start = time.process_time()
    while (done := (time.process_time() - start) / budget) < 1:
        yield min(done / 0.05, (1 + math.cos(math.pi * done)) / 2)


def peak_bytes(step: Step, device: torch.device) -> int:
    """The most tensor memory in use during one call, beyond what was in use before it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    # The allocator's own events: resident size would also count what malloc keeps for reuse.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        step()
    assert recording.profiler is not None and recording.profiler.kineto_results is not None
    events = [e for e in recording.profiler.kineto_results.events() if e.name() == "[memory]"]
    used = peak = 0
    for event in sorted(events, key=lambda e: e.start_ns()):
        used += event.nbytes()
        peak = max(peak, used)
    return peak
