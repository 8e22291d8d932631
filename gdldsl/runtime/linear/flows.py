"""The tensors that a continuous group leaves unchanged, found from its Lie algebra."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gdldsl.runtime.layouts import Index
from gdldsl.runtime.linear.solver import Basis, _canonical_null_space, _kron, invariant_basis


def _joint_flows(indices: Sequence[Index], count: int) -> Tensor:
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


def _unmoved_by_flows(left: Tensor, right: Tensor) -> Tensor:
    """Orthonormal W [m, n, k] with A W + W B^T = 0 for each A of `left` and B of `right`."""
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


def flowing_basis(
    images: Tensor,
    signs: Tensor | None,
    flows: Sequence[Tensor],
    matrices: Sequence[Tensor],
    within: Sequence[Tensor],
    allowed: Tensor | None,
) -> Basis:
    """`invariant_basis` with `flows` too. Each of the three has a factor for either side of a map.

    The single moves keep the space that the flows leave, so they are solved within that.
    """
    null = _unmoved_by_flows(*flows)
    size, entries = null.shape[2], null.flatten(0, 1)
    if size == 0:
        nothing = images.new_zeros(images.shape[1], 0)
        return Basis(0, nothing, entries.expand(images.shape[1], -1, -1))

    def restricted(left: Tensor, right: Tensor) -> Tensor:
        moved = right[:, None] @ (left @ null.flatten(1)).view(-1, *null.shape)
        return entries.T @ moved.flatten(1, 2)

    basis = invariant_basis(
        images, signs, restricted(*matrices), restricted(*within), allowed, True
    )
    assert basis.values is not None
    return basis._replace(values=entries @ basis.values)
