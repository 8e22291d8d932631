"""Drawn tasks for `gdlc discover`: a random function, averaged over a planted group or over none.

The groups act here by plain numpy, so that nothing is shared with what is measured.
"""

from dataclasses import dataclass

import numpy as np


@dataclass
class Task:
    """`spec` has `{}` where lines go, and `lines` generate the planted group."""

    kind: str
    spec: str
    lines: list
    arrays: dict


def random_function(random, inputs, outputs=1, hidden=12):
    """A sum of plane waves with random phases, so neither odd nor even, nor nearly linear."""
    weights = random.normal(size=(inputs, hidden)) * 1.3 / inputs**0.5
    biases, heads = random.uniform(0, 2 * np.pi, hidden), random.normal(size=(hidden, outputs))
    return lambda x: np.cos(x.reshape(len(x), -1) @ weights + biases) @ heads


def closure(generators):
    found = [np.eye(len(generators[0]))]
    seen = {found[0].round(6).tobytes()}
    for known in found:
        for image in (generator @ known for generator in generators):
            if (key := (image.round(6) + 0.0).tobytes()) not in seen:
                seen.add(key)
                found.append(image)
    return found


def averaged(random, x, generators, outputs=1):
    """The mean of `g^-1 f(g x)`. A generator is a matrix on the inputs and then the outputs."""
    x = x.reshape(len(x), -1)
    f, size = random_function(random, x.shape[1], outputs), x.shape[1]
    group = closure(generators or [np.eye(size + outputs)])
    return sum(f(x @ g[:size, :size].T) @ g[size:, size:] for g in group) / len(group)


def permutation(size, *cycles, negated=()):
    matrix = np.eye(size)
    for cycle in cycles:
        matrix[:, cycle] = matrix[:, np.roll(cycle, -1)]
    matrix[:, list(negated)] *= -1
    return matrix


def beside(*blocks):
    matrix, start = np.zeros((sum(map(len, blocks)),) * 2), 0
    for block in blocks:
        matrix[start : start + len(block), start : start + len(block)] = block
        start += len(block)
    return matrix


def labelled(random, y, classes=None):
    """The type of an output, and `y` as numbers or classes: exact, or with noise."""
    y = (y - y.mean()) / y.std()
    is_noisy = random.random() < 0.5
    if not (random.random() < 0.35 if classes is None else classes):
        return "scalar", y + is_noisy * random.choice([0.05, 0.2]) * random.normal(size=y.shape)
    count = int(random.integers(2, 4))
    y = np.searchsorted(np.quantile(y, np.arange(1, count) / count), y)
    wrong = is_noisy & (random.random(y.shape) < 0.05)
    return f"category({count})", np.where(wrong, random.integers(count, size=y.shape), y)


def numbers(random, *shape):
    """Evenly spread, or with more data on one side."""
    x = random.normal(size=shape) if random.random() < 0.6 else random.uniform(-1.7, 1.7, shape)
    if random.random() < 0.25:
        x = x[np.argsort(random.gumbel(size=len(x)) + 0.7 * x.reshape(len(x), -1)[:, 0])]
        return random.permutation(x[len(x) // 3 :])
    return x[: len(x) - len(x) // 3]


def _line(domain, cycles, negated=()):
    moves = [f"cycle({domain}, {', '.join(map(str, cycles))})"] if cycles else []
    return " & ".join(moves + [f"negate(x, at={list(negated)})"] * bool(negated))


def on_labels(random, count, planted):
    size = int(random.integers(4, 9))
    a = random.permutation(size).tolist()
    ring = a[: int(random.integers(3, min(size, 6) + 1))]
    mirrored = [[ring[i], ring[-1 - i]] for i in range(len(ring) // 2)]
    groups = [
        [([ring], [])],
        [([ring], []), (mirrored, [])],
        [([a[:2]], []), ([a[:3]], [])],
        [([a[:2], a[2:4]], [])],
        [([a[:2]], []), ([a[2:4]], [])],
        [([a[:2], a[2:4]], a[4:5])],
        [([], a[:2])],
        [([a[:3]], []), ([a[1:4]], [])],
    ]
    group = groups[random.integers(len(groups))] if planted else []
    x = numbers(random, count, size)
    moves = [beside(permutation(size, *c, negated=n), np.eye(1)) for c, n in group]
    kind, y = labelled(random, averaged(random, x, moves)[:, 0])
    spec = f"domain L = labels({size}) {{}} input x: scalar on L output y: {kind}"
    return spec, [_line("L", *each) for each in group], {"x": x, "y": y}


def policy(random, count, planted):
    size, actions = int(random.integers(6, 13)), int(random.integers(2, 6))
    a, pairs = random.permutation(size).tolist(), int(random.integers(2, size // 2))
    cycles, negated = [a[2 * i : 2 * i + 2] for i in range(pairs)], a[2 * pairs :][:1]
    swaps, last = [[0, 1], [2, 3]][: actions // 2], [actions - 1] * (actions % 2)
    move = beside(
        permutation(size, *cycles, negated=negated), permutation(actions, *swaps, negated=last)
    )
    x = numbers(random, count, size)
    y = averaged(random, x, [move] * planted, actions)
    y = y + 0.05 * y.std(0).mean() * random.normal(size=y.shape)
    line = f"{_line('L', cycles, negated)} & {_line('A', swaps, last).replace('(x', '(y')}"
    spec = (
        f"domain L = labels({size}) domain A = labels({actions}) {{}} input x: scalar on L "
        "output y: scalar on A locality whole = everywhere(L, A)"
    )
    return spec, [line] * planted, {"x": x, "y": y}


def board(random, count, planted):
    side, is_marks = int(random.integers(3, 5)), random.random() < 0.5
    cells = np.arange(side**2).reshape(side, side)
    moves = {
        "rotate(B)": np.rot90(cells),
        "mirror(B)": cells[:, ::-1],
        "mirror(B, axis=0)": cells[::-1],
        "rotate(B, order=2)": cells[::-1, ::-1],
        "transpose(B)": cells.T,
    }
    groups = [[0], [0, 1], [1], [1, 2], [3], [4]]
    lines = [list(moves)[i] for i in groups[random.integers(len(groups))]] if planted else []
    x = numbers(random, count, side, side)
    values, kind = x, "scalar"
    if is_marks:
        x, kind = np.digitize(x, [-0.5, 0.5]), "category(3)"
        values = np.array([-1.3, 0.2, 1.0])[x] + 0.6 * (x == 1)
    generators = [beside(np.eye(side**2)[moves[line].ravel()], np.eye(1)) for line in lines]
    output, y = labelled(random, averaged(random, values, generators)[:, 0])
    spec = f"domain B = grid({side}, {side}) {{}} input x: {kind} on B output y: {output}"
    return spec, lines, {"x": x, "y": y}


def words(random, count, planted):
    size, letters = int(random.integers(4, 7)), int(random.integers(3, 5))
    x = random.integers(letters, size=(2 * count // 3, size))
    swaps = [[0, letters - 1], *[[1, 2]] * (letters == 4)]
    swap, cycle = permutation(letters, *swaps), f"cycle(V, {', '.join(map(str, swaps))})"
    groups = [
        (f"mirror(P) & {cycle}", np.kron(np.eye(size)[::-1], swap)),
        (cycle, np.kron(np.eye(size), swap)),
        ("mirror(P)", np.kron(np.eye(size)[::-1], np.eye(letters))),
    ]
    group = [groups[random.integers(len(groups))]] * planted
    marks = (np.eye(letters)[x] - 1 / letters) * letters**0.5
    kind, y = labelled(
        random, averaged(random, marks, [beside(g, np.eye(1)) for _, g in group])[:, 0]
    )
    spec = (
        f"domain P = grid({size}) domain V = labels({letters}) {{}} "
        f"input x: category(V) on P output y: {kind}"
    )
    return spec, [line for line, _ in group], {"x": x, "y": y}


def in_space(random, count, planted):
    size = int(random.integers(2, 4))
    x = numbers(random, count, 2, size)
    p, q = x[:, 0], x[:, 1]
    dots = [(a[:, :2] * b[:, :2]).sum(1) - (a is b) * 2 for a, b in ((p, p), (p, q), (q, q))]
    area, heights = p[:, 0] * q[:, 1] - p[:, 1] * q[:, 0], list(x[:, :, 2:].reshape(len(x), -1).T)
    whole = [(a * b).sum(1) - (a is b) * size for a, b in ((p, p), (p, q), (q, q))]
    order = int(random.integers(2, 5))
    cos, sin = np.cos(2 * np.pi / order), np.sin(2 * np.pi / order)
    turn = beside(np.array([[cos, -sin], [sin, cos]]), np.eye(size - 2))
    groups = [
        (["rotate(S)", "mirror(S)"], whole, []),
        (["rotate(S, plane=[0, 1])"], [*dots, area, *heights], []),
        (["rotate(S, plane=[0, 1])", "mirror(S, axis=0)"], [*dots, *heights], []),
        ([f"rotate(S, order={order})"], None, [turn]),
        (["mirror(S, axis=0)"], None, [permutation(size, negated=[0])]),
    ]
    lines, invariants, moves = groups[random.integers(len(groups))] if planted else ([], None, [])
    features = x if invariants is None else np.stack(invariants, 1) / 1.6
    moves = [beside(move, move, np.eye(1)) for move in moves]
    kind, y = labelled(random, averaged(random, features, moves)[:, 0])
    spec = f"domain S = space({size}) {{}} input x: vector(S)[2] output y: {kind}"
    return spec, lines, {"x": x, "y": y}


def on_line(random, count, planted):
    period = float(random.choice([0.5, 1.5, 2, 3, 7, 2 * np.pi]))
    x = random.uniform(-1, 1, (2 * count // 3, 1)) * period * random.uniform(3, 8)
    angles = 2 * np.pi * x / period
    if not planted:  # a wave whose length drifts
        angles = angles * (1 + 0.3 * x / np.abs(x).max())
    waves = [
        random.uniform(0.5, 1) / k * np.cos(k * angles + random.uniform(0, 7)) for k in (1, 2, 3)
    ]
    kind, y = labelled(random, sum(waves)[:, 0])
    spec = f"domain S = space(1) {{}} input x: point(S) output y: {kind}"
    return spec, [f"translate(S, by=[{period}])"] * planted, {"x": x, "y": y}


def rare_class(random, count, planted):
    """All orders leave the common classes alone. A class of 2 % keeps one swap, or none."""
    size = int(random.integers(3, 5))
    x = random.normal(size=(count, size))
    sizes = np.tanh(x + random.normal()).sum(1)
    y = (sizes > np.median(sizes)).astype(int)
    weights = random.permutation([1.0, -1.0, 0.0, 0.5][:size])
    if planted:
        weights = np.array([1.0, 1.0, -1.0, 0.0][:size])
    rare = (x + 0.3 * np.abs(x)) @ weights
    y[rare > np.quantile(rare, 0.98)] = 2
    spec = f"domain L = labels({size}) {{}} input x: scalar on L output y: category(3)"
    return spec, ["cycle(L, [0, 1])"] * planted, {"x": x, "y": y}


KINDS = (on_labels, policy, board, words, in_space, on_labels, on_line, in_space, rare_class)


def draw(seed, planted):
    random = np.random.default_rng([seed, planted])
    kind = KINDS[seed % len(KINDS)]
    spec, lines, arrays = kind(random, int(random.integers(3000, 6000)), planted)
    return Task(kind.__name__, spec, lines, arrays)
