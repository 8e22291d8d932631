"""What the benchmarks' command lines and printouts share."""

import argparse
import os
import platform
from collections.abc import Sequence

import torch


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("expected 1 or more")
    return int(text)


def machine(device: torch.device) -> str:
    hardware = f"{os.cpu_count()} {platform.machine()} cores, {torch.get_num_threads()} threads"
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    return f"{hardware}; Python {platform.python_version()}, torch {torch.__version__}"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Markdown that also lines up in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
    print(flush=True)
