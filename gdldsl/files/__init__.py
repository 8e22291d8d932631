"""Writing files. What a user names goes through a `Writer`; gdlc's own folders need none."""

from gdldsl.files.atomic import PARTIAL, replacing, write_through, write_whole, writing
from gdldsl.files.writer import Kind, Writer, marked

__all__ = [
    "PARTIAL",
    "Kind",
    "Writer",
    "marked",
    "replacing",
    "write_through",
    "write_whole",
    "writing",
]
