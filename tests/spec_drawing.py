"""Random specs that mix the whole language."""

FINITE_PARTS = [
    # (declarations, axes that fields can be on, types beyond the plain ones)
    ([], [], []),
    ([], [], []),
    (["domain L = labels(3)"], ["L"], ["category(L)"]),
    (["domain L = labels(5)", "symmetry permute(L)"], ["L"], ["category(L)"]),
    (["domain L = labels(3)", "symmetry permute(L)"], ["L"], ["category(L)"]),
    (["domain L = labels(4)", "symmetry shift(L)"], ["L"], ["category(L)"]),
    (
        ["domain L = labels(4)", "symmetry shift(L)", "symmetry cycle(L, [1, 3]) & negate(x0)"],
        ["L"],
        ["category(L)"],
    ),
    (
        [
            "domain L = labels(3)",
            "domain M = labels(2)",
            "symmetry permute(L)",
            "symmetry shift(M)",
        ],
        ["L", "M"],
        ["category(L)", "category(M)"],
    ),
    (
        ["domain L = labels(6)", "symmetry cycle(L, [0, 1, 2])", "symmetry cycle(L, range(1, 6))"],
        ["L"],
        ["category(L)"],
    ),
    (
        ["domain G = grid(2, 2)", "symmetry rotate(G)", "symmetry mirror(G, axis=0)"],
        ["G"],
        ["vector(G)", "pseudoscalar(G)", "category(G)", "tensor(G, 2)"],
    ),
    (
        ["domain G = grid(3, 2, wrap=true)", "domain L = labels(2)", "symmetry shift(G)"],
        ["G", "L"],
        ["vector(G)"],
    ),
    (
        ["domain S = space(2)", "domain L = labels(3)", "symmetry rotate(S, order=3) & shift(L)"],
        ["L"],
        ["vector(S)", "point(S)", "tensor(S, 2, symmetric=true)"],
    ),
    (
        ["domain S = space(2)", "symmetry matrix(S, [[0, -1], [1, -1]])"],
        [],
        ["vector(S)", "tensor(S, 2)"],
    ),
    (
        ["domain S = space(3)", "symmetry mirror(S)", "symmetry rotate(S, order=2, plane=[1, 2])"],
        [],
        ["vector(S)", "pseudovector(S)", "pseudoscalar(S)"],
    ),
    (
        ["domain S = space(2)", "domain L = labels(2)", "symmetry translate(S, by=[1, 0.5])"],
        ["L"],
        ["point(S)", "point(S)", "vector(S)"],
    ),
    (
        ["domain S = space(2)", "symmetry translate(S, by=[2, 0])", "symmetry rotate(S, order=6)"],
        [],
        ["point(S)", "point(S)", "vector(S)"],
    ),
    (
        ["domain S = space(2)", "symmetry translate(S, by=[1, 0]) & mirror(S) & negate(x0)"],
        [],
        ["point(S)", "point(S)", "vector(S)"],
    ),
    (
        [
            "domain S = space(3)",
            "domain L = labels(3)",
            "symmetry translate(S, by=[0, 0, 0.5]) & rotate(S, order=3) & shift(L)",
            "symmetry translate(S, by=[1, 0, 0])",
        ],
        ["L"],
        ["point(S)", "point(S)", "vector(S)", "category(L)"],
    ),
]
TURNED = ["vector(G)", "pseudoscalar(G)", "tensor(G, 2, symmetric=true)", "category(G)"]
GRID_PARTS = [
    (["domain G = grid(5, 4)"], ["G"], TURNED),
    (["domain G = grid(5, 5)", "symmetry rotate(G)"], ["G"], TURNED),
    (["domain G = grid(dims=2)", "symmetry rotate(G)", "symmetry mirror(G)"], ["G"], TURNED),
    (["domain G = grid(dims=2)", "symmetry shift(G, by=2)", "symmetry rotate(G)"], ["G"], TURNED),
    (["domain G = grid(6, 5)", "symmetry shift(G)", "symmetry mirror(G)"], ["G"], TURNED),
    (["domain G = grid(dims=3)", "symmetry rotate(G)"], ["G"], ["vector(G)", "pseudovector(G)"]),
    (
        ["domain G = grid(6, 6, wrap=true)", "symmetry shift(G, by=2)", "symmetry transpose(G)"],
        ["G"],
        TURNED,
    ),
    (
        ["domain G = grid(dims=1, wrap=true)", "symmetry shift(G, by=2)", "symmetry mirror(G)"],
        ["G"],
        ["vector(G)", "category(G)"],
    ),
    (
        ["domain G = grid(7, 7)", "symmetry shift(G)", "symmetry approx(rotate(G, order=8))"],
        ["G"],
        TURNED,
    ),
    (["domain G = grid(dims=2)", "symmetry approx(rotate(G, order=6))"], ["G"], TURNED),
    (
        [
            "domain G = grid(dims=1)",
            "domain A = labels(3)",
            "symmetry shift(G)",
            "symmetry mirror(G) & cycle(A, [0, 1]) & negate(x0)",
        ],
        ["G", "A"],
        ["vector(G)", "category(A)"],
    ),
    (
        [
            "domain G = grid(4, 3)",
            "domain L = labels(3)",
            "symmetry permute(L)",
            "symmetry mirror(G)",
        ],
        ["G", "L"],
        ["vector(G)", "category(L)", "category(G)"],
    ),
    (
        ["domain G = grid(12, wrap=true)", "domain L = labels(3)", "symmetry shift(G) & shift(L)"],
        ["G", "L"],
        ["category(L)"],
    ),
    (
        ["domain G = grid(dims=1)", "symmetry shift(G, by=2) & negate(x0)", "symmetry mirror(G)"],
        ["G"],
        ["vector(G)"],
    ),
]
SPATIAL = ["point(S)", "vector(S)", "vector(S)", "pseudoscalar(S)", "tensor(S, 2, symmetric=true)"]
SPACE = ["domain S = space(3)", "symmetry rotate(S)"]
FLOWING_PARTS = [
    ([*SPACE, "symmetry translate(S)", "symmetry mirror(S)"], [], [*SPATIAL, "pseudovector(S)"]),
    ([*SPACE, "symmetry translate(S)"], [], [*SPATIAL, "tensor(S, 3)"]),
    ([*SPACE, "domain L = labels(3)", "symmetry permute(L)"], ["L"], [*SPATIAL, "category(L)"]),
    (
        [*SPACE, "domain L = labels(2)", "symmetry mirror(S) & shift(L) & negate(x0)"],
        ["L"],
        [*SPATIAL, "category(L)"],
    ),
    ([*SPACE, "domain G = grid(3, 3)", "symmetry rotate(G)"], ["G"], [*SPATIAL, "vector(G)"]),
    (["domain S = space(2)", "symmetry rotate(S)", "symmetry mirror(S)"], [], SPATIAL),
    (["domain S = space(2)", "symmetry translate(S)", "symmetry rotate(S, order=3)"], [], SPATIAL),
    (["domain S = space(3)", "symmetry translate(S)"], [], SPATIAL),
    (
        [
            "domain S = space(3)",
            "symmetry rotate(S, plane=[0, 1])",
            "symmetry translate(S, by=[0, 0, 2])",
            "symmetry mirror(S)",
        ],
        [],
        SPATIAL,
    ),
    (["domain S = space(1, 3)", "symmetry rotate(S)", "symmetry boost(S)"], [], SPATIAL),
    (
        [
            "domain S = space(2)",
            "symmetry flow(S, [[0, 1], [0, 0]])",
            "symmetry flow(S, [[0, 0], [1, 0]])",
        ],
        [],
        SPATIAL,
    ),
]
SPECTRA = [
    "spectrum(e)",
    "spectrum(e, weights=w, degree=3)",
    'spectrum(e, weights=w, mass=m, filter="rational")',
    'spectrum(e, mass=m, filter="rational", degree=1, iterations=4)',
    "spectrum(e, mass=m, bound=50)",
]
WEIGHED = ["domain e = edges(a)", "input w: scalar on e", "input m: scalar on a"]
STRUCTURES = [
    # (declarations, rows, localities)
    ([], [], []),
    (["domain a = set()"], ["a"], ["everywhere(a)"]),
    (["domain a = set()", "domain e = edges(a)"], ["a", "a", "e"], ["along(e)", "everywhere(a)"]),
    (
        ["domain a = set()", "domain b = set()", "domain e = edges(a, b)", "domain f = edges(a)"],
        ["a", "a", "b", "e", "f"],
        ["along(e)", "along(e, f)", "everywhere(a, b)"],
    ),
    (
        ["domain p = set()", "domain a = set(within=p)", "domain e = edges(a)"],
        ["a", "a", "p", "e"],
        ["along(e)", "everywhere(a, within=p)", "everywhere(p)"],
    ),
    (["domain a = set()", *WEIGHED], ["a", "a", "e"], [*SPECTRA, "[along(e), spectrum(e)]"]),
    (["domain p = set()", "domain a = set(within=p)", *WEIGHED], ["a", "a", "p"], SPECTRA),
]


def _options(rng, localities):
    options = [f"depth={rng.randint(1, 2)}", f"width={rng.choice([4, 8])}"]
    if localities and rng.random() < 0.8:
        options.append(f"within={rng.choice(localities)}")
    message = rng.choice(["mlp", "linear", "attention"])
    options.append(f'message="{message}"')
    if message != "attention" and rng.random() < 0.5:
        options.append(f'aggregate="{rng.choice(["sum", "mean", "max"])}"')
    options.append(f'activation="{rng.choice(["silu", "gelu", "tanh"])}"')
    options.append(f'norm="{rng.choice(["layer", "rms", "none"])}"')
    return options


def _model(lines):
    return "model Drawn {\n  " + "\n  ".join(lines) + "\n}\n"


def _on(domains):
    return f" on {', '.join(domains)}" if domains else ""


def _declared(kind, on, rng):
    """A cell of a grid is seldom named at each of its cells."""
    rarely = kind.startswith("category(G") and rng.random() < 0.8
    return kind + _on([name for name in on if name != "G" or not rarely])


def valid_spec(rng):
    """A spec that must compile: each output is on domains, and of a type, that an input has."""
    finite, axes, types = rng.choice(FINITE_PARTS)
    structure, rows, localities = rng.choice(STRUCTURES)
    localities = localities + [f"everywhere({axis})" for axis in axes]
    site = [*rows[:1], *rng.sample(axes, min(len(axes), 1))]
    kind = rng.choice([t for t in types if not t.startswith("point")] or ["scalar[2]"])
    lines = [*finite, *structure, f"input x0: scalar[2]{_on(site)}", f"input x1: {kind}{_on(site)}"]
    lines.append(f"input x2: category(3){_on(rng.sample(rows, min(len(rows), 1)))}")
    if rng.random() < 0.3:
        lines += [f"locality near = {where}" for where in localities[:1]]
        lines += [f"output y: {kind}{_on(site)}", "output z: category(2)"]
        return _model(lines)
    lines.append(f"stage h = local(x0, x1, x2, {', '.join(_options(rng, localities))})")
    lines.append(f"output y: {kind}{_on(site)} = {rng.choice(['h', 'local(h, width=8)'])}")
    if site:
        over = [*site, *(["p"] if "p" in rows else [])]
        by = rng.choice(["sum", "mean", "max", "attention"])
        lines.append(f'output z: scalar = local(pool(h, over=[{", ".join(over)}], by="{by}"))')
    return _model(lines)


def wild_spec(rng, parts=FINITE_PARTS):
    """A spec that parses, and may well be refused."""
    (finite, axes, types), on_grid = rng.choice(parts), parts is GRID_PARTS
    structure, rows, localities = rng.choice(STRUCTURES + [STRUCTURES[0]] * 5 * on_grid)
    localities = localities + [f"everywhere({axis})" for axis in axes]
    if on_grid:
        window = f"window(G, {rng.choice([1, 2, 3, 3, 3, 3])})"
        localities += [*[window] * 3, *(f"[{window}, {each}]" for each in localities)]
    if finite[:2] == ["domain L = labels(4)", "symmetry shift(L)"]:
        localities.append("along(L, [[0, 1], [1, 2], [2, 3], [3, 0]])")
    lines, fields, sites = [*finite, *structure], [], []

    def site():
        if sites and rng.random() < 0.5:
            return rng.choice(sites)
        chosen = [rng.choice(axes) for _ in range(rng.choice([0, 1, 1, 1, 2]))] if axes else []
        if on_grid:
            chosen = [axis for axis in chosen if axis != "G"] + ["G"] * (
                not sites or rng.random() < 0.6
            )
        sites.append([*([rng.choice(rows)] if rows and rng.random() < 0.8 else []), *chosen])
        return sites[-1]

    def kind():
        return rng.choice(["scalar", "category(3)", *types]) + rng.choice(["", "", "[2]"])

    def expression(depth):
        if depth == 0 or rng.random() < 0.15:
            return rng.choice(fields[-3:])
        x, choice = expression(depth - 1), rng.random()
        operands = ", ".join([x, *rng.sample(fields, rng.randint(0, len(fields)))])
        if on_grid and rng.random() < 0.25:
            how = rng.choice(["sum", "mean", "max", "attention"])
            coarse = f'coarsen({x}, by={rng.choice([2, 2, 3])}, aggregate="{how}")'
            return rng.choice([coarse, f"refine(local({coarse}, within=window(G, 3), width=4))"])
        if choice < 0.45:
            method = ['method="average"'] * (rng.random() < 0.15)
            options = _options(rng, localities) + method + ["order=2"] * (rng.random() < 0.15)
            if rng.random() < 0.2:
                options = [o for o in options if not o.startswith(("message", "aggregate"))]
                options.append(f"lipschitz={rng.choice([0.5, 3])}")
            return f"local({operands}, {', '.join(options)})"
        if choice < 0.6:
            within = f", within={rng.choice(localities)}" if localities else ""
            return f"linear({operands}, width=8{within * rng.randint(0, 1)})"
        if choice < 0.67:
            return f'external("block{rng.randint(0, 99)}", {x}, width={rng.choice([3, 8])})'
        if choice < 0.74:
            return rng.choice([f"-{x}", f"2 * {x} - local({x}, width=8)", f"({x} + {x}) / 2"])
        if choice < 0.82 and "p" in rows:
            return rng.choice([f"coarsen({x}, to=p)", f"refine(local(coarsen({x}, to=p)))"])
        over = list(dict.fromkeys(rng.choice(sites)))
        by = rng.choice(["sum", "mean", "max", "attention"])
        over = rng.sample(over, rng.randint(1, len(over))) if over else []
        return f'pool({x}, over=[{", ".join(over)}], by="{by}")' if over else x

    for i in range(rng.randint(1, 3)):
        lines.append(f"input x{i}: {_declared(kind() if i else 'scalar', site(), rng)}")
        fields.append(f"x{i}")
    if parts is FLOWING_PARTS:
        on = ["a"] * ("a" in rows)
        lines.append(f"input at: point(S){_on(on)}")
        fields.append("at")
        sites.append(on)
        if on:
            lines.append("input cell: vector(S)[2]" if "space(2)" in finite[0] else "")
            localities += ["radius(at, 2)", "radius(at, 2)", "nearest(at, 2)"]
            localities += ["radius(at, 1.5, cell=cell)"] * bool(lines[-1])
        if rng.random() < 0.3:
            inner = f"local({', '.join(fields)}, {', '.join(_options(rng, localities))})"
            lines.append(f"output energy: scalar{_on(on)} = {inner}")
            lines.append(f"output pull: vector(S){_on(on)} = -gradient(energy, at)")
    if "L" in axes and "L" in sites[0] and rng.random() < 0.2:
        lines.append("symmetry negate(x0, at=[0])")
    if localities and rng.random() < 0.5:
        lines.append(f"locality near = {rng.choice([w for w in localities if w[0] != '['])}")
    for i in range(rng.randint(0, 2)):
        lines.append(f"stage h{i} = {expression(2)}")
        fields.append(f"h{i}")
    for i in range(rng.randint(1, 2)):
        typed, on = kind(), site()
        if typed.startswith("category(G") and rng.random() < 0.8:
            on = [name for name in on if name != "G"]
        if typed.startswith("category") and rng.random() < 0.4:
            options = ', extra=["pass"]' * rng.randint(0, 1)
            if typed[9].isalpha() and rng.random() < 0.6:
                lines.append(f"input legal{i}: scalar{_on([*on, typed[9]])}")
                options += f", mask=legal{i}"
            typed = typed.replace(")", options + ")")
        lines.append(
            f"output y{i}: {typed}{_on(on)}" + f" = {expression(2)}" * (rng.random() < 0.7)
        )
    return _model(lines)
