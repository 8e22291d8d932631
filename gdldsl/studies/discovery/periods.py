"""The search for periods: peaks of the labels' periodogram over points, and over lone numbers."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from gdldsl.blueprint.field_types import Point, Scalar
from gdldsl.blueprint.moves import Symmetry, Translate
from gdldsl.check.samples.batches import Batch
from gdldsl.check.samples.generators import line_text
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.candidates import Candidate
from gdldsl.studies.discovery.flat_probe import apart, side_by_side
from gdldsl.studies.discovery.guesses import Guess, Screen
from gdldsl.studies.discovery.opening import dense
from gdldsl.studies.discovery.pool import Chunk, Pool
from gdldsl.studies.discovery.search import Search

BINS = {1: 2048, 2: 64, 3: 16}  # along each axis, by the number of axes
PADDING = 4
FEWEST_CYCLES = 2.2  # across the data
MOST_ROWS, MOST_TARGETS, MOST_POINTS, MOST_PEAKS = 4000, 8, 4, 4
HARMONICS = 5
MULTIPLES = (0.5, 1, 2, 3, 4)  # the strongest wave may be a harmonic, or change sign at its half
LEAST_SHARE = 0.02  # of the labels' variance, in a peak


@dataclass(frozen=True)
class Waves:
    """Of a space or a scalar input: its `columns` among the flat inputs, [points, n].

    The labels vary as cos(k . x) for the rows k of `vectors`, which are known to within `errors`.
    """

    name: str
    columns: Array
    vectors: Array
    errors: Array


def find_waves(pool: Pool) -> list[Waves]:
    """For samples that are flat."""
    chunk = pool.chunk(np.arange(min(len(pool.samples), MOST_ROWS)))
    domains, inputs = chunk.batch.blueprint.lookup, chunk.batch.blueprint.inputs
    fields = {f.name: dense(domains, f, chunk.batch.fields[f.name]) for f in inputs}
    flat = side_by_side(list(fields.values()))
    places = apart(torch.arange(flat.shape[1])[None], fields)
    columns: dict[str, list[Array]] = {}
    for field in inputs:
        if isinstance(kind := field.typed.type, Point) and domains.dimensions(kind.space) in BINS:
            own = places[field.name].movedim(pool.class_axis(pool.opened.fields[field.name]), -1)
            columns.setdefault(kind.space, []).extend(own.flatten(0, -2).numpy())
        elif kind == Scalar() and not field.site.axes and not field.typed.channels:
            columns[field.name] = [places[field.name].numpy()]
    y, found = _targets(chunk), []
    for name, points in columns.items():
        peaks = [p for each in points[:MOST_POINTS] for p in _peaks(flat.numpy()[:, each], y)]
        if peaks:
            vectors, errors = map(np.array, zip(*peaks[:MOST_PEAKS], strict=True))
            found.append(Waves(name, np.array(points), vectors, errors))
    return found


def phases(found: list[Waves], size: int) -> Tensor | None:
    """[flat inputs, waves]: each wave at each point."""
    matrix = []
    for waves in found:
        for columns, vector in itertools.product(waves.columns[:MOST_POINTS], waves.vectors):
            matrix.append(np.zeros(size))
            matrix[-1][columns] = vector
    return torch.from_numpy(np.array(matrix).T) if matrix else None


def _targets(chunk: Chunk) -> Array:
    """With their squares, which show a wave that another input's sign multiplies."""
    first = side_by_side(list(chunk.targets.values()))[:, :MOST_TARGETS]
    y = (first - first.nanmean(0)).nan_to_num().numpy()
    y = np.c_[y, np.abs(y)]
    y = y[:, y.std(0) > 1e-9 * np.abs(y).max(0)]
    return (y - y.mean(0)) / y.std(0)


def _unexplained(basis: Array, y: Array) -> Array:
    gram = basis.T @ basis
    return y - basis @ np.linalg.solve(gram + 1e-9 * np.eye(len(gram)), basis.T @ y)


def _peaks(x: Array, y: Array) -> Iterator[tuple[Array, Array]]:
    """Wave vectors and their errors, by matching pursuit. Each takes its harmonics with it."""
    low, high = np.quantile(x, [0.002, 0.998], axis=0)
    if not y.size or (high <= low).any() or len(np.unique(x, axis=0)) < 16:
        return
    size, bins = x.shape[1], BINS[x.shape[1]]
    x = (x - low) / (high - low)
    y, x = y[((x >= 0) & (x <= 1)).all(1)], x[((x >= 0) & (x <= 1)).all(1)] - 0.5
    trend = np.c_[np.ones(len(x)), x, x**2, x**3]
    cycles = np.stack(
        np.meshgrid(*[np.fft.fftfreq(PADDING * bins, 1 / bins)] * size, indexing="ij")
    )
    # Whole numbers cannot show a wave that is faster than their spacing.
    fastest = np.array([len(np.unique(own)) / 2 + 0.5 for own in x.T]).reshape(-1, *[1] * size)
    is_tried = (np.linalg.norm(cycles, axis=0) >= FEWEST_CYCLES) & (abs(cycles) <= fastest).all(0)
    cells = np.ravel_multi_index(
        ((x + 0.5) * bins).astype(int).clip(max=bins - 1).T, (bins,) * size
    )
    for _ in range(MOST_PEAKS):
        y = _unexplained(trend, y)
        sums = np.stack([np.bincount(cells, own, bins**size) for own in y.T]).reshape(
            -1, *[bins] * size
        )
        spectra = np.fft.fftn(sums, [PADDING * bins] * size, range(1, size + 1))
        powers = np.square(np.abs(spectra)) * is_tried / len(x)
        column, *peak = np.unravel_index(powers.argmax(), powers.shape)
        noise = y[:, column].var() * (math.log(powers.size) + 8)
        if powers.max() < max(noise, LEAST_SHARE * len(x) / 2):
            return
        start = cycles[:, *peak]
        harmonics = np.arange(
            1, int(np.clip((fastest.min() - 1) / abs(start).max(), 1, HARMONICS)) + 1
        )

        def left(k: Array, y: Array = y, harmonics: Array = harmonics) -> Array:
            angles = np.outer(math.tau * x @ k, harmonics)
            return _unexplained(np.c_[trend, np.cos(angles), np.sin(angles)], y)

        def squares(k: Array, own: Array = y[:, column]) -> float:
            return float(np.square(left(k, own)).sum())

        simplex = np.r_[[start], start + 0.05 * np.eye(size)]
        options = {"initial_simplex": simplex, "xatol": 1e-5, "fatol": np.inf}
        best = minimize(squares, start, method="Nelder-Mead", options=options)
        bends = [
            squares(best.x + h) + squares(best.x - h) - 2 * best.fun for h in 0.02 * np.eye(size)
        ]
        errors = 0.02 * np.sqrt(2 * best.fun / len(x) / np.clip(bends, 1e-12, None)) + 2e-5
        if np.linalg.norm(best.x) >= FEWEST_CYCLES:
            yield math.tau * best.x / (high - low), math.tau * errors / (high - low)
        y = left(best.x)


def roundest(value: float, error: float) -> float:
    """The simplest number within four errors: few digits, or a multiple of half of pi."""
    digits = [float(f"{value:.{count}g}") for count in range(1, 10)]
    quarters = round(value / (math.pi / 2))
    choices = [0.0, digits[0], *[quarters * math.pi / 2] * (abs(quarters) <= 8), *digits[1:]]
    return next((each for each in choices if abs(each - value) <= 4 * error), value)


def _steps(waves: Waves) -> list[tuple[float, ...]]:
    """Steps that some of the waves repeat after, the shortest first."""
    size, found = waves.vectors.shape[1], []
    for vector, error in zip(waves.vectors, waves.errors, strict=True):
        for axis, multiple in itertools.product(np.flatnonzero(abs(vector) > 8 * error), MULTIPLES):
            step = multiple * math.tau / abs(vector[axis]) * np.eye(size)[axis]
            found.append((step, step * error[axis] / abs(vector[axis])))
    for rows in itertools.combinations(range(len(waves.vectors)), size) if size > 1 else ():
        vectors = waves.vectors[[*rows]]
        if abs(np.linalg.det(vectors)) > 0.2 * np.linalg.norm(vectors, axis=1).prod():
            dual, error = np.linalg.inv(vectors), waves.errors[[*rows]].max()
            for counts in itertools.product((1, 0, -1), repeat=size):
                if counts > (0,) * size:
                    step = math.tau * dual @ counts
                    found.append((step, np.abs(dual).sum(1) * error * np.linalg.norm(step)))
    steps = (tuple(map(roundest, step.tolist(), error.tolist())) for step, error in found)
    return sorted(filter(any, dict.fromkeys(steps)), key=lambda step: math.hypot(*step))


def search_periods(search: Search, waves: Waves) -> None:
    name, is_space = waves.name, waves.name in search.opened.blueprint.domains
    known = [
        m.by
        for line in search.lines
        for m in line.moves
        if isinstance(m, Translate) and m.domain == name
    ]
    if None in known:
        return
    screen, steps = Screen(search.baseline), [by for by in known if by]
    for step in _steps(waves):
        if np.linalg.matrix_rank(np.array([*steps, step]), 0.05 * math.hypot(*step)) <= len(steps):
            continue
        edit = None if is_space else _added(name, step[0])
        guess = Guess((Translate(domain=name, by=step),) if is_space else ())
        scored = screen(guess, edit=edit)
        if scored.ratio == np.inf:
            continue
        line: Symmetry = scored.guess.line(search.opened)
        if is_space:
            candidate = search.candidates.of_line(line)
        else:
            title = f"the period {step[0]:g} of `{name}`"
            title += f", with {line_text(line)}" if line.moves else ""
            obstacle = f"only points have periods; declare `{name}` as a `point` of a `space(1)`"
            actions = [scored.guess.action(search.opened)]
            candidate = Candidate(title, actions, None, obstacle, edit, is_endless=True)
        if search.consider(candidate, is_usual=False).holds:
            steps.append(step)
    search.screened += screen.count


def _added(name: str, step: float) -> Callable[[Batch], Batch]:
    return lambda batch: batch.with_fields({name: batch.fields[name] + step})
