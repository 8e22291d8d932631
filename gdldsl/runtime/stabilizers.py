"""A permutation group as a chain of stabilizers. The compiler shares it."""

import functools
import math

_Images = tuple[int, ...]
Chain = dict[int, dict[int, _Images]]


@functools.lru_cache(maxsize=16)
def stabilizer_chain(generators: tuple[_Images, ...], most: float = math.inf) -> Chain:
    """`chain[b][p]` is an element that fixes the points before b, and takes b to p.

    Each element is one product of an entry of each level. This is Knuth's form of Schreier-Sims.
    The chain is empty if it takes more than about `most` steps.
    """
    same = tuple(range(len(generators[0])))
    forth, back = ([{b: same} for b in same] for _ in range(2))
    strong: list[list[_Images]] = [[] for _ in same]

    def product(after: _Images, before: _Images) -> _Images:
        nonlocal most
        most -= len(same)
        return tuple(map(after.__getitem__, before))

    def is_known(g: _Images, level: int) -> bool:
        for b in same[level:]:
            if g[b] not in back[b]:
                return False
            g = g if g[b] == b else product(back[b][g[b]], g)
        return True

    tasks = [(0, g, True) for g in generators]
    while tasks and most > 0:
        b, g, is_generator = tasks.pop()
        if is_generator:
            if not is_known(g, b):
                strong[b].append(g)
                tasks += [(b, product(g, each), False) for each in forth[b].values()]
        elif g[b] in back[b]:
            tasks.append((b + 1, product(back[b][g[b]], g), True))
        else:
            forth[b][g[b]], back[b][g[b]] = g, tuple(sorted(same, key=g.__getitem__))
            tasks += [(b, product(each, g), False) for each in strong[b]]
    return {b: level for b, level in enumerate(forth) if len(level) > 1 and not tasks}
