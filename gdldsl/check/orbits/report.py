"""What the data says about a spec's symmetries, as text and as JSON."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from gdldsl.diagnostics import counted
from gdldsl.wording import Verdict, entry, shown


@dataclass(frozen=True)
class Example:
    samples: tuple[int, int]  # counted from 0, in the order of the file
    move: str | None  # that takes the first to the second; None where their inputs are the same
    detail: str

    def describe(self) -> str:
        move = f", by {self.move}" if self.move else ""
        return f"samples {self.samples[0]} and {self.samples[1]}{move}: {self.detail}"


@dataclass(frozen=True)
class DataFinding:
    property: Literal["symmetry", "label noise", "split"]
    verdict: Verdict
    detail: str
    move: str | None = None  # the `symmetry` line
    count: int = 0  # of pairs that disagree, or of samples that leak
    examples: tuple[Example, ...] = ()

    def title(self) -> str:
        return f"{self.property}: {self.move}" if self.move else self.property


@dataclass(frozen=True)
class DataReport:
    path: str
    samples: int
    distinct: int  # inputs
    orbits: int
    pairs: int  # with other inputs in one orbit, whose targets were compared
    conflicts: int  # among those
    findings: tuple[DataFinding, ...]
    notes: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return all(finding.verdict != "fails" for finding in self.findings)

    def summary(self) -> str:
        """One line."""
        lines = [finding for finding in self.findings if finding.property == "symmetry"]
        counts = f"{counted(self.samples, 'sample')} in {counted(self.orbits, 'orbit')}"
        for verdict, words in (
            ("fails", "contradicts"),
            ("warning", "casts doubt on"),
            ("inconclusive", "is inconclusive on"),
            ("holds", "agrees with"),
        ):
            if moves := [line.move or "" for line in lines if line.verdict == verdict]:
                return f"{self.path} {words} {' and '.join(moves)} ({counts})"
        return f"{self.path} has no symmetry to be tested against ({counts})"

    def render(self) -> str:
        lines = [self.summary(), ""]
        for finding in self.findings:
            examples = (f"- {example.describe()}" for example in finding.examples)
            lines.append(entry(shown(finding.verdict), finding.title(), finding.detail, *examples))
        notes = list(self.notes)
        if any(finding.examples for finding in self.findings):
            notes.append("samples are counted from 0, in the order of the file")
        return "\n".join([*lines, *(f"  note: {note}" for note in notes)])

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed, **asdict(self)}
