"""The search for continuous families on a space.

First come those that have a name. The rest are the null space of the probe's rates of change along
all affine flows, as in LieGG, with the outputs moving too.
"""

import itertools
from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import eigh, expm, null_space, qr

from gdldsl.algebra import lie
from gdldsl.blueprint.domains import Space
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.moves import Boost, Flow, Move, Rotate, Symmetry, Translate
from gdldsl.data.arrays import Array
from gdldsl.studies.discovery.candidates import Candidate, affine
from gdldsl.studies.discovery.gradients import labelled_slopes
from gdldsl.studies.discovery.opening import frame_of
from gdldsl.studies.discovery.search import Search

MOST_DIMENSIONS = 6  # beyond these, only whole families are tried
TIME = 0.03  # of a central difference
STILL = 0.04  # the rate of a flow that is worth judging, as a share of the mean
ROUNDINGS = (1, 2, 10, 100, 1000)  # denominators


def search_flows(search: Search, name: str) -> None:
    space = search.opened.blueprint.domains[name]
    assert isinstance(space, Space)
    size, signs = space.dimensions, space.signs
    has_points = any(f.typed.type == Point(space=name) for f in search.opened.blueprint.inputs)
    if has_points:
        search.try_usual(Translate(domain=name))
    planes = list(itertools.combinations(range(size), 2))
    turns: list[Move] = [Rotate(domain=name, plane=p) for p in planes if signs[p[0]] == signs[p[1]]]
    boosts = [_line(name, flow).moves[0] for flow in search.candidates.flows(Boost(domain=name))]
    for whole, each in ((Rotate(domain=name), turns), (Boost(domain=name), boosts)):
        if each and not search.try_usual(whole) and len(each) > 1 and size <= MOST_DIMENSIONS:
            for move in each:
                search.try_usual(move)
            search.settle(whole, each)
    if size > MOST_DIMENSIONS or not (moments := _moments(search, name, size)):
        return
    units = np.eye((size + 1) ** 2)[: size * (size + 1)].reshape(-1, size + 1, size + 1)
    slides, linear = units[size :: size + 1], np.delete(units, np.s_[size :: size + 1], 0)
    named = (search.candidates.flows(call(domain=name)) for call in (Rotate, Boost))
    rigid = np.concatenate([*named])
    for basis in (slides, rigid, linear, units) if has_points else (rigid, linear):
        _fit(search, name, basis, *moments)


def known_flows(search: Search, name: str) -> Array:
    """[count, n + 1, n + 1]: the generators that are kept, and those that they bring with them."""
    size, domains = search.opened.domains.dimensions(name), search.opened.domains
    families = (entry.candidate.flows for entry in search.kept if entry.candidate.flows)
    closed = np.array(lie.motions(search.lines, domains, name).flows).reshape(-1, size, size)
    own = (flows for space, flows in families if space == name)
    return np.concatenate([np.pad(closed, ((0, 0), (0, 1), (0, 1))), *own])


def _line(name: str, flow: Array) -> Symmetry:
    rows = tuple(map(tuple, (flow[:-1, :-1] + 0.0).tolist()))
    return Symmetry(moves=(Flow(domain=name, rows=rows),))


def _moments(search: Search, name: str, size: int) -> tuple[Array, Array] | None:
    """Quadratic forms on affine generators: how fast the results change, and the inputs."""
    pool, probe, count = search.pool, search.baseline.probe, (size + 1) ** 2
    units = np.eye(count).reshape(-1, size + 1, size + 1)[: size * (size + 1)]
    labelled = labelled_slopes(pool, pool.searched, name, units)
    if not (labelled or search.judge.has_skill):
        return None
    search.tell(f"fitting flows of `{name}`")
    rates, speeds = [], []
    moved = [field.name for field in pool.opened.blueprint.inputs if frame_of(field) == name]
    for unit in units:
        time = TIME * (search.candidates.spread(name) if unit[:, -1].any() else 1)
        ends = Candidate("", [affine(name, expm(sign * time * unit)) for sign in (1, -1)])
        changes, steps = [torch.zeros(0)], []
        for chunk in pool.searched:
            ahead, behind = (ends.moved(end, chunk.batch) for end in (0, 1))
            steps += [(ahead.fields[own] - behind.fields[own]).flatten() for own in moved]
            if not labelled:
                a, b = (ends.back(n, x, probe(x, 0)) for n, x in enumerate((ahead, behind)))
                changes += [pool.scaled(own, y - b[own]).flatten() for own, y in a.items()]
        rates.append(torch.cat(changes).numpy() / time)
        speeds.append(torch.cat(steps).numpy() / time)
    factors = labelled[0].T if labelled else np.array(rates), np.array(speeds)
    changing, moving = (np.pad(x @ x.T, (0, size + 1)) for x in factors)
    return changing * moving.trace() / max(changing.trace(), 1e-300), moving


def _fit(search: Search, name: str, basis: Array, changing: Array, moving: Array) -> None:
    """Judges the stillest flows within `basis` that are not known, with the roundest entries."""
    if not len(basis):
        return
    flat = basis.reshape(len(basis), -1)
    flat = flat / np.abs(flat).max(1, keepdims=True)
    known = known_flows(search, name).reshape(-1, flat.shape[1])
    # Combinations of the basis that lie in the known span, and then all that are across those.
    inside = null_space(np.concatenate([flat, known]).T, 1e-6)[: len(flat)]
    across = null_space(inside.T, 1e-6) if inside.size else np.eye(len(flat))
    if not across.size:
        return
    rates, speeds = (flat @ form @ flat.T for form in (changing, moving))
    speeds = speeds + 1e-6 * speeds.trace() * np.eye(len(flat))
    values, vectors = eigh(across.T @ rates @ across, across.T @ speeds @ across)
    still = (across @ vectors[:, values < STILL]).T
    if not len(still) or len(still) == len(flat) > 1:
        return
    pivots = np.sort(qr(np.linalg.qr(still.T)[0].T, pivoting=True)[2][: len(still)])
    for fitted in np.linalg.solve(still[:, pivots], still):
        fitted = fitted / fitted[np.abs(fitted).argmax()]
        rounded = [np.round(fitted * denominator) / denominator for denominator in ROUNDINGS]
        own, *others = (c @ rates @ c / (c @ speeds @ c) for c in (fitted, *rounded))
        near = (c for c, rate in zip(rounded, others, strict=True) if rate <= 1.5 * own)
        for weights in (next(near, rounded[-1]), rounded[-1]):
            flow = (weights @ flat).reshape(basis.shape[1:])
            if _was_judged(search, name, flow):
                continue
            if search.consider(_candidate(search, name, flow), is_usual=False).holds:
                break


def _was_judged(search: Search, name: str, flow: Array) -> bool:
    families = (entry.candidate.flows for entry in search.entries.values() if entry.candidate.flows)
    singles = (own[0] for space, own in families if space == name and len(own) == 1)
    return any(np.allclose(each, flow) or np.allclose(each, -flow) for each in singles)


def _candidate(search: Search, name: str, flow: Array) -> Candidate:
    numbers = ", ".join(f"{x:g}" for x in flow[:-1, -1] + 0.0)
    if not flow[:-1, :-1].any():
        title = f"translations of `{name}` along [{numbers}]"
        obstacle = "`translate` takes all directions, or whole steps along one"
    elif flow[:-1, -1].any():
        title = f"the flow x' = {(flow[:-1, :-1] + 0.0).tolist()} x + [{numbers}] of `{name}`"
        obstacle = "a `flow` keeps the origin; move the data's origin to its centre"
    else:
        line = _line(name, flow)
        candidate = search.candidates.of_line(line)
        lines, domains = search.lines, search.opened.domains
        before, after = (lie.motions(own, domains, name).flows for own in (lines, [*lines, line]))
        if (flow * 2 == np.round(flow * 2)).all() or len(after) <= len(before) + 1:
            return candidate
        obstacle = (
            "its entries are fitted, so with the other flows it would generate a larger group"
        )
        return replace(candidate, line=None, obstacle=obstacle)
    return replace(search.candidates.of_flows(name, flow[None], title), obstacle=obstacle)
