"""Cotangent weights that are never negative, and vertex areas that are always positive.

An edge's weight is half the sum of the cotangents of the two angles that face it. That is negative
exactly where the edge is not Delaunay, so such edges are flipped within the surface, which keeps
its vertices and its metric. The flips run on Sharp and Crane's double cover, in which every edge
has two sides, even on a boundary or where three faces meet.
"""

from typing import NamedTuple

import numpy as np

from gdldsl.data.arrays import Array

MARGIN = 1e-5  # of the mean side, by which every triangle inequality holds
FLAT = 1e-9  # a weight below this is rounding
MOST_ROUNDS = 1_000


class Cotangents(NamedTuple):
    edges: Array  # [2, E], in both directions
    weights: Array  # [E]
    areas: Array  # [vertices], of the Voronoi cells


def cotangents(positions: Array, corners: Array) -> Cotangents:
    """For `positions` [vertices, 3] and triangles `corners` [triangles, 3] of some area."""
    cover = _Cover(positions, corners)
    rng = np.random.default_rng(0)
    for _ in range(MOST_ROUNDS):
        if not cover.flip_some(rng):
            break
    size, tails, heads = len(positions), cover.tails, cover.tails[cover.twins]
    # Halved once more, since the cover has the surface twice.
    weights = cover.facing().clip(0) / 4
    areas = np.bincount(tails, weights * cover.lengths**2 / 4, size)
    areas[areas <= 0] = areas[areas > 0].min()
    once = (tails < heads) & (weights > FLAT)
    keys, which = np.unique(tails[once] * size + heads[once], return_inverse=True)
    pairs, summed = np.stack(np.divmod(keys, size)), np.bincount(which, weights[once])
    return Cotangents(np.hstack([pairs, pairs[::-1]]), np.tile(summed, 2), areas)


class _Cover:
    """Each triangle's front and back. Side 3t + k of triangle t runs from its corner k to k + 1."""

    def __init__(self, positions: Array, corners: Array) -> None:
        both = np.concatenate([corners, corners[:, ::-1]])
        tails, heads = both.ravel(), np.roll(both, -1, axis=1).ravel()
        lengths = np.linalg.norm(positions[tails] - positions[heads], axis=1).reshape(-1, 3)
        slack = (lengths.sum(1) - 2 * lengths.max(1)).min()
        self.tails = tails
        self.lengths = lengths.ravel() + max(MARGIN * lengths.mean() - slack, 0)
        # Around an edge, each triangle's rising side is glued to the next one's falling side.
        edges = np.minimum(tails, heads) * len(positions) + np.maximum(tails, heads)
        order = np.lexsort([np.arange(len(tails)) // 3 % len(corners), edges])
        rising, falling = order[(tails < heads)[order]], order[(tails > heads)[order]]
        _, starts, counts = np.unique(edges[rising], return_index=True, return_counts=True)
        following = np.arange(1, len(rising) + 1)
        following[starts + counts - 1] = starts
        self.twins = np.empty_like(tails)
        self.twins[rising], self.twins[falling[following]] = falling[following], rising
        self.cotangents = _cotangents(self.lengths.reshape(-1, 3)).ravel()

    def facing(self) -> Array:
        """[sides]: the sum of the cotangents of the two angles that face each."""
        return self.cotangents + self.cotangents[self.twins]

    def flip_some(self, rng: np.random.Generator) -> bool:
        """Flips edges that are not Delaunay and share no triangle. False if there are none."""
        bad = np.flatnonzero(self.facing() < -FLAT)
        bad = rng.permutation(bad[bad < self.twins[bad]])
        claims = np.full(len(self.tails) // 3, -1)
        owners = np.stack([bad, self.twins[bad]]) // 3
        np.maximum.at(claims, owners.ravel(), np.tile(np.arange(len(bad)), 2))
        ab = bad[(claims[owners] == np.arange(len(bad))).all(0)]
        ba = self.twins[ab]
        bc, ca, ad, db = _next(ab), _next(_next(ab)), _next(ba), _next(_next(ba))
        at_a = sum(np.arctan2(1, self.cotangents[opposite]) for opposite in (bc, db))
        near, far = self.lengths[ca], self.lengths[ad]
        diagonal = np.sqrt((near - far) ** 2 + 4 * near * far * np.sin(at_a / 2) ** 2)
        # The triangles abc and bad become dca and cdb.
        old, new = np.concatenate([ca, ad, db, bc]), np.concatenate([bc, ca, ad, db])
        self.tails[ab], self.tails[ba] = self.tails[db], self.tails[ca]
        self.tails[new], self.lengths[new] = self.tails[old], self.lengths[old]
        self.lengths[ab] = self.lengths[ba] = diagonal
        moved = np.arange(len(self.tails))
        moved[old] = new
        self.twins[new] = partners = moved[self.twins[old]]
        self.twins[partners] = new
        changed = np.stack([ab, bc, ca, ba, ad, db], axis=1).reshape(-1, 3)
        self.cotangents[changed] = _cotangents(self.lengths[changed])
        return bool(len(ab))


def _next(sides: Array) -> Array:
    return sides - sides % 3 + (sides + 1) % 3


def _cotangents(lengths: Array) -> Array:
    """[triangles, 3]: of the angle that faces each side."""
    total = lengths.sum(1, keepdims=True)
    slacks = np.maximum(total - 2 * lengths, np.finfo(np.float64).eps * total)
    four_areas = np.sqrt(total * slacks.prod(1, keepdims=True))
    return ((lengths**2).sum(1, keepdims=True) - 2 * lengths**2) / four_areas
