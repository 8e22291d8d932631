"""Random specs that mix the whole language: each domain, move, locality and operation by itself.

Most of them compile, since the drawing keeps track of where each field is. The rest are refused.
"""

import random
import re
from collections import Counter
from typing import NamedTuple

# How often each domain is declared: the labels L and M, the grids G and H, the spaces S and T.
ALL_PARTS = {"L": 0.4, "M": 0.06, "G": 0.3, "H": 0.03, "S": 0.45, "T": 0.03}
FINITE_PARTS = {"L": 0.9, "M": 0.15}
GRID_PARTS = {"G": 1.0, "L": 0.2}
CONTINUOUS_PARTS = {"S": 1.0, "L": 0.15}

# Sets and edges, each with what it is made from.
STRUCTURES = [
    {},
    {},
    {"a": "set()"},
    {"a": "set()", "e": "edges(a, undirected=false)"},
    {"a": "set()", "e": "edges(a, undirected=true)"},
    {"a": "set()", "b": "set()", "e": "edges(a)", "f": "edges(a, b)"},
    {"p": "set()", "a": "set(within=p)", "e": "edges(a)"},
    {"q": "set()", "p": "set(within=q)", "a": "set(within=p)", "f": "edges(a, p)"},
]
EDGES = ("e", "f")

# For each kind of domain `D`: its declarations, each with groups that it can have. A move that
# starts with `*` is a family, which `&` cannot join.
RING = "[[0, 1], [1, 2], [2, 3], [3, 0]]"
LABELS = {
    "labels(2)": [[], ["shift(D)"], ["permute(D)"]],
    "labels(3)": [[], ["*permute(D)"], ["shift(D)"], ["cycle(D, [0, 1])"]],
    'labels(["u", "v", "w"])': [["*permute(D)"], ['cycle(D, ["u", "w"])']],
    "labels(4)": [
        ["shift(D)"],
        ["shift(D, by=2)"],
        ["shift(D)", "cycle(D, [1, 3])"],
        ["cycle(D, [0, 1], [2, 3])"],
    ],
    "labels(5)": [["*permute(D)"]],
    "labels(6)": [
        ["shift(D, by=2)"],
        ["shift(D)"],
        ["cycle(D, [0, 1, 2])", "cycle(D, range(1, 6))"],
    ],
}
ON_LINES = [[], [], ["shift(D)"], ["shift(D, by=2)"], ["mirror(D)"], ["shift(D)", "mirror(D)"]]
ON_RECTANGLES = [
    [],
    ["*shift(D)"],
    ["mirror(D, axis=0)"],
    ["rotate(D, order=2)"],
    ["*shift(D, by=2)", "mirror(D)"],
    ["*approx(shift(D))"],
]
ON_SQUARES = [
    *ON_RECTANGLES[:2],
    ["rotate(D)"],
    ["transpose(D)"],
    ["rotate(D)", "mirror(D)"],
    ["*shift(D, by=2)", "rotate(D)"],
    ["*shift(D)", "*approx(rotate(D, order=8))"],
    ["*approx(rotate(D, order=6))"],
]
ON_CHANNELS = [
    ["shift(D, axis=1)"],
    ["shift(D, axis=1, by=2)", "mirror(D, axis=0)"],
    ["shift(D, axis=0)", "mirror(D)"],
    ["*shift(D)"],
    ["*approx(shift(D, axis=-1))", "mirror(D)"],
    ["shift(D, axis=1) & mirror(D, axis=0)"],
]
GRIDS = {
    "grid(5)": ON_LINES,
    "grid(12, wrap=true)": ON_LINES,
    "grid(dims=1)": ON_LINES,
    "grid(dims=1, wrap=true)": ON_LINES,
    "grid(4, 3)": ON_RECTANGLES,
    "grid(4, 2, wrap=true)": ON_RECTANGLES,
    "grid(3, 3)": ON_SQUARES,
    "grid(4, 4, wrap=true)": ON_SQUARES,
    "grid(dims=2)": ON_SQUARES,
    "grid(2, 3, 3)": [["rotate(D, plane=[1, 2])"], ["transpose(D)", "mirror(D, axis=0)"]],
    "grid(dims=3)": [["*rotate(D)"], ["rotate(D, plane=[1, 2])", "shift(D, axis=0)"]],
    "grid(5, 4, wrap=[false, true])": ON_CHANNELS,
    "grid(dims=2, wrap=[false, true])": ON_CHANNELS[:-1],
}
ON_SPHERES = [
    [],
    ["shift(D, axis=1)"],
    ["shift(D, axis=1, by=2)", "mirror(D, axis=0)"],
    ["mirror(D)"],
    ["*approx(rotate(D))"],
    ["*approx(rotate(D))", "mirror(D)"],
]
SPHERES = [
    'sphere(3, 6, latitudes="centres")',
    'sphere(4, 4, latitudes="poles")',
    'sphere(latitudes="gauss")',
]
RIGID = ["*rotate(D)", "*translate(D)"]
SPACES = {
    "space(1)": [["mirror(D)"], ["translate(D, by=[3])"], ["*translate(D)", "mirror(D)"]],
    "space(2)": [
        [],
        RIGID,
        ["*rotate(D)", "mirror(D)"],
        ["rotate(D, order=3)", "*translate(D)"],
        ["rotate(D, order=4)", "mirror(D, axis=0)"],
        ["matrix(D, [[0, -1], [1, -1]])"],
        ["translate(D, by=[1, 0.5])"],
        ["translate(D, by=[2, 0])", "rotate(D, order=6)"],
        ["translate(D, by=[1, 0]) & mirror(D)"],
        ["*flow(D, [[0, 1], [0, 0]])", "*flow(D, [[0, 0], [1, 0]])"],
        ["*flow(D, [[0, -2], [2, 0]])", "*translate(D)"],
    ],
    "space(3)": [
        RIGID,
        [*RIGID, "mirror(D)"],
        [*RIGID, "mirror(D)"],
        ["*rotate(D)"],
        ["*rotate(D)", "mirror(D)"],
        ["*translate(D)"],
        ["mirror(D)", "rotate(D, order=2, plane=[1, 2])"],
        ["*rotate(D, plane=[0, 1])", "translate(D, by=[0, 0, 2])", "mirror(D)"],
        ["translate(D, by=[0, 0, 0.5]) & rotate(D, order=3)", "translate(D, by=[1, 0, 0])"],
    ],
    "space(1, 1)": [["*boost(D)"], ["*boost(D)", "*translate(D)", "mirror(D)"]],
    "space(1, 3)": [["*rotate(D)", "*boost(D)"]],
}
FRAMED = ["vector(D)"] * 3 + ["pseudovector(D)", "pseudoscalar(D)"]
FRAMED += ["tensor(D, 2)", "tensor(D, 2, symmetric=true)"]
AGGREGATES = ['"sum"', '"mean"', '"max"', '"attention"']
SPECTRA = [
    "",
    ", weights=w, degree=3",
    ', weights=w, mass=m, filter="rational"',
    ', mass=m, filter="rational", degree=1, iterations=4',
    ', laplacian="combinatorial", bound=50',
]
# Each is given so often, with one of these values.
OPTIONS = {
    "depth": (1.0, [1, 2, 2]),
    "message": (0.5, ['"mlp"', '"linear"', '"attention"']),
    "aggregate": (0.3, AGGREGATES[:3]),
    "activation": (0.3, ['"silu"', '"relu"', '"leaky_relu"', '"gelu"', '"tanh"']),
    "norm": (0.3, ['"layer"', '"rms"', '"none"']),
    "dropout": (0.1, [0.2]),
    "method": (0.1, ['"average"']),
    "degree": (0.15, [0, 1, 2]),
    "order": (0.1, [2]),
    "lipschitz": (0.08, [0.5, 3]),
}


FUNCTIONS = ["exp", "log", "softplus", "sigmoid", "tanh"]
UNCAPPED = ("message", "aggregate", "method", "order")

TRAINING = [
    'epochs = 2  batch_size = 8  optimizer = "soap"',
    "learning_rate = 0.01  weight_decay = 0.1  penalty = 0.1",
    "input_dropout = 0  self_training = false",
    'monitor = "OUTPUT/loss"  patience = 3  ensemble = 2',
    "split = 0  test_share = 0.3  valid_share = 0.3",
]
OF_CLASSES = ['OUTPUT_loss = "cross_entropy"', "OUTPUT_balance = true", "OUTPUT_weight = 2"]
OF_NUMBERS = [f'OUTPUT_loss = "{loss}"' for loss in ("squared", "absolute", "huber", "relative")]
SPLITS = ['split_by = "group"  hold_out = "smallest"', 'order_by = "date"', 'weight_by = "weight"']
FANOUTS = ["fanout = 2", 'fanout = "all"']
WHOLE_SETS = (
    r"everywhere\([abpq]|over=|to=p|radius|nearest|all_pairs|gradient|rational|order=2|lipschitz"
)
WHOLE_SETS += r"|output \w+: (?!.* on [aef])"


class Value(NamedTuple):
    """An expression, and about which products of domains it has parts on."""

    code: str
    sites: tuple[tuple[str, ...], ...]

    @property
    def domains(self):
        return list(dict.fromkeys(name for site in self.sites for name in site))


def wild_spec(rng: random.Random, parts=ALL_PARTS) -> str:
    """A spec that parses, and may be refused."""
    drawing = _Drawing(rng, parts, is_reckless=rng.random() < 0.2)
    drawing.anything()
    drawing.priors()
    drawing.all_pairs()
    drawing.absences()
    drawing.tables()
    drawing.files()
    drawing.series()
    drawing.training()
    return drawing.text()


def valid_spec(rng: random.Random) -> str:
    """A spec that must compile: an output is on domains, and of a type, that an input has."""
    parts = rng.choice([FINITE_PARTS, {"G": 0.5}, {"S": 0.5}])
    drawing = _Drawing(rng, parts | {"sphere": 0}, is_reckless=False)
    drawing.safe()
    return drawing.text()


def _on(site):
    return f" on {', '.join(site)}" if site else ""


class _Drawing:
    """If it `is_reckless`, it also writes what is known to be refused."""

    def __init__(self, rng, parts, is_reckless):
        self.rng, self.parts, self.is_reckless = rng, parts, is_reckless
        self.rows = rng.choice(STRUCTURES)
        self.domains, self.moves = dict(self.rows), []
        self.labels, self.grids = self.declare(LABELS, "LM"), self.declare(GRIDS, "GH")
        # Unless it is reckless, spheres get only what they take.
        self.flat = [n for n in self.grids if is_reckless or "sphere" not in self.domains[n]]
        self.spaces = self.declare(SPACES, "ST")
        stretches = any(word in "".join(self.moves) for word in ("boost", "flow", "matrix"))
        self.can_search = is_reckless or not stretches
        self.lines = [f"domain {name} = {call}" for name, call in self.domains.items()]
        self.fields, self.types, self.signed = [], [], []
        self.inputs()

    def anything(self):
        for i in range(self.rng.choice([0, 0, 1, 1, 2])):
            value = self.expression(2)
            self.lines.append(f"stage h{i} = {value.code}")
            self.fields.append(value._replace(code=f"h{i}"))
        for i in range(self.rng.choice([1, 1, 2])):
            self.output(f"y{i}")
        if self.chance(0.2):
            self.derivatives()
        if (edges := [name for name in EDGES if name in self.rows]) and self.chance(0.3):
            self.queries(self.rng.choice(edges))

    def priors(self):
        """It has a generator of its own, so that a seed keeps the rest of its model."""
        rng = random.Random("".join(self.lines))
        if not (self.spaces and self.rows and self.can_search) or rng.random() < 0.7:
            return
        near = f"radius(at{self.spaces[0]}, 1.5{rng.choice(['', ', cell=cell'])})"
        species = rng.choice(["element", '"C"'])
        energy = rng.choice(["eV", "meV", "hartree", "rydberg", "kcal/mol", "kJ/mol"])
        length = rng.choice(["angstrom", "bohr", "nm"])
        given = f'({species}, within={near}, energy_unit="{energy}", length_unit="{length}")'
        calls = rng.choice([["repulsion"], ["binding"], ["repulsion", "binding"]])
        core = " + ".join(call + given for call in calls)
        self.lines += [
            f"input element: category({rng.choice([[1, 8], ['H', 'Si']])}) on a".replace("'", '"'),
            f"output repelled: scalar on a = local(element, depth=1, width=4) + {core}",
        ]

    def all_pairs(self):
        """In place of some searches, likewise."""
        if random.Random(" ".join(self.lines)).random() < 0.3:
            self.lines = [re.sub(r"radius\((at.), 2\)", r"all_pairs(\1)", n) for n in self.lines]

    def absences(self):
        """Lets some inputs be absent, and some counted categories take their classes from data."""
        for i, line in enumerate(self.lines):
            if re.match(r"input x\d: scalar", line) and self.chance(0.1):
                line = line.replace("scalar", "scalar(missing=true)", 1)
            if re.match(r"input x\d: category", line) and self.chance(0.25):
                line = line.replace(")", ", missing=true)", 1)
            if re.match(r"\w+ [xy]\d: category\(3(\)|, missing)", line) and self.chance(0.25):
                line = line.replace(")", ", other=true)", 1)
            self.lines[i] = line

    def tables(self):
        """Related tables, where each field is on rows of theirs."""
        fields = re.findall(r"(?m)^(?:in|out)put (\w+): .*?(?: on (\w+)|$)", "\n".join(self.lines))
        if not all(rows in self.rows for _, rows in fields) or self.chance(0.5):
            return
        form = self.rng.choice(["", ", header=true", ', header=false, separator=";"'])
        form += ', encoding="latin-1"' * self.chance(0.5)
        sources = [f"{name} = {column}" for column, (name, _) in enumerate(fields, 2)]
        for name, call in self.rows.items():
            keys = "id=0" + ", parent=1" * ("within" in call)
            keys = keys if call.startswith("set") else "source=0, target=1"
            if not call.startswith("queries"):
                sources.append(f'{name} = table("{name}.csv", {keys}{form})')
        self.lines.append(f"data {{ {' '.join(sources)} }}")

    def files(self):
        """A table of SMILES or folders of pictures, where they can fill the domains."""
        calls = " ".join(self.domains.values())
        if (
            re.search(r"dims|sphere\(l", calls)
            or "queries" in calls
            or "data {" in "".join(self.lines)
        ):
            return
        if list(self.rows) == ["a", "e"]:
            self.lines.append('data { a = smiles("smiles") }')
        elif not self.rows and re.match(r"grid\(\d, \d(\)|, wrap)", self.domains.get("G", "")):
            self.lines += [
                "input photo: scalar on G  output region: category(2) on G = linear(photo)",
                'data { photo = images("image", resize=true)',
                '  region = images("label", resize=false, unlabelled=255) }',
            ]

    def series(self):
        """Beside the other fields, some of a table or a text, and edges from a matrix."""
        text = "".join(self.lines)
        if "data {" in text or "queries" in text or self.chance(0.75):
            return
        kind, series = self.rng.choice([("scalar", '"u.csv"'), ("category(3)", 'text("u.txt")')])
        header, regular = (self.rng.choice(["true", "false"]) for _ in range(2))
        has_matrix = "a" in self.rows
        self.lines += ["domain beside = edges(a)"] * has_matrix
        self.lines += [
            f"input lately: {kind}[2]  output soon: {kind} = linear(lately)",
            f"data {{ lately = frames({series}, [-1, 0], header={header}, regular={regular})",
            f"  soon = frames({series}, 1)" + '  beside = adjacency("e.csv")' * has_matrix + " }",
        ]

    def training(self):
        """It has a generator of its own, so that a seed keeps its model when options are added."""
        text = "\n".join(self.lines)
        rng, name = random.Random(text), re.search(r"output (\w+)", text)[1]
        is_category = f"output {name}: category" in text
        is_local = re.search(r"(along|spectrum)\([ef]", text) and not re.search(WHOLE_SETS, text)
        options = [each for each in TRAINING if rng.random() < 0.1]
        options += rng.sample(OF_CLASSES if is_category else OF_NUMBERS, rng.randint(0, 1))
        options += [rng.choice(SPLITS)] * (rng.random() < 0.2 and "frames" not in text)
        options += [rng.choice(FANOUTS)] * bool(is_local and rng.random() < 0.5)
        options += ["negatives = 2"] * ("queries" in text) + ["rollout = 1"] * ("frames" in text)
        if options:
            self.lines.append(f"train {{ {'  '.join(options).replace('OUTPUT', name)} }}")

    def safe(self):
        (site,) = self.fields[0].sites
        while (kind := self.kind(cells=False)).startswith("point"):
            pass
        self.add_input("like_y", kind, site)
        self.signed = self.fields[:1]
        h = self.local(
            *self.broadcast_to(self.fields[0]), without=("method", "order", "lipschitz", "degree")
        )
        self.lines.append(f"stage h = {h.code}")
        self.lines.append(
            f"output y: {kind}{_on(site)} = {self.rng.choice(['h', 'local(h, width=8)'])}"
        )
        self.lines.append(f"output z: category(2){_on(site[bool(self.rows) :])}")

    def text(self):
        self.symmetries()
        return "model Drawn {\n  " + "\n  ".join(self.lines) + "\n}\n"

    def chance(self, probability):
        return self.rng.random() < probability

    def some(self, items, least=0):
        return self.rng.sample(items, self.rng.randint(min(least, len(items)), len(items)))

    def declare(self, choices, names):
        names = [name for name in names if self.chance(self.parts.get(name, 0))]
        for name in names:
            self.domains[name], groups = self.rng.choice(list(choices.items()))
            moves = self.rng.choice(groups)
            # Its own generator leaves the other specs of each seed as they are.
            own = random.Random(f"{self.domains} {self.moves} {moves}")
            if choices is GRIDS and own.random() < self.parts.get("sphere", 0.15):
                self.domains[name], moves = own.choice(SPHERES), own.choice(ON_SPHERES)
            self.moves += [m.replace("(D", f"({name}") for m in moves]
        return names

    def symmetries(self):
        """Single moves of different domains may happen together, and may negate fields."""
        lines = []
        for move in self.moves:
            domain = move.partition("(")[2][0]
            open_lines = [
                line for line in lines if line[0][0] != "*" and f"({domain}" not in line[0]
            ]
            if move[0] != "*" and open_lines and self.chance(0.4):
                self.rng.choice(open_lines).append(move)
            else:
                lines.append([move])
        for line in [*lines, []]:
            if self.signed and "*" not in "".join(line) and self.chance(0.2 if line else 0.1):
                names = [field.code for field in self.signed[:1] + self.some(self.signed[1:])]
                own = [name for name in self.signed[0].sites[0] if name in self.labels]
                on_labels = len(own) == 1 and '"' not in self.domains[own[0]]
                at = on_labels and self.chance(0.4)
                line.append(f"negate({names[0]}, at=[0])" if at else f"negate({', '.join(names)})")
            if line:
                self.lines.append(f"symmetry {' & '.join(line).lstrip('*')}")
        if "a" in self.rows and self.chance(0.2):
            self.lines.append("symmetry permute(a)")

    def site(self, first=False):
        """The first input is on most that there is."""
        rows = [self.rng.choice(["a", *self.rows])] if self.rows and self.chance(0.85) else []
        axes = [name for name in self.labels if self.chance(0.8 if first else 0.4)]
        axes += axes[:1] * self.chance(0.1)
        grids = self.grids[:1] if first else self.some(self.grids)[:1]
        return (*(["a"] if first and self.rows else rows), *axes, *grids)

    def kind(self, cells):
        kinds = ["scalar", "scalar", "category(3)", 'category(["no", "yes"])']
        kinds += [f"category({name})" for name in (*self.labels, *self.flat * cells)]
        for frame in (*self.spaces, *self.spaces, *self.grids):
            kinds += [self.rng.choice(FRAMED).replace("D", frame) for _ in range(2)]
        kinds += [f"point({name})" for name in self.spaces * 2]
        return self.rng.choice(kinds) + "[2]" * self.chance(0.25)

    def add_input(self, name, kind, site):
        self.lines.append(f"input {name}: {kind}{_on(site)}")
        self.fields.append(Value(name, (site,)))
        self.types.append(kind)
        self.signed += self.fields[-1:] * (not kind.startswith(("category", "point")))

    def inputs(self):
        self.add_input("x0", "scalar[2]", self.site(first=True))
        for i in range(1, self.rng.randint(1, 3)):
            site = self.rng.choice(self.fields).sites[0] if self.chance(0.5) else self.site()
            cells = self.is_reckless or not set(site) & set(self.grids)
            self.add_input(f"x{i}", self.kind(cells), site)
        for space in self.spaces:
            self.add_input(f"at{space}", f"point({space})", ("a",) if self.rows else ())
        if self.spaces and self.rows:
            size = sum(int(digit) for digit in self.domains[self.spaces[0]] if digit.isdigit())
            self.lines.append(f"input cell: vector({self.spaces[0]})[{size}]")
        if "e" in self.rows:
            self.lines += ["input w: scalar on e", "input m: scalar on a"]

    def locality(self, domains):
        """One that suits fields on `domains`, if there is any."""
        found = [f"everywhere({name})" for name in domains if name not in EDGES]
        if len(found) > 1:
            found.append(f"everywhere({', '.join(n for n in domains if n not in EDGES)})")
        for name in domains:
            if name in self.grids and name not in self.flat:
                found += [f"spectrum({name}, modes={self.rng.choice([1, 2, 3])})"] * 4
                found += [self.box(name)] * (f"*approx(rotate({name}))" not in self.moves)
            elif name in self.grids:
                found += [
                    f"window({name}, {self.rng.choice([1, 3, 3, 3, 3 - self.is_reckless])})"
                ] * 4
                found += [self.box(name)] * 2 + self.pasts(name)
                found += (
                    [f"spectrum({name}, modes={self.rng.choice([1, 2, 3])})"]
                    * 2
                    * (self.is_reckless or self.has_modes(name))
                )
            if self.domains[name] == "labels(4)":
                found += [f"along({name}, {RING})"] * 2
        if set(domains) & set(self.rows):
            edges = [name for name in EDGES if name in self.rows]
            found += [f"along({', '.join(self.some(edges, 1))})" for _ in edges * 2]
            found += [f"spectrum(e{self.rng.choice(SPECTRA)})"] * 2 * ("e" in self.rows)
            found += ["everywhere(a, within=p)"] * ("p" in self.rows)
            for space in self.spaces[:1] * ("a" in domains and self.can_search):
                found += [f"radius(at{space}, 2)"] * 2 + [f"nearest(at{space}, 2)"]
                found.append(f"radius(at{space}, 1.5, cell=cell)")
        return self.rng.choice(found) if found else None

    def has_modes(self, grid):
        """Whether a spectrum can keep its moves."""
        moves = "".join(move for move in self.moves if f"({grid}" in move)
        is_torus = "wrap=true" in self.domains[grid] or f"shift({grid}, axis=1" in moves
        return "approx(rotate" not in moves and (is_torus or "shift" not in moves)

    def by_axis(self, grid, choices):
        """One of them for each axis. Axes that the moves turn into each other get the same."""
        sides = re.match(r"grid\((?:dims=(\d)|([\d, ]*\d))", self.domains[grid])
        count = int(sides[1] or sides[2].count(",") + 1) if sides else 2
        values = [self.rng.choice(choices) for _ in range(count)]
        moves = "".join(move for move in self.moves if f"({grid}" in move)
        if re.search("rotate|transpose", moves) and not self.is_reckless:
            alike = 2 if re.search("plane|transpose", moves) else len(values)
            values[-alike:] = values[-1:] * alike
        return values

    def box(self, grid):
        return (
            f"window({grid}, {self.by_axis(grid, [1, 3])}, dilation={self.by_axis(grid, [1, 2])})"
        )

    def pasts(self, grid):
        """Along the first axis, where that is open and stays put."""
        moves = "".join(move for move in self.moves if f"({grid}" in move)
        is_line = len(self.by_axis(grid, [1])) == 1
        turns = re.search(r"mirror\(., axis=0|transpose|rotate\(.(\)|, order)", moves)
        is_moved = turns or (is_line and "mirror" in moves)
        if not self.is_reckless and (is_moved or "wrap=true" in self.domains[grid]):
            return []
        found = [f"past({grid}, 2)", f"past({grid}, 3, axis=0, dilation=2)"] * 2
        if self.is_reckless or not re.search(r"shift\(.(\)|, by|, axis=0)", moves):
            found += [f"past({grid})"] * 4
        return found

    def within(self, domains):
        found = [self.locality(domains) for _ in range(self.rng.choice([0, 1, 1, 1, 2]))]
        text = " ".join(filter(None, found))
        is_crossed = text.count("window") > 1 or text.count("past") > 1
        is_unhidden = "past" in text and re.search(r"(everywhere|spectrum)\([^)]*[GH]", text)
        if (is_crossed or is_unhidden) and not self.is_reckless:
            found = found[:1]
        return [f"within=[{', '.join(found)}]"] if any(found) else []

    def local(self, *operands, without=()):
        value = self.beside(operands)
        options = {n: self.rng.choice(v) for n, (p, v) in OPTIONS.items() if self.chance(p)}
        options = {name: options[name] for name in options if name not in without}
        if options.get("message") == '"attention"':
            options.pop("aggregate", None)
        if not set(value.domains) & set(self.rows):
            options.pop("order", None)
        words = [value.code, *self.within(value.domains), f"width={self.rng.choice([4, 6])}"]
        if not self.is_reckless:
            if "lipschitz" in options:
                options = {name: options[name] for name in options if name not in UNCAPPED}
            if re.search(r"past\(.\)", words[1]):
                options = {n: options[n] for n in options if n not in ("aggregate", "lipschitz")}
            if "spectrum" in words[1] or "f" in self.rows:
                options.pop("order", None)
        words += [f"{name}={given}" for name, given in options.items()]
        own = random.Random(str(words))  # which leaves the rest of each seed's spec as it is
        may_couple = options.get("degree") != 0 and self.reads_flowing(words)
        if own.random() < (0.4 if may_couple else 0.01 * self.is_reckless):
            words.append(f"bodies={own.choice([2, 3, 4, 4, 5])}")
        words += [f"orient={own.choice(['true', 'false'])}"] * (own.random() < 0.05)
        return value._replace(code=f"local({', '.join(words)})")

    def reads_flowing(self, words):
        """Whether a stage of these arguments has steps or vectors that a continuous group moves."""
        spaces = "|".join(re.findall(r"\*(?:rotate|boost|flow)\(([ST])", " ".join(self.moves)))
        vectors = re.findall(rf"input (\w+): vector\((?:{spaces})\)", "\n".join(self.lines))
        is_given = "(" not in words[0] and set(vectors) & set(words[0].split(", "))
        searches = re.search(rf"(radius|nearest)\(at({spaces})\b", " ".join(words[1:]))
        return bool(spaces and (is_given or searches))

    def broadcast_to(self, value):
        """The fields that reach a result on the first site of `value`, with any locality."""
        slides = any(move.startswith("*translate") for move in self.moves)
        points = [line.split()[1][:-1] for line in self.lines if re.match("input .*: point", line)]
        domains = Counter(value.sites[0] if value.sites else ())
        return [
            field
            for field in self.fields
            if all(Counter(site) <= domains for site in field.sites)
            and not (slides and field.code in points)
        ]

    def beside(self, operands):
        sites = dict.fromkeys(site for each in operands for site in each.sites)
        return Value(", ".join(each.code for each in operands), tuple(sites))

    def pool(self, x, over):
        sites = []
        for site in x.sites:
            rows = site[0] if site and site[0] in self.rows else None
            while rows in over:
                rows = self.domains[rows].partition("within=")[2][:1] or None
            axes = [name for name in site if name not in self.rows and name not in over]
            pooled = (*filter(None, [rows]), *axes)
            sites += [pooled] * (pooled != site or not site)
        by = self.rng.choice(AGGREGATES)
        return Value(f"pool({x.code}, over=[{', '.join(over)}], by={by})", tuple(sites))

    def rescaled(self, x):
        """Down a scale, and perhaps back."""
        ways = [f"by={self.rng.choice([2, 2, 3])}"] * bool(set(x.domains) & set(self.flat))
        for grid in (name for name in x.domains if name in self.flat):
            by = self.by_axis(grid, [1, 2, 3])
            ways += [f"by={by}"] * (max(by) > 1)
        ways += ["to=p"] * ("p" in self.rows and "a" in x.domains)
        if not ways:
            return self.local(x)
        way = self.rng.choice(ways)
        sites = (tuple("p" if (n, way) == ("a", "to=p") else n for n in s) for s in x.sites)
        code = f"coarsen({x.code}, {way}, aggregate={self.rng.choice(AGGREGATES)})"
        coarse = Value(code, tuple(sites))
        to = ", to=a" * (way == "to=p" and self.chance(0.5))
        back = x._replace(code=f"refine({self.local(coarse).code}{to})")
        return self.rng.choice([coarse, back])

    def arithmetic(self, x):
        """On `x`, whatever it holds, or on a network of it."""
        edges = [name for name in EDGES if name in self.rows and "a" in x.domains]
        if edges and self.chance(0.4):
            name = self.rng.choice(edges)
            source, target = (f"{end}({x.code}, {name})" for end in ("source", "target"))
            codes = [source, f"dot({source}, {target})", f"({target} - {source})"]
            codes = codes if name == "e" or self.is_reckless else codes[:1]
            sites = ((name, *site[1:]) for site in x.sites if site[:1] == ("a",))
            return Value(self.rng.choice(codes), tuple(sites))
        function, learned = self.rng.choice(FUNCTIONS), f"local({x.code}, depth=1, width=4)"
        number = f"1 + sigmoid({learned})" if function == "log" else learned
        codes = [f"{function}({number})", f"({function}({number}) * {x.code})"] * 2
        codes += [f"norm({x.code})", f"dot({x.code}, {x.code})", f"({learned} * {learned})"]
        if x.sites == self.fields[0].sites:
            codes += ["channels(x0, [1, 0])", f"(tanh(channels(x0, 1)) * {x.code})"] * 2
        return x._replace(code=self.rng.choice(codes))

    def expression(self, depth):
        if depth == 0 or (depth == 1 and self.chance(0.3)):
            return self.rng.choice([self.fields[0], self.fields[-1], *self.fields])
        x, choice = self.expression(depth - 1), self.rng.random()
        operands = [x, *self.some(self.fields if self.chance(0.3) else self.broadcast_to(x))]
        if choice < 0.1:
            return self.arithmetic(x)
        if choice < 0.5:
            return self.local(*operands)
        if choice < 0.62:
            value = self.beside(operands[: 1 + self.is_reckless])
            options = [*self.within(value.domains), "width=4", *["bias=false"] * self.chance(0.3)]
            return value._replace(code=f"linear({value.code}, {', '.join(options)})")
        if choice < 0.68:
            block = f'"block{self.rng.randrange(1000)}"'
            return x._replace(code=f"external({block}, {x.code}, width={self.rng.choice([3, 4])})")
        if choice < 0.76:
            one, other = (f"local({each.code}, width=4)" for each in (x, self.beside(operands)))
            pooled = self.pool(x, self.some(x.domains, 1)).code if x.domains else x.code
            sums = [
                f"({x.code} - {pooled})",
                f"-{x.code}",
                f"({x.code} + {x.code}) / 2",
                f"(2 * {one} - {other})",
            ]
            return x._replace(code=self.rng.choice(sums))
        if choice < 0.88 or not x.domains:
            return self.rescaled(x)
        return self.pool(x, self.some(x.domains, 1))

    def output(self, name):
        kind = self.rng.choice(self.types) if self.chance(0.5) else self.kind(cells=True)
        value = self.expression(2) if self.chance(0.8) else None
        if value and self.chance(0.5):
            value = self.local(value, *self.broadcast_to(value))
        sites = value.sites if value else [field.sites[0] for field in self.fields]
        site = self.rng.choice(sites) if sites and self.chance(0.93) else self.site()
        if site and self.chance(0.35):
            over = self.some(list(dict.fromkeys(site)), 1)
            (site,) = self.pool(Value("", (site,)), over).sites
            value = value and self.pool(value, over)
            value = self.local(value) if value and self.chance(0.5) else value
        if kind.startswith("category"):
            kind, site = self.classes(name, kind, site)
        elif not kind.startswith("point"):
            self.signed.append(Value(name, (site,)))
        if value is None and (near := self.locality(self.fields[0].domains)):
            self.lines.append(f"locality near_{name} = {near}")
        self.lines.append(
            f"output {name}: {kind}{_on(site)}" + (f" = {value.code}" if value else "")
        )

    def classes(self, name, kind, site):
        """The type and site of an output category, with its options."""
        domain, options = kind[len("category(")], ', extra=["pass"]' * self.chance(0.25)
        if domain in self.domains and self.chance(0.7):
            site = tuple(each for each in site if each != domain)
            if self.chance(0.4) and not {domain, *site} >= {"G", "H"}:
                self.lines.append(f"input legal_{name}: scalar{_on([*site, domain])}")
                options += f", mask=legal_{name}"
        return kind.replace(")", options + ")"), site

    def queries(self, edges):
        h = self.local(*self.broadcast_to(self.fields[0]))
        source, target = (f"{end}(ends, asked)" for end in ("source", "target"))
        decoders = [f"local({source}, width=4)", "ends"]
        decoders += [f"dot({source}, {target})", f"local({source}, {target}, width=4)"] * (
            edges == "e"
        )
        site = ("asked", *self.fields[0].sites[0][1:])
        self.lines += [f"domain asked = queries({edges})", f"stage ends = {h.code}"]
        self.lines.append(f"output linked: category(2){_on(site)} = {self.rng.choice(decoders)}")

    def derivatives(self):
        space = next(iter(self.spaces), None)
        is_crystal = space and self.rows and self.can_search and self.chance(0.4)
        value = self.local(*self.fields if space else self.broadcast_to(self.fields[0]))
        if is_crystal:
            near = f"radius(at{space}, 1.5, cell=cell)"
            value = value._replace(code=f"local({value.code}, within={near}, depth=1, width=4)")
            self.lines.append(
                f"output strain: tensor({space}, 2) = stress(energy, at{space}, cell)"
            )
            self.lines.append('data { strain = virial("virials") }')
        site = self.fields[0].sites[0]
        if not space:
            self.signed = self.signed[1:]  # the slope would change its sign with `x0`
        self.lines.append(f"output energy: scalar{_on(site)} = {value.code}")
        slope = f"vector({space}){_on(['a'] * bool(self.rows))} = -gradient(energy, at{space})"
        slope = slope if space else f"scalar[2]{_on(site)} = gradient(energy, x0)"
        self.lines.append(f"output slope: {slope}")
        if is_crystal:
            self.lines += ["input kind: category(2) on a", "input tag: category(3) on a"]
            each = f"local(kind, tag, within={near}, depth=1, width=4)"
            over = ", ".join(name for name in "apq" if name in self.rows)
            offsets = self.rng.choice(["", ", offsets=kind"])
            self.lines.append(f"output total: scalar = pool({each}, over=[{over}]{offsets})")
