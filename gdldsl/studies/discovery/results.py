"""What a discovery found, as a report and as JSON."""

import textwrap
from dataclasses import asdict, dataclass
from typing import get_args

from gdldsl.studies.ablation.results import VariantRun, figure
from gdldsl.studies.discovery.verdicts import Verdict
from gdldsl.wording import WIDTH, as_json, entry, shown, table

TITLES = {"model": "with it", "twin": "without"}


@dataclass(frozen=True)
class Finding:
    """`bound` is the upper one of the `defect`. An `obstacle` keeps a move that holds unwritten."""

    move: str
    verdict: Verdict
    evidence: str
    defect: float | None = None
    bound: float | None = None
    declared: bool = False
    obstacle: str = ""

    @property
    def summary(self) -> str:
        unwritten = f" It is not written, since {self.obstacle}." if self.obstacle else ""
        return f"{self.verdict}: {self.evidence}.{unwritten}"


@dataclass(frozen=True)
class Discovery:
    """`spec` is the text of the new spec, `lines` are those that it adds, and `group` is its group.

    That has so many continuous `generators`. `explained` has the share of each output that the
    probe explains on held-out samples. `worth` has trainings with the `lines` and without.
    """

    model: str
    statement: str
    spec: str
    group: str
    lines: tuple[str, ...] = ()
    generators: int = 0
    findings: tuple[Finding, ...] = ()
    explained: dict[str, float] | None = None
    worth: tuple[VariantRun, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def refuted(self) -> list[Finding]:
        """The declared lines that fail."""
        return [each for each in self.findings if each.declared and each.verdict == "fails"]

    def to_json(self) -> str:
        return as_json(asdict(self))

    def render(self) -> str:
        blocks = [f"{self.model}: {self.statement}"]
        ranked = sorted(self.findings, key=lambda each: get_args(Verdict).index(each.verdict))
        blocks.append("\n".join(map(_entry, ranked)))
        if self.lines:
            blocks.append("\n".join(["lines to add", *(f"  symmetry {s}" for s in self.lines)]))
        if self.worth:
            blocks += [self._worth(output) for output in self.worth[0].test]
        blocks.append("\n".join(f"note: {note}" for note in self.notes))
        return "\n\n".join(filter(None, blocks))

    def _worth(self, output: str) -> str:
        metric, sizes = next(iter(self.worth[0].test[output])), sorted({r.size for r in self.worth})
        rows = [["training samples", *(f"{size:,}" for size in sizes)]]
        for variant, title in TITLES.items():
            runs = (run for run in self.worth if run.variant == variant)
            rows.append([title, *(figure([run.test[output][metric]], metric) for run in runs)])
        seconds = f"after {self.worth[0].seconds:.2g} s of training each"
        return "\n".join([f"{metric} of `{output}` on the test set, {seconds}", *table(rows, 3, 1)])


def _entry(finding: Finding) -> str:
    details = [
        finding.evidence,
        *([f"not written: {finding.obstacle}"] if finding.obstacle else []),
    ]
    rows = (row for detail in details for row in textwrap.wrap(detail, WIDTH - 20))
    return entry(shown(finding.verdict), finding.move + " (declared)" * finding.declared, *rows)
