"""The time and the peak memory of `gdlc compile` and `gdlc check`, each in a process of its own."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GIGABYTE = 1e9 if sys.platform == "darwin" else 1e9 / 1024  # in the unit of `ru_maxrss`


def measured(*arguments: str) -> tuple[int, str]:
    """The command's exit code, and its figures."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "gdldsl", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    figures = f"{wall:6.1f} {cpu:6.1f} {usage.ru_maxrss / GIGABYTE:5.2f}"
    return os.waitstatus_to_exitcode(status), figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+", type=Path)
    specs = parser.parse_args().specs
    print(f"{'':24}{'wall s':>6} {'CPU s':>6} {'GB':>5}  exit code")
    has_failed = False
    with tempfile.TemporaryDirectory() as folder:
        for spec in specs:
            for command, *options in (["compile", "-o", folder], ["check"]):
                code, figures = measured(command, str(spec), *options)
                print(f"{spec.stem:15} {command:8}{figures}  {code}", flush=True)
                has_failed |= code != 0
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
