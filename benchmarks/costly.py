"""The time and the peak memory of `gdlc compile` and `gdlc check`, each in a process of its own."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.checkout import usage_of_gdlc


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="+", type=Path)
    specs = parser.parse_args().specs
    print(f"{'':24}{'wall s':>6} {'CPU s':>6} {'GB':>5}  exit code")
    has_failed = False
    with tempfile.TemporaryDirectory() as folder:
        for spec in specs:
            for command, *options in (["compile", "-o", folder], ["check"]):
                start = time.perf_counter()
                code, cpu, peak = usage_of_gdlc(command, spec, *options)
                figures = f"{time.perf_counter() - start:6.1f} {cpu:6.1f} {peak / 1e9:5.2f}"
                print(f"{spec.stem:15} {command:8}{figures}  {code}", flush=True)
                has_failed |= code != 0
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
