"""What an ablation found, as a table and as JSON."""

import math
from dataclasses import asdict, dataclass
from statistics import fmean, stdev

from gdldsl.studies.ablation.bound import ErrorBound
from gdldsl.training.metrics import Metrics
from gdldsl.wording import as_json, table

VARIANTS = ("model", "twin", "augmented", "averaged")
PARTS = {"test": "on the test set", "moved": "on the test set, moved by the group"}


@dataclass(frozen=True)
class VariantRun:
    variant: str
    size: int
    seed: int
    parameters: int
    steps: int
    seconds: float
    valid: dict[str, Metrics]
    test: dict[str, Metrics]
    moved: dict[str, Metrics]


@dataclass(frozen=True)
class Certificate:
    bound: ErrorBound
    gap: float  # an estimate; 0 for what is symmetrized already


@dataclass(frozen=True)
class Ablation:
    model: str
    seconds: float
    runs: tuple[VariantRun, ...]
    certificates: dict[str, Certificate]
    notes: tuple[str, ...]

    @property
    def sizes(self) -> list[int]:
        return sorted({run.size for run in self.runs})

    @property
    def figures(self) -> dict[str, str]:
        """The metric that stands for each output."""
        return {name: next(iter(each)) for run in self.runs for name, each in run.test.items()}

    def values(self, variant: str, size: int, part: str, output: str) -> list[float]:
        """One for each seed."""
        runs = (run for run in self.runs if (run.variant, run.size) == (variant, size))
        found = (getattr(run, part).get(output) for run in runs)
        return [metrics[self.figures[output]] for metrics in found if metrics]

    def render(self) -> str:
        seeds = len({run.seed for run in self.runs})
        over = f"mean and deviation over {seeds} seeds" if seeds > 1 else "one seed"
        blocks = [f"{self.model}: {self.seconds:g} s of training each; {over}"]
        header = ["samples", *(f"{size:,}" for size in self.sizes)]
        for output, metric in self.figures.items():
            for part, words in PARTS.items():
                rows = [
                    [v, *(figure(self.values(v, n, part, output), metric) for n in self.sizes)]
                    for v in VARIANTS
                ]
                blocks.append(_table(f"{metric} of `{output}` {words}", header, rows))
        largest = [run for run in self.runs if run.size == self.sizes[-1]]
        steps = {v: fmean(run.steps for run in largest if run.variant == v) for v in VARIANTS}
        weights = {run.variant: run.parameters for run in largest}
        rows = [[v, f"{weights[v]:,}", f"{steps[v]:,.0f}"] for v in VARIANTS]
        blocks.append(_table("cost, at the largest size", ["", "parameters", "steps"], rows))
        if self.certificates:
            blocks.append(self._bounds())
        return "\n\n".join([*blocks, "\n".join(f"note: {note}" for note in self.notes)])

    def to_json(self) -> str:
        document = asdict(self)
        for variant, certificate in self.certificates.items():
            document["certificates"][variant]["bound"]["vacuous"] = certificate.bound.is_vacuous
        return as_json(document)

    def _bounds(self) -> str:
        rows = [
            [
                variant,
                f"{each.bound.error:.1%}" + (" (vacuous)" if each.bound.is_vacuous else ""),
                f"{each.bound.empirical:.1%}",
                f"{each.bound.kl:.1f}",
                f"{each.gap:.1f}",
            ]
            for variant, each in self.certificates.items()
        ]
        bound = self.certificates["model"].bound
        title = (
            f"Catoni's bound on the error, with confidence {1 - bound.delta:.0%}, from "
            f"{bound.samples:,} training orbits; guessing errs by {bound.guess:.1%}"
        )
        return _table(title, ["", "bound", "empirical", "KL", "gap (estimate)"], rows)


def figure(values: list[float], metric: str) -> str:
    if not values or not all(map(math.isfinite, values)):
        return "diverged" if values else "-"
    forms = ("{:.1%}", " +- {:.1%}") if metric == "accuracy" else ("{:.4g}", " +- {:.2g}")
    return forms[0].format(fmean(values)) + (forms[1].format(stdev(values)) if values[1:] else "")


def _table(title: str, header: list[str], rows: list[list[str]]) -> str:
    return "\n".join([title, *table([header, *rows], gap=3, left=1)])
