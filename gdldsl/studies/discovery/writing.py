"""The user's spec with the lines that hold, and the evidence in comments. All else is kept."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.localities import Locality
from gdldsl.blueprint.moves import Negate, Symmetry, Translate
from gdldsl.check.samples.generators import line_text
from gdldsl.compiler import Compiled
from gdldsl.diagnostics import GdlError
from gdldsl.studies.discovery.opening import Opened
from gdldsl.studies.discovery.results import Finding
from gdldsl.syntax.parser import parse_tokens, read_tokens
from gdldsl.syntax.source import Source
from gdldsl.wording import WIDTH

MARK = "#>"  # begins the comments of a discovery, which the next one replaces
NEIGHBOURS = 16
Edit = tuple[int, int, str]


class SpecWriter:
    """`compile` takes a spec's text, with the user's settings."""

    def __init__(self, spec: Compiled, opened: Opened, compile: Callable[[str], Compiled]) -> None:
        self._blueprint, self._opened, self._compile = spec.blueprint, opened, compile
        self._text = re.sub(rf"(?m)^[ \t]*{MARK}.*\n", "", spec.text)
        source = Source(self._text, "<spec>")
        parsed: Any = parse_tokens(source, read_tokens(source))
        self._statements: list[Any] = parsed.children[1:]
        written = [each for each in self._statements if each.data == "symmetry"]
        self._is_derived = any(s.data == "output" and not s.children[-1] for s in self._statements)
        # Analysis may add lines after those that were written.
        self.declared = dict(zip(spec.blueprint.symmetries, written, strict=False))

    def dropped(self, kept: Sequence[Symmetry]) -> list[Symmetry]:
        return [line for line in self.declared if line not in kept]

    def compiled(
        self,
        lines: Sequence[Symmetry],
        dropped: Sequence[Symmetry],
        findings: Sequence[Finding] = (),
    ) -> Compiled:
        """With the `lines` added and the `dropped` ones as comments. Raises GdlError."""
        is_translated = any(
            isinstance(m := line.moves[0], Translate) and not m.by for line in lines
        )
        # Only steps between points can then be read, and it takes a locality to give those.
        localities = self._localities if is_translated else []
        return self._compile(self._written(lines, dropped, findings, localities))

    def for_probes(self) -> Compiled:
        """With localities for points and grids that have none, from which a model can learn."""
        blueprint, added = self._blueprint, self._localities
        if self._is_derived and not any(map(is_window, blueprint.localities)):
            grids = {blueprint.lookup.grid_of(field.site) for field in blueprint.inputs}
            own = (name for name in blueprint.domains if name in grids)
            added += [f"locality {_unused(f'{g}_near', self._text)} = window({g}, 3)" for g in own]
        try:
            return self._compile(self._written([], [], (), added))
        except GdlError:  # as on a sphere, which has no windows
            return self._compile(self._text)

    def obstacles(
        self, lines: Sequence[Symmetry], dropped: Sequence[Symmetry]
    ) -> dict[Symmetry, str]:
        """Why those of the `lines` that cannot be written cannot."""
        found = {}
        for line in lines:
            if channels := self._opened.channels_in(line):
                found[line] = "no line moves channels; " + "; ".join(map(self._advice, channels))
        wanted = [line for line in lines if line not in found]
        try:
            self.compiled(wanted, dropped)
        except GdlError:
            taken: list[Symmetry] = []
            for line in wanted:
                try:
                    self.compiled([*taken, line], dropped)
                    taken.append(line)
                except GdlError as failure:
                    found[line] = f"the spec would not compile: {failure.diagnostics[0].message}"
        return found

    def _advice(self, channels: str) -> str:
        name, size = self._opened.channels[channels], self._opened.size(channels)
        return (
            f"declare `domain {channels} = labels({size})`, and put `{name}` on that in place of "
            f"its `[{size}]`"
        )

    @property
    def _localities(self) -> list[str]:
        """One for the points of a set, if the spec has none and leaves a model to be derived."""
        blueprint = self._blueprint
        if blueprint.localities or not self._is_derived:
            return []
        return [
            f"locality {_unused('near', self._text)} = nearest({field.name}, {NEIGHBOURS})"
            for field in blueprint.inputs
            if isinstance(field.typed.type, Point) and field.site.rows in blueprint.sets
            if not (field.site.axes or field.typed.channels)
        ][:1]

    def _written(
        self,
        lines: Sequence[Symmetry],
        dropped: Sequence[Symmetry],
        findings: Sequence[Finding],
        localities: Sequence[str],
    ) -> str:
        text, edits, block = self._text, list[Edit](), list(localities)
        moves = (move for line in lines for move in line.moves if not isinstance(move, Negate))
        for name in dict.fromkeys(m.domain for m in moves if m.domain in self._opened.values):
            start, end = self._classes(self._opened.values[name])
            block.append(f"domain {name} = labels({text[start:end]})")
            edits.append((start, end, name))
        by_name = {line_text(line): line for line in lines}
        evidence = {finding.move: finding.summary for finding in findings}
        for name, line in by_name.items():
            block += _comment(evidence[name]) if name in evidence else []
            first, *rest = (line_text(Symmetry(moves=(move,))) for move in line.moves)
            is_short = len(f"  symmetry {name}") <= WIDTH
            block += (
                [f"symmetry {name}"]
                if is_short
                else [f"symmetry {first}", *(f"  & {m}" for m in rest)]
            )
        for finding in findings:
            if finding.move not in by_name:
                block += _comment(f"`{finding.move}`, {finding.summary}")
        for line in dropped:
            start, end = self.declared[line].meta.start_pos, self.declared[line].meta.end_pos
            is_last = self._line_end(end) is not None
            edits.append(
                (
                    start,
                    end,
                    "# " + text[start:end].replace("\n", "\n  # ") + ("" if is_last else "\n "),
                )
            )
        if block:
            heads = [s for s in self._statements if s.data in ("const", "domain", "symmetry")]
            last = (heads or self._statements)[-1].meta.end_pos
            place = self._line_end(last)
            added = (
                "\n\n" + "\n".join(f"  {row}" for row in block) + ("\n " if place is None else "")
            )
            edits.append((place or last, place or last, added))
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def _line_end(self, place: int) -> int | None:
        """Where the line ends, unless a statement follows on it."""
        rest = re.match(r"[ \t]*(#.*)?(?=\n)", self._text[place:])
        return place + rest.end() if rest else None

    def _classes(self, field: str) -> tuple[int, int]:
        """Where a category's values are written."""
        fields = (each for each in self._statements if each.data in ("input", "output"))
        call = next(each for each in fields if each.children[0] == field).children[1].children[0]
        (argument,) = (
            a for a in call.children[1:] if a.data == "argument" or a.children[0] == "classes"
        )
        return argument.children[-1].meta.start_pos, argument.children[-1].meta.end_pos


def is_window(locality: Locality) -> bool:
    """Whether a model with it shares weights between the cells of a grid."""
    return locality.call in ("window", "past", "spectrum")


def _unused(name: str, text: str) -> str:
    while re.search(rf"\b{name}\b", text):
        name += "_"
    return name


def _comment(text: str) -> list[str]:
    """Wrapping turns any line break in a label into a space."""
    return [f"{MARK} {row}" for row in textwrap.wrap(text, WIDTH - 5, break_on_hyphens=False)]
