"""What an audit found, as text and as JSON."""

import textwrap
import typing
from dataclasses import asdict, dataclass
from typing import Any

from gdldsl.check.symmetry.report import Report
from gdldsl.wording import WIDTH, Verdict, as_json, shown


@dataclass(frozen=True)
class Check:
    """One experiment. `figure` is its result in words, and `value` the number in it."""

    name: str
    verdict: Verdict
    figure: str
    tried: str
    value: float | None = None
    is_needed: bool = True  # if not, it leaves the verdict to the others


@dataclass(frozen=True)
class Desideratum:
    name: str
    checks: tuple[Check, ...]

    @property
    def verdict(self) -> Verdict:
        return min(
            (c.verdict for c in self.checks if c.is_needed), key=typing.get_args(Verdict).index
        )

    @property
    def figure(self) -> str:
        """That of the checks which decide the verdict."""
        return "; ".join(check.figure for check in self.checks if check.verdict == self.verdict)

    @property
    def tried(self) -> str:
        return "; ".join(dict.fromkeys(check.tried for check in self.checks))

    def __getitem__(self, name: str) -> Check:
        return {check.name: check for check in self.checks}[name]

    def to_dict(self) -> dict[str, Any]:
        head = {"verdict": self.verdict, "figure": self.figure, "tried": self.tried}
        return {"name": self.name, **head, "checks": [asdict(check) for check in self.checks]}

    def lines(self) -> list[str]:
        lines = [f"  {shown(self.verdict):14}{self.name}"]
        for check in self.checks:
            text = f"{check.name}: {check.figure}"
            lines += _wrapped(text, f"    {shown(check.verdict):14}", 20)
            lines += _wrapped(f"tried: {check.tried}", " " * 20, 22)
        return lines


@dataclass(frozen=True)
class Precision:
    """The worst relative error under the declared moves in one number format."""

    format: str
    device: str
    error: float | None
    detail: str  # the move with that error, or why there is none

    def line(self) -> str:
        size = "" if self.error is None else f"{self.error:.1e}"
        return f"  {size:7}  {self.format} on {self.device}: {self.detail}"


@dataclass(frozen=True)
class Audit:
    """The seven desiderata in `findings`, and the checker's `report` behind that of invariance."""

    report: Report
    findings: tuple[Desideratum, ...]
    precisions: tuple[Precision, ...] = ()

    @property
    def passed(self) -> bool:
        return all(finding.verdict != "fails" for finding in self.findings)

    def __getitem__(self, name: str) -> Desideratum:
        return {finding.name: finding for finding in self.findings}[name]

    def render(self) -> str:
        headline, _, details = self.report.render().partition("\n\n")
        if self.report.passed and not self.passed:
            first = next(finding for finding in self.findings if finding.verdict == "fails")
            reason = f"{first.figure}, seed {self.report.seed}"
            headline = f"{self.report.model} fails {first.name} ({reason})"
        lines = [headline, "", *(line for finding in self.findings for line in finding.lines())]
        lines += ["", "Invariance in detail", details]
        if self.precisions:
            lines += ["", "Symmetry error by precision", *(p.line() for p in self.precisions)]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return self.report.to_dict() | {
            "passed": self.passed,
            "desiderata": [finding.to_dict() for finding in self.findings],
            "precisions": [asdict(precision) for precision in self.precisions],
        }

    def to_json(self) -> str:
        return as_json(self.to_dict())


def _wrapped(text: str, first: str, indent: int) -> list[str]:
    return textwrap.wrap(
        text, WIDTH, initial_indent=first, subsequent_indent=" " * indent, break_on_hyphens=False
    )
