"""The solver's step for a continuous group: the matrices that commute with its Lie algebra."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gdldsl.runtime.layouts import Index, Layout
from gdldsl.runtime.linear.null_spaces import _canonical_null_space, _Indices, _kron, matrix_basis


def _joint_flows(indices: _Indices, count: int) -> Tensor:
    """The Kronecker sum of the indices' flows, float64 [count, D, D]."""
    joint = torch.zeros(count, 1, 1, dtype=torch.float64)
    for index in indices:
        before, own = (torch.eye(n, dtype=joint.dtype)[None] for n in (joint.shape[1], index.size))
        joint = _kron(joint, own)
        if index.flows:
            joint = joint + _kron(before, joint.new_tensor(index.flows))
    return joint


def _blocks_of(gram: Tensor) -> list[Tensor]:
    """The sets of unknowns that no condition links to the others."""
    rows, columns = (gram.abs() > 1e-13).nonzero().unbind(1)
    root, before = torch.arange(len(gram)), None
    while before is None or not torch.equal(root, before):
        before, root = root, root.scatter_reduce(0, rows, root[columns], "amin")
    return [(root == each).nonzero()[:, 0] for each in root.unique()]


def _unmoved_by_flows(read: _Indices, written: _Indices) -> Tensor:
    """Orthonormal W [m, n, k] with W B^T = A^T W, for each flow A of `read` and B of `written`."""
    count = max(len(index.flows) for index in read + written)
    left, right = -_joint_flows(read, count).mT, _joint_flows(written, count)
    units = [torch.eye(each.shape[1], dtype=each.dtype)[None] for each in (left, right)]
    firsts = torch.cat([(left.mT @ left).sum(0, True), units[0], left.mT, left])
    seconds = torch.cat([units[1], (right.mT @ right).sum(0, True), right, right.mT])
    gram = torch.einsum("gac,gbd->abcd", firsts, seconds).flatten(2).flatten(0, 1)
    columns = []
    for block in _blocks_of(gram):
        null = _canonical_null_space(gram[block[:, None], block][None])[0]
        null = null[:, null.any(0)]
        columns.append(gram.new_zeros(len(gram), null.shape[1]).index_copy(0, block, null))
    return torch.cat(columns, 1).unflatten(0, (left.shape[1], right.shape[1]))


def lie_basis(
    groups: Sequence[Index], source: Layout, target: Layout, allowed: Any = 1
) -> nn.Module:
    """`matrix_basis` within the matrices that the flows keep, which the generators keep too."""
    return matrix_basis(groups, source, target, allowed, _unmoved_by_flows)
