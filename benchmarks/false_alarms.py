"""The full check on random correct specs, or on the examples: failures, warnings and CPU time."""

import argparse
import itertools
import random
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.report import positive
from gdldsl import GdlError
from gdldsl.check.audit.findings import Audit
from gdldsl.compiler import Compiled, compile_file, compile_text, model_of
from gdldsl.verify import audit_model
from tests.spec_drawing import CONTINUOUS_PARTS, FINITE_PARTS, GRID_PARTS, valid_spec, wild_spec

FAMILIES = [None, FINITE_PARTS, GRID_PARTS, CONTINUOUS_PARTS]


def drawn(first: int) -> Iterator[tuple[str, Compiled]]:
    """The specs that compile, from the four families in turn."""
    for number in itertools.count(first):
        rng, parts = random.Random(number), FAMILIES[number % len(FAMILIES)]
        for _ in range(20):
            try:
                compiled = compile_text(wild_spec(rng, parts) if parts else valid_spec(rng))
            except GdlError:
                continue
            yield f"spec {number}", compiled
            break


def alarms(audit: Audit) -> list[str]:
    """A drawn output may well depend on nothing that varies, so that failure is no alarm."""
    found = [f for f in audit.report.failures if f.property != "non-constant output"]
    others = (each for each in audit.findings if each.name != "invariance")
    return [
        *(f"{finding.title()}: {finding.describe()}" for finding in found),
        *(f"{each.name}: {each.figure}" for each in others if each.verdict == "fails"),
    ]


class OutOfTime(BaseException):
    """No `Exception`, which the checker would take for the model's own."""


def give_up(*_: object) -> None:
    raise OutOfTime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", type=Path, help="files to check instead")
    parser.add_argument("--count", type=positive, default=200)
    parser.add_argument("--first", type=int, default=0, help="the number of the first spec")
    parser.add_argument("--seconds", type=float, default=0, help="pass over a spec that takes more")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, give_up)
    given = [(str(path), compile_file(path)) for path in options.specs]
    counts: Counter[tuple[str, str, str]] = Counter()
    times, failed, constant, slow = list[float](), 0, 0, 0
    for name, compiled in given or drawn(options.first):
        if len(times) == options.count:
            break
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, options.seconds)
        try:
            audit = audit_model(compiled.blueprint, compiled.model_class(), resize=model_of)
            signal.setitimer(signal.ITIMER_PROF, 0)
        except OutOfTime:
            slow += 1
            print(f"{name:28}passed over", flush=True)
            continue
        times.append(time.process_time() - start)
        checks = ((each.name, check) for each in audit.findings for check in each.checks)
        counts.update({(c.verdict, n, c.name.partition(" `")[0]) for n, c in checks})
        found = alarms(audit)
        failed, constant = failed + bool(found), constant + (not found and not audit.passed)
        warned = ", ".join(each.name for each in audit.findings if each.verdict == "warning")
        print(f"{name:28}{times[-1]:5.1f} s  {warned and 'warns of '}{warned}", flush=True)
        if found:
            print(*(f"FAILS {alarm}" for alarm in found), compiled.text, sep="\n", flush=True)

    print(f"\n{failed} of {len(times)} fail; {constant} more have a constant output")
    print(f"{slow} further specs were passed over for their cost")
    print(f"CPU seconds a spec: {sum(times) / len(times):.1f} on average, {max(times):.1f} at most")
    for (verdict, desideratum, check), count in sorted(counts.items()):
        if verdict in ("warning", "inconclusive"):
            print(f"{count:4}  {verdict:14}{desideratum}: {check}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
