import numpy as np

from gdldsl.check.orbits.splitter import split_data
from gdldsl.compiler import analyse_text
from gdldsl.data.reading import read_dataset
from gdldsl.training.streaming import feed_of
from tests.support import CPU, spec

ONE = """input now: scalar[3]  output next: scalar[2] = linear(now)
data { now = frames("u", [-2, -1, 0])  next = frames("u", [1, 2]) }"""
ROADS = """domain sensors = set()  domain roads = edges(sensors)
input speed: scalar[2] on sensors  input weight: scalar on roads
output ahead: scalar on sensors = local(speed, weight, within=along(roads), width=4, depth=1)
data { roads = adjacency("roads.csv")  speed = frames("speed.csv", [-1, 0])
       ahead = frames("speed.csv", 1) }"""


def text_spec(kind="category(4)", length=4):
    return f"""domain time = grid({length})  input seen: {kind} on time
    output next: {kind} on time = local(seen, within=past(time, 2), width=16, depth=1)
    data {{ seen = frames(text("a.txt"), range({1 - length}, 1))
            next = frames(text("a.txt"), range({2 - length}, 2)) }}"""


def read(path, body, **options):
    return read_dataset(path, analyse_text(spec(body)), **options)


def saved(folder, name="data.npz", **arrays):
    np.savez(folder / name, **arrays)
    return folder / name


def split(path, body, **options):
    return split_data(read(path, body), **options)[0]


def everything(subset):
    """The arguments and the targets of all that is scored, as arrays."""
    feed = feed_of(subset, CPU)
    loaded = feed.load(feed.samples)
    return loaded.arguments | loaded.targets


def sample(series, moment):
    return series.part(np.zeros(1, int), np.array([moment])).arrays
