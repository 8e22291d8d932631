"""What the benchmarks' command lines and printouts share."""

import argparse
import json
import os
import platform
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch


class Figure(NamedTuple):
    """gdlc beside its fastest peer. `memory` is gdlc's peak over that of the peer's default."""

    work: str
    seconds: float
    peer_seconds: float
    peer: str
    memory: float | None = None


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--figures", type=Path, help="also write the figures here, as JSON")
    return parser


def publish(figures: Sequence[Figure], path: Path | None = None) -> None:
    rows = [
        [
            each.work,
            *map(milliseconds, (each.seconds, each.peer_seconds)),
            each.peer,
            f"{each.peer_seconds / each.seconds:.2f}",
            f"{each.memory:.2f}" if each.memory else "",
        ]
        for each in figures
    ]
    print_table(["Work", "gdlc", "Peer", "Its best", "Times as fast", "Memory"], rows)
    if path:
        path.write_text(json.dumps(figures))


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
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} us"
    return f"{seconds * 1e3:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Markdown that also lines up in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(map(str.ljust, row, widths)) + " |")
    print(flush=True)
