"""The couplings that a product of several factors needs, where it takes them one at a time.

Each factor is a learned map of the same features. So any two can change places, and a coupling that
differs from another only by the order of its factors adds nothing.
"""

from typing import Any

from gdldsl.algebra.couplings import SCALARS, Kind, Terms, couplings


def first_couplings(left: Kind, right: Kind, result: Kind, odd: bool = False) -> list[Terms]:
    """Of the first two factors: the fewest that give all others once the two may be swapped."""
    import numpy as np

    def table(terms: Terms, is_swapped: bool) -> Any:
        dense = np.zeros([kind.components.size for kind in (left, right, result)])
        for i, j, k, c in terms:
            dense[(j, i, k) if is_swapped else (i, j, k)] = c
        return dense.ravel()

    def rank(tables: list[Any]) -> int:
        return int(np.linalg.matrix_rank(np.array(tables), tol=1e-9)) if tables else 0

    earlier = couplings(right, left, result, odd) if left.degree > right.degree else []
    known, kept = [table(terms, True) for terms in earlier], []
    for terms in couplings(left, right, result, odd):
        if rank([*known, table(terms, False)]) > rank(known):
            kept.append(terms)
            known += [table(terms, each) for each in (False, True)[: 1 + (left == right)]]
    return kept


def later_couplings(left: Kind, right: Kind, result: Kind, odd: bool = False) -> list[Terms]:
    """Of the product so far and one more factor. A scalar that only scales it can come first."""
    only_scales = right == SCALARS and left == result != SCALARS
    return [] if only_scales else couplings(left, right, result, odd)
