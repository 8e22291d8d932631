"""What `gdlc transfer` found, as a table or as JSON."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass

from gdldsl.wording import WIDTH, as_json, table

Row = dict[str, float | str]

BOUNDED = ("filter", "model")
ROUNDING = 1e-7  # by which an error may pass its bound, as eigenvectors are not exact
GROWTH = 4  # of states, beyond what the noise of a small graph explains
FALL = 0.8  # for each size after the first, so about a half over four


@dataclass(frozen=True)
class Convergence:
    """A row for each graph. `constants` are those of the filters' bound."""

    title: str
    rows: Sequence[Row]
    constants: Mapping[str, float]
    notes: Sequence[str]

    @property
    def grows(self) -> bool:
        return "nodes" in self.rows[0]

    @property
    def columns(self) -> list[str]:
        return list(self.rows[-1])

    def series(self, column: str) -> list[float]:
        return [float(row[column]) for row in self.rows if column in row]

    @property
    def growth(self) -> float:
        return self.series("state_growth")[-1] if "state_growth" in self.columns else 1

    @property
    def exceeded(self) -> list[str]:
        """Those of BOUNDED whose error is over the bound in some row."""
        return [
            name
            for name in BOUNDED
            for errors, bounds in [(self.series(f"{name}_error"), self.series(f"{name}_bound"))]
            if not all(e <= b + ROUNDING for e, b in zip(errors, bounds, strict=False))
        ]

    @property
    def falls(self) -> dict[str, bool]:
        """For each of BOUNDED, whether its last error is well below its worst."""
        series = {name: self.series(f"{name}_error") for name in BOUNDED}
        if self.growth > GROWTH:  # then a fall says nothing
            del series["model"]
        return {
            name: errors[-1] <= max(max(errors) * FALL ** (len(errors) - 1), ROUNDING)
            for name, errors in series.items()
            if self.grows and len(errors) > 1
        }

    def lines(self) -> Iterator[str]:
        yield self.title
        # A heading takes two lines, to keep the table narrow.
        headings = (c.split("_") if "_" in c else ["", c] for c in self.columns)
        cells = ([_cell(c, row.get(c)) for c in self.columns] for row in self.rows)
        yield from table([*zip(*headings, strict=True), *cells], gap=2)
        for sentence in (*self._findings(), *self.notes):
            yield textwrap.fill(sentence, WIDTH, initial_indent="  ", subsequent_indent="    ")

    def _findings(self) -> Iterator[str]:
        falls = self.falls
        for name in BOUNDED:
            found = ["falls" if falls[name] else "does not fall"] if name in falls else []
            if f"{name}_bound" in self.columns:
                found.append(
                    "EXCEEDS the bound" if name in self.exceeded else "stays under the bound"
                )
            if found:
                yield f"The error of the {name} {', and '.join(found)}."
        if self.grows and (control := self.series("control_error")):
            yield (
                f"The control, with one weight for each eigenvector, errs by {control[-1]:.2g} on "
                "the largest graph."
            )
        if self.growth > GROWTH:
            yield (
                f"The model does not transfer: its states grow {self.growth:.3g}-fold with the "
                "graph. Its output can settle only because norms or activations saturate."
            )
        if self.constants:
            yield (
                "The filter bound is {lipschitz:.3g} x sqrt({modes}) x laplacian error + "
                "{size:.3g} x consistency error, for signals of bandwidth {bandwidth:.3g}."
            ).format(**self.constants)


@dataclass(frozen=True)
class TransferReport:
    model: str
    weights: str
    seed: int
    studies: Sequence[Convergence]
    size_dependence: Sequence[str]

    @property
    def passed(self) -> bool:
        return not any(study.exceeded for study in self.studies)

    @property
    def heading(self) -> str:
        return f"{self.model}: {self.weights}, float64, seed {self.seed}"

    def render(self) -> str:
        sums = [textwrap.fill(each, WIDTH, subsequent_indent="  ") for each in self.size_dependence]
        blocks = [[self.heading], *(study.lines() for study in self.studies), sums]
        return "\n\n".join(filter(None, map("\n".join, blocks)))

    def to_json(self) -> str:
        studies = [asdict(s) | {"falls": s.falls, "exceeded": s.exceeded} for s in self.studies]
        return as_json(asdict(self) | {"studies": studies, "passed": self.passed})


def _cell(column: str, value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    if column == "state_growth":
        return f"{value:.3g}"
    if column in ("share", "same_class"):
        return f"{value:.{int(column != 'share')}%}"
    return f"{value:,}" if isinstance(value, int) or not math.isfinite(value) else f"{value:.2e}"
