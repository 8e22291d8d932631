"""Pairs of samples in one orbit whose targets disagree, and the lines that are to blame."""

from dataclasses import dataclass, replace

import numpy as np

from gdldsl.blueprint.moves import Symmetry
from gdldsl.check.orbits.factors import Factors
from gdldsl.check.orbits.matching import Matches, match
from gdldsl.check.orbits.report import Example
from gdldsl.check.orbits.samples import Samples
from gdldsl.data.arrays import Array

SHOWN_EXAMPLES = 3
SHOWN_VALUES = 4
MOST_BLAMED = 1_000  # pairs that agree, and as many that do not


@dataclass(frozen=True)
class Compared:
    pairs: Array  # [2, pairs]
    matches: Matches  # of their inputs
    disagree: Array  # [pairs]: under every move that takes the one's inputs to the other's
    undecided: int  # pairs that were left out


def compare(samples: Samples, factors: Factors, pairs: Array) -> Compared:
    """Where inputs are symmetric in themselves, several moves fit, and one that agrees will do."""
    matches = match(samples, factors, *pairs)
    disagree = np.any([errors > 1 for errors in matches.errors.values()], 0)
    again = match(samples, factors, *pairs[:, disagree], with_targets=True)
    disagree[disagree] = ~again.found & ~again.undecided
    return Compared(pairs, matches, disagree, int(again.undecided.sum()))


def allow_for_noise(samples: Samples, repeats: Compared, factor: float) -> list[str]:
    """Widens each tolerance to `factor` times the median error between equal inputs."""
    widened = []
    for name, errors in repeats.matches.errors.items():
        if name in samples.scales and (times := factor * float(np.median(errors))) > 1:
            scale = samples.scales[name]
            samples.scales[name] = replace(scale, tolerance=scale.tolerance * times)
            widened.append(name)
    return widened


def attribute(
    samples: Samples, compared: Compared, random: np.random.Generator
) -> dict[Symmetry | None, tuple[Array, Array]]:
    """For each line, the agreeing pairs that it is part of, and the conflicts that it gets.

    A line is part of a pair that falls apart without it, or that it joins on its own. The line in
    most conflicts takes them, then the next. None has the pairs that need no line.
    """
    blueprint = samples.dataset.blueprint
    lines = list(dict.fromkeys(blueprint.symmetries))
    kinds = (np.flatnonzero(each) for each in (compared.disagree, ~compared.disagree))
    chosen = np.sort(np.concatenate([random.permutation(each)[:MOST_BLAMED] for each in kinds]))

    def joined_by(some: list[Symmetry], places: Array) -> Array:
        if len(some) == len(lines) or not len(places):
            return places
        return places[match(samples, Factors(blueprint, some), *compared.pairs[:, places]).found]

    parts: dict[Symmetry | None, Array] = {None: joined_by([], chosen)}
    moved = np.setdiff1d(chosen, parts[None])
    for line in lines:
        spared = joined_by([other for other in lines if other != line], moved)
        parts[line] = np.union1d(np.setdiff1d(moved, spared), joined_by([line], spared))
    # A pair that several sets of lines join has no one line that it needs.
    loose = np.setdiff1d(moved, np.concatenate(list(parts.values())))
    left = chosen[compared.disagree[chosen]]
    agreeing = {line: part[~compared.disagree[part]] for line, part in parts.items()}
    blamed: dict[Symmetry | None, Array] = {}
    while len(blamed) < len(parts):
        waiting = (line for line in parts if line not in blamed)
        most = max(waiting, key=lambda k: (np.isin(parts[k], left).sum(), -len(agreeing[k])))
        blamed[most] = np.intersect1d(np.union1d(parts[most], loose if most else loose[:0]), left)
        left = np.setdiff1d(left, blamed[most])
    return {line: (agreeing[line], blamed[line]) for line in parts}


def examples(samples: Samples, factors: Factors, pairs: Array) -> tuple[Example, ...]:
    pairs = pairs[:, :SHOWN_EXAMPLES]
    matches, found = match(samples, factors, *pairs, describe=True), []
    for place, (first, second) in enumerate(pairs.T.tolist()):
        errors = {name: each[place] for name, each in matches.errors.items() if each[place] > 1}
        details = [difference(samples, name, first, second, e) for name, e in errors.items()]
        found.append(Example((first, second), matches.moves.get(place) or None, "; ".join(details)))
    return tuple(found)


def difference(samples: Samples, output: str, first: int, second: int, error: float = 0) -> str:
    """The two targets as the file has them, if they are short."""
    field, shown = samples.fields[output], []
    for sample in (first, second):
        values = samples.batch(np.array([sample]), targets=True).fields[output].flatten().tolist()
        if len(values) > SHOWN_VALUES or field.class_grid:
            scale = samples.scales.get(output)
            by = f" by up to {error * scale.tolerance.max():.3g}" if scale and error else ""
            return f"`{output}` differs{by} after the move"
        classes = field.classes and (*field.classes, "?")
        words = [repr(classes[v]) if classes else f"{v:.7g}" for v in values]
        shown.append(words[0] if len(words) == 1 else f"[{', '.join(words)}]")
    return f"`{output}` is {shown[0]} and {shown[1]}"
