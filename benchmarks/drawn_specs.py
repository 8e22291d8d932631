"""Random specs that mix the whole language: how many pass the check, are refused, or fail."""

import argparse
import random
import signal
import sys
import time
import traceback
from collections import Counter

from benchmarks.false_alarms import OutOfTime, give_up
from benchmarks.report import positive
from gdldsl import GdlError
from gdldsl.compiler import compile_text, model_of
from gdldsl.verify import check_model
from tests.kernels.drawn_specs import assert_kernels_change_nothing
from tests.spec_drawing import wild_spec


def outcome(text: str, compares: bool) -> tuple[str, str]:
    """What became of a spec, and why."""
    try:
        compiled = compile_text(text)
    except GdlError as failure:
        first = failure.diagnostics[0]
        if all(each.span.line and each.remedy for each in failure.diagnostics):
            return f"refused with {first.code.value}", f"line {first.span.line}: {first.message}"
        raise
    if compares:
        taken = assert_kernels_change_nothing(compiled)
        return "passed", f"{sum(path.by == 'generated' for path in taken)} calls of kernels"
    report = check_model(compiled.blueprint, compiled.model_class(), resize=model_of)
    if report.passed:
        return "passed", ""
    is_constant = all(finding.property == "non-constant output" for finding in report.failures)
    return "constant output" if is_constant else "failed", report.failures[0].describe()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=positive, default=300)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first spec")
    parser.add_argument("--seconds", type=float, default=0, help="give up a spec that takes more")
    parser.add_argument("--kernels", action="store_true", help="only compare with the plain module")
    options = parser.parse_args()
    signal.signal(signal.SIGPROF, give_up)
    counts: Counter[str] = Counter()
    for seed in range(options.first, options.first + options.count):
        text, start = wild_spec(random.Random(seed)), time.process_time()
        signal.setitimer(signal.ITIMER_PROF, options.seconds)
        try:
            verdict, reason = outcome(text, options.kernels)
        except OutOfTime:
            verdict, reason = "out of time", traceback.format_exc(-8)
        except Exception:
            verdict, reason = "failed", traceback.format_exc()
        signal.setitimer(signal.ITIMER_PROF, 0)
        counts[verdict] += 1
        print(f"{seed:8}{time.process_time() - start:6.1f} s  {verdict}  {reason}", flush=True)
        if not verdict.startswith(("passed", "refused")):
            print(text, flush=True)
    print(f"\n{options.count:5}  drawn")
    for verdict, count in sorted(counts.items()):
        print(f"{count:5}  {verdict}")
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
