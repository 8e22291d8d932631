"""This checkout's files, and `gdlc` in a process of its own. It imports no torch."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parents[1]
SPECS = HERE / "specs"
RSS_BYTES = 1 if sys.platform == "darwin" else 1024  # the unit of `ru_maxrss`


class Usage(NamedTuple):
    exit_code: int
    cpu_seconds: float
    peak_bytes: int


def gdlc(*arguments: object, checkout: Path | None = None) -> None:
    """`python -m` takes the package from the `checkout` that it runs in."""
    subprocess.run(_command(arguments), cwd=checkout, check=True, stdout=subprocess.DEVNULL)


def usage_of_gdlc(*arguments: object) -> Usage:
    with subprocess.Popen(_command(arguments), stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    seconds = usage.ru_utime + usage.ru_stime
    return Usage(os.waitstatus_to_exitcode(status), seconds, usage.ru_maxrss * RSS_BYTES)


def _command(arguments: tuple[object, ...]) -> list[str]:
    return [sys.executable, "-m", "gdldsl", *map(str, arguments)]
