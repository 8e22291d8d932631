"""Small graphs as files, and a way to see what a model is given."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import analyse_text
from gdldsl.data.splits.role_reading import read_roles
from gdldsl.training.batch import DeviceBatch
from gdldsl.training.links import LinkTask
from tests.support import spec

LINKS = """
domain nodes = set()
domain links = edges(nodes, undirected=true)
domain asked = queries(links)
input x: scalar[2] on nodes
stage h = local(x, within=along(links), depth=1, width=4, message="linear")
output linked: category(2) on asked = dot(source(h, asked), target(h, asked))
"""
DIRECTED = LINKS.replace(", undirected=true", "")
RATINGS = """
domain users = set()
domain films = set()
domain rated = edges(users, films)
domain asked = queries(rated)
input age: scalar on users
input year: scalar on films
input given: scalar on rated
stage h = local(age, year, given, within=along(rated), depth=1, width=4)
output stars: scalar on asked = dot(source(h, asked), target(h, asked))
data { given = "stars" }
"""


def random_graph(nodes=30, edges=120, seed=0):
    """With repeated rows, and some in both directions."""
    random = np.random.default_rng(seed)
    links = random.integers(nodes, size=(2, edges))
    links = links[:, links[0] != links[1]]
    links = np.hstack([links, links[::-1, :20], links[:, 10:30]])
    return {"x": random.normal(size=(nodes, 2)), "links": links}


def random_ratings(seed=0):
    random = np.random.default_rng(seed)
    rated = np.stack(np.divmod(random.choice(20 * 15, 100, replace=False), 15))
    sets = {"age": random.normal(size=20), "year": random.normal(size=15)}
    return {**sets, "rated": rated, "stars": random.normal(size=100)}


def write_folder(folder, graph, **columns):
    """Node `i` has the id `nI`."""
    folder.mkdir(exist_ok=True)
    nodes = (f"n{i},{a},{b}" for i, (a, b) in enumerate(graph["x"]))
    (folder / "nodes.csv").write_text("\n".join(["id,a,b", *nodes]))
    write_pairs(folder / "links.csv", graph["links"], **columns)
    return folder


def write_pairs(path, pairs, **columns):
    rows = zip(*([f"n{i}" for i in end] for end in pairs), *columns.values(), strict=True)
    lines = [("source", "target", *columns), *rows]
    path.write_text("\n".join(",".join(map(str, line)) for line in lines))
    return path


def task_of(body, data, **held_out):
    """The fold, its task, and the notes."""
    with ExitStack() as held:
        sources = {"data": data, **held_out}
        datasets, read, _ = read_roles(sources, analyse_text(spec(body)), held)
    (fold,), notes = split_data(**datasets)
    return fold, LinkTask(fold.train, seed=0), [*(note for _, note in read), *notes]


def steps_of(task):
    links = task.shuffled(np.random.default_rng(0))
    parts = np.array_split(links, task.schedule.steps_per_epoch)
    return [task.step(part, number) for number, part in enumerate(parts)]


def pairs(array):
    return set(zip(*np.asarray(array).tolist(), strict=True))


def either_way(array):
    return pairs(array) | pairs(np.asarray(array)[::-1])


def rows_of(subset, value=None):
    """The queries that count, or those of them with this target."""
    ((name, rows),) = subset.selection.items()
    chosen = rows if value is None else rows & (subset.dataset.dense(name) == value)
    return subset.dataset.dense("asked")[:, chosen]


@contextmanager
def watched():
    """Yields the list of all batches that any model is run on."""
    batches, results = [], DeviceBatch.results

    def keep(batch, model):
        batches.append(batch)
        return results(batch, model)

    with mock.patch.object(DeviceBatch, "results", keep):
        yield batches
