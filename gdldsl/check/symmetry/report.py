"""What a check found, as text and as JSON."""

import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from gdldsl.check.harness.budget import Step
from gdldsl.check.harness.cases import Case
from gdldsl.check.measures import TOLERANCE
from gdldsl.diagnostics import counted
from gdldsl.wording import as_json, entry

Property = Literal[
    "history independence",
    "symmetry",
    "symmetry in distribution",
    "causality",
    "symmetric tensor",
    "batch independence",
    "supercell",
    "finite output",
    "non-constant output",
    "agreement with the plain module",
    "symmetry in float32",
    "finite derivatives",
    "right derivatives",
    "precision far from the origin",
]
LOOSER: tuple[Property, ...] = ("agreement with the plain module", "symmetry in float32")


@dataclass(frozen=True)
class Finding:
    """One property, with the worst case that was seen."""

    property: Property
    holds: bool
    move: str | None = None  # a `symmetry` line, or what was done to the batch
    error: float | None = None  # relative to the output's largest entry
    output: str | None = None
    mode: str | None = None  # "evaluation", "training", or "either" for a failure in both
    sample: str | None = None  # the kind of input
    stage: str | None = None  # the first that breaks, where that can be seen
    detail: str | None = None
    size: str | None = None  # of a grid of any size, or of a canvas
    submodule: str | None = None  # the first that breaks, in a module without stages
    case: Case | None = field(default=None, compare=False, repr=False)

    def title(self) -> str:
        return f"{self.property}: {self.move}" if self.move else self.property

    def describe(self) -> str:
        """Where the worst case is."""
        places = (
            self.detail,
            self.stage and f"first in stage `{self.stage}`",
            self.submodule and f"first in submodule `{self.submodule}`",
            self.output and f"at output `{self.output}`",
            self.mode and f"in {self.mode} mode",
            self.sample and f"on {self.sample}",
            self.size and f"at size {self.size}",
        )
        return ", ".join(filter(None, places))


@dataclass(frozen=True)
class Inconclusive:
    """A `symmetry` line that could not be tested. It neither holds nor fails."""

    move: str
    reason: str


@dataclass(frozen=True)
class Approximation:
    """How nearly an `approx` line holds. Its exact subgroup is a finding of its own."""

    move: str
    exact: str | None  # the subgroup in words, unless that is the identity
    error: float | None = None  # relative to how much the output varies between inputs
    output: str | None = None
    detail: str | None = None  # why there is no error

    def describe(self) -> str:
        exact = f"exact for {self.exact}" if self.exact else "has no exact part"
        if self.error is None:
            return f"{self.move}: {exact}, {self.detail}"
        return f"{self.move}: {exact}, off by {self.error:.1%} of the variation of `{self.output}`"


@dataclass(frozen=True)
class Counterexample:
    """The first failure, on as small an input as was found."""

    title: str
    size: str  # of the input, in words
    error: float | None
    arguments: tuple[str, ...]  # those short enough to show
    replay: str | None = None  # the command, once it is saved
    case: Case | None = field(default=None, compare=False, repr=False)

    def render(self) -> str:
        error = f", relative error {self.error:.1e}" if self.error else ""
        lines = [f"  smallest input found for {self.title}: {self.size}{error}"]
        lines += [f"    {argument}" for argument in self.arguments]
        return "\n".join([*lines, f"  replay: {self.replay}"] if self.replay else lines)


@dataclass(frozen=True)
class Report:
    """The same model, spec and `seed` give the same report."""

    model: str
    seed: int
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()  # what was not tested, and why
    inconclusive: tuple[Inconclusive, ...] = ()
    approximations: tuple[Approximation, ...] = ()
    sizes: tuple[str, ...] = ()  # at which grids of any size were tested
    canvases: tuple[str, ...] = ()  # on which the shifts of open grids held
    warnings: tuple[Finding, ...] = ()  # numerical weaknesses, which fail no check
    counterexample: Counterexample | None = None
    tolerance: float = TOLERANCE
    path: str = ""  # the code that ran
    generated: tuple[str, ...] = ()  # what ran as generated kernels, if the caller recorded that
    reduced: str | None = None  # how the copy differs that stood in for a costly model
    only_reduced: bool = False  # the model itself costs too much to run
    steps: tuple[Step, ...] = ()

    @property
    def failures(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if not finding.holds)

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def worst_error(self) -> float:
        """The largest relative error; infinite if an output was not finite.

        A kernel's rounding is held to other tolerances, and counts only where it fails those.
        """
        if any(finding.property == "finite output" for finding in self.failures):
            return math.inf
        exact = (f for f in self.findings if not (f.holds and f.property in LOOSER))
        return max((finding.error or 0.0 for finding in exact), default=0.0)

    def summary(self) -> str:
        """One line."""
        measured = [each.describe() for each in self.approximations if self.passed]
        return "; ".join([self._verdict(), *measured])

    def coverage(self) -> list[str]:
        """A line on all that was tried, and one for each thing that was not."""
        samples, calls, elements = (
            sum(getattr(step, count) for step in self.steps)
            for count in ("samples", "calls", "group_elements")
        )
        lines = [
            f"tried: {counted(elements, 'group element')} and {counted(samples, 'sample')} "
            f"in {counted(calls, 'call')}, {self.path}"
        ]
        lines += [self._of_copy()] if self.reduced else []
        return lines + [f"{step.title}: {what}" for step in self.steps for what in step.shortened]

    def _of_copy(self) -> str:
        share = "all" if self.only_reduced else "most"
        return f"the model is costly, so {share} of the check ran on a copy with {self.reduced}"

    def _verdict(self) -> str:
        if self.passed:
            figures = f"worst relative error {self.worst_error:.1e}, seed {self.seed}"
            if self.inconclusive:
                moves = " and ".join(line.move for line in self.inconclusive)
                return f"{self.model} is inconclusive on {moves}, and passes the rest ({figures})"
            if self.only_reduced:
                return f"{self.model} costs too much to run; its copy passes the check ({figures})"
            is_shortened = self.reduced or any(step.shortened for step in self.steps)
            return (
                f"{self.model} passes the check ({figures}){', shortened' if is_shortened else ''}"
            )
        first = self.failures[0]
        size = f"relative error {first.error:.1e}, " if first.error else ""
        return f"{self.model} fails {first.title()} ({size}{first.describe()}, seed {self.seed})"

    def render(self) -> str:
        lines = [self._verdict(), ""]
        for each in self.findings:
            size = "" if each.error is None else f"{each.error:.1e}"
            head, details = ("holds", []) if each.holds else ("FAILS", [each.describe()])
            lines.append(entry(f"{head}  {size}", each.title(), *details))
        lines += [entry("warning", each.title(), each.describe()) for each in self.warnings]
        lines += [entry("inconclusive", f"symmetry: {x.move}", x.reason) for x in self.inconclusive]
        lines += [entry("measured", each.describe()) for each in self.approximations]
        for title, sizes in (("sizes", self.sizes), ("canvases", self.canvases)):
            lines += [f"  {title}: {', '.join(sizes)}"] if sizes else []
        lines += [f"  note: {note}" for note in self.notes]
        lines += ["", "What was tried", f"  path: {self.path}"] if self.steps else []
        lines += [f"  generated kernels: {', '.join(self.generated)}"] if self.generated else []
        lines += [f"  {self._of_copy()}"] if self.reduced else []
        for step in self.steps:
            lines.append(f"  {step.title}: {step.describe()}" if step.calls else f"  {step.title}")
            lines += [f"      {what}" for what in step.shortened]
        lines += ["", self.counterexample.render()] if self.counterexample else []
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        example = self.counterexample and replace(self.counterexample, case=None)
        body = asdict(
            replace(self, counterexample=example),
            dict_factory=lambda fields: {key: value for key, value in fields if key != "case"},
        )
        return {"passed": self.passed, "worst_error": self.worst_error, **body}

    def to_json(self) -> str:
        return as_json(self.to_dict())
