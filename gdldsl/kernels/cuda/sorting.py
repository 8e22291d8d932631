"""Puts rows in the order of one index, and checks every index, without waiting for the device."""

import torch
from torch import Tensor

from gdldsl.kernels.programs.rows import Rows

# Kernels count in int32, up to three times the rows.
_MOST_ROWS = 2**29


def arranged(rows: Rows, owner: int, device: torch.device) -> dict[str, Tensor]:
    """int32 `index0`, `index1`, ...: the rows, stably sorted by `owner`, and their indices.

    `starts` has the first row of each owner, and then the count. With the `owner` 0 the rows stay
    in their order. Kernels read these checked copies, and no other index.
    """
    if (found := rows.prepared.get(("cuda", owner))) is not None:
        return found
    if max([rows.count, *(each.total for each in rows.indices)]) >= _MOST_ROWS:
        raise ValueError("kernels on a device take fewer than 2^29 rows")
    if owner:
        checked = arranged(rows, 0, device)
        keys, order = checked[f"index{owner}"].sort(stable=True)
        found = {name: x[order] for name, x in checked.items() if name != f"index{owner}"}
        starts = torch.searchsorted(keys, _up_to(rows.indices[owner - 1].total + 1, device))
        found |= {f"index{owner}": keys, "index0": order.int(), "starts": starts.int()}
    else:
        # A bad index fails here as in any gather of torch, and whatever comes out is in range.
        found = {
            f"index{k}": _up_to(total, device).index_select(0, index)
            for k, (index, total) in enumerate(rows.indices, 1)
        }
    rows.prepared["cuda", owner] = found
    return found


def _up_to(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=device)
