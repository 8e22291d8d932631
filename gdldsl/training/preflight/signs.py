"""Whether the targets of a derivative have the sign that the spec gives it.

With the minus of `-gradient` forgotten, a model fits the forces well and runs dynamics backwards.
So a `Surrogate` is fitted to the derivative's targets alone, and then asked how the energy changes
from each sample to the most similar one. The energies, which it never saw, vote on its answers.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import bdtr
from torch import Tensor

from gdldsl.blueprint.derivatives import Gradient, Stress
from gdldsl.blueprint.derived import Derived, derived_outputs
from gdldsl.blueprint.domains import Space
from gdldsl.data.arrays import Array
from gdldsl.data.formats.atoms.frames import volume
from gdldsl.diagnostics import Code, GdlError, Span, error
from gdldsl.training.feed import EVALUATED_ELEMENTS, Feed, Loaded
from gdldsl.training.preflight.surrogate import Surrogate, owners_of

SAMPLED_ELEMENTS = 2**17
FEWEST_SAMPLES = 48
MOST_SAMPLES = 256
MOST_NUMBERS = 64  # in one row of the input; more would need a larger surrogate
RIDGE = 1e-7
CHANCE = 1e-3  # that fair coins give the votes which stop training
MAJORITY = 1 / 3  # of all pairs; those that the surrogate cannot explain abstain


def check_signs(feed: Feed) -> None:
    """Raises GdlError where the training data clearly holds minus a declared derivative."""
    blueprint = feed.dataset.blueprint
    judged = [each for each in derived_outputs(blueprint) if _can_judge(feed, each)]
    if not judged:
        return
    count = np.clip(SAMPLED_ELEMENTS / feed.elements_per_sample, FEWEST_SAMPLES, MOST_SAMPLES)
    chosen = np.random.default_rng(0).permutation(feed.samples)[: int(count)]
    batches = list(map(feed.load, feed.passes(chosen, EVALUATED_ELEMENTS)))
    # Forces come first, since they tell most, and a stress is then held against them too.
    for each in sorted(judged, key=lambda each: isinstance(each.operation, Stress)):
        sized = [(batch.arguments, len(batch.rows[each.of])) for batch in batches]
        surrogate = Surrogate(blueprint, each.by, sized)
        stresses = [o for o in judged if isinstance(o.operation, Stress) and o.by == each.by]
        if not surrogate.is_empty and (surrogate.cell or each not in stresses):
            others = [o for o in stresses if o.of == each.of and each not in stresses]
            _check(feed, batches, surrogate, each, others if surrogate.cell else [])


def _can_judge(feed: Feed, each: Derived) -> bool:
    blueprint = feed.dataset.blueprint
    fields = {field.name: field for field in (*feed.dataset.inputs, *feed.dataset.outputs)}
    variable, energy = fields[each.by], fields[each.of]
    return (
        all(blueprint.train.weights.get(name, 1) for name in (each.name, each.of))
        and (energy.rows is None and energy.size == 1 and not energy.any_size)
        and (variable.rows not in blueprint.edges and not variable.any_size)
        and variable.size <= MOST_NUMBERS
        and not any(isinstance(d, Space) and d.minus for d in blueprint.domains.values())
    )


@dataclass(frozen=True)
class _Fitted:
    """The features of each sample's energy and stress, the `weights` of these, and the volumes."""

    values: Array
    stresses: Array
    weights: Array
    volumes: Array


def _check(
    feed: Feed,
    batches: Sequence[Loaded],
    surrogate: Surrogate,
    each: Derived,
    stresses: Sequence[Derived],
) -> None:
    fitted = _fitted(batches, surrogate, each)
    counts, others = _other_inputs(feed, batches, each, surrogate.cell)
    if isinstance(each.operation, Gradient):  # forces do not tell how the energy follows the volume
        others = np.column_stack([others, fitted.volumes])

    def is_reversed(name: str, predicted: Array) -> bool:
        given = np.concatenate([b.targets[name].reshape(len(b.rows[name]), -1) for b in batches])
        known = np.isfinite(given).all(1)
        given, predicted = given[known], predicted.reshape(len(known), -1)[known]
        first, second = _similar_pairs(fitted.values[known], counts[known], others[known])
        causes = np.hstack([counts, others])[known]
        changes = [x[first] - x[second] for x in (given, predicted, causes)]
        return _is_opposite(*(_unexplained(x, changes[2]) for x in changes[:2]))

    if is_reversed(each.of, fitted.values @ fitted.weights):
        raise _reversed(feed, each, each.of)
    for stress in stresses:
        if is_reversed(stress.name, stress.factor * fitted.stresses @ fitted.weights):
            raise _reversed(feed, stress, each.name)


def _fitted(batches: Sequence[Loaded], surrogate: Surrogate, each: Derived) -> _Fitted:
    """Ridge regression on the targets of `each`, in which a few huge ones weigh less."""
    sizes = np.abs(np.concatenate([batch.targets[each.name].ravel() for batch in batches]))
    usual = np.quantile(sizes[sizes > 0], 0.9) if (sizes > 0).any() else 1.0
    gram, moments = torch.zeros(()), torch.zeros(())
    values, stresses, volumes = [], [], []
    for batch in batches:
        samples = len(batch.rows[each.of])
        features = surrogate(batch.arguments, samples)
        cells = batch.arguments[surrogate.cell] if surrogate.cell else np.ones((samples, 1, 1))
        volumes.append(np.array([volume(cell.astype(float)) for cell in cells]))
        values.append(features.values)
        stresses.append(features.strains / torch.tensor(volumes[-1])[:, None, None, None])
        design = features.slopes if isinstance(each.operation, Gradient) else stresses[-1]
        targets = torch.tensor(batch.targets[each.name], dtype=torch.float64).flatten()
        known = targets.isfinite()
        shares = 1 / (targets[known].abs() / usual).clamp(min=1)
        design = design.flatten(0, -2)[known] * (shares * each.factor)[:, None]
        gram, moments = gram + design.T @ design, moments + (targets[known] * shares) @ design
    # Without neighbours, or in perfect crystals, all slopes are 0, and so are the weights.
    ridge = RIDGE * (gram.diagonal().mean().item() or 1) * torch.eye(len(gram), dtype=gram.dtype)
    weights = torch.linalg.solve(gram + ridge, moments)
    return _Fitted(
        torch.cat(values).numpy(), torch.cat(stresses).numpy(), weights.numpy(), np.hstack(volumes)
    )


def _other_inputs(
    feed: Feed, batches: Sequence[Loaded], each: Derived, cell: str | None
) -> tuple[Array, Array]:
    """What else moves the energy, summed over each sample: counts of kinds, and numbers."""
    blueprint, counts, numbers = feed.dataset.blueprint, [], []
    for batch in batches:
        samples = len(batch.rows[each.of])
        own: dict[bool, list[Tensor]] = {
            is_count: [torch.zeros(samples, 0)] for is_count in (True, False)
        }
        for field in feed.dataset.inputs:
            if field.name == cell or field.rows in blueprint.edges or field.grid:
                continue
            x = torch.tensor(batch.arguments[field.name]).reshape(-1, field.size).nan_to_num()
            owners = owners_of(blueprint, batch.arguments, field.rows, len(x))
            if field.classes:
                classes = len(field.classes) + field.is_optional
                x = x % classes  # an absence is one more kind
                slots = field.size * owners[:, None] + torch.arange(field.size)
                found = (
                    (classes * slots + x).flatten().bincount(None, samples * field.size * classes)
                )
                sums = found.view(samples, -1).double()
            else:
                x = torch.ones(len(x), 1) if field.name == each.by else x
                sums = torch.zeros(samples, x.shape[1]).double().index_add_(0, owners, x.double())
            own[field.name == each.by or bool(field.classes)].append(sums)
        counts.append(torch.cat(own[True], 1))
        numbers.append(torch.cat(own[False], 1))
    return torch.cat(counts).numpy(), torch.cat(numbers).numpy()


def _similar_pairs(features: Array, counts: Array, others: Array) -> tuple[Array, Array]:
    """Each sample with the nearest that differs from it; of its composition, if there is one."""

    def distances(x: Array) -> Array:
        points = torch.tensor(x, dtype=torch.float64)
        found = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist").numpy()
        return found / (found.max(initial=0) or 1)

    own = distances(features)
    apart = np.where(own > 1e-6, own + distances(others) + 2 * (distances(counts) > 0), np.inf)
    samples = np.flatnonzero(np.isfinite(apart).any(1))
    nearest = apart[samples].argmin(1) if len(samples) else samples
    first, second = np.unique(np.sort([samples, nearest], 0), axis=1)
    return first, second


def _unexplained(changes: Array, causes: Array) -> Array:
    return changes - causes @ np.linalg.lstsq(causes, changes, rcond=None)[0]


def _is_opposite(given: Array, predicted: Array) -> bool:
    """Of changes [pairs, numbers]. A pair votes where they are alike in size, to a factor of 3."""
    plus, minus = (np.linalg.norm(given + sign * predicted, axis=1) for sign in (1, -1))
    against, agreeing = np.sum(2 * plus < minus), np.sum(2 * minus < plus)
    is_majority = against > max(MAJORITY * len(given), 3 * agreeing)
    return bool(is_majority and bdtr(agreeing, agreeing + against, 0.5) < CHANCE)


def _reversed(feed: Feed, each: Derived, witness: str) -> GdlError:
    call = f"{each.operation.call}({', '.join([each.of, *each.operation.operands[1:]])})"
    sign, other = ("", "-") if each.factor > 0 else ("-", "")
    return error(
        Code.DATA_VALUE,
        f"the targets of `{each.name}` and `{witness}` disagree in sign: the spec makes "
        f"`{each.name}` follow `{sign}{call}`, and the data follows `{other}{call}`",
        Span(feed.dataset.path),
        f"write `{other}{call}`, or correct the sign in the data",
    )
