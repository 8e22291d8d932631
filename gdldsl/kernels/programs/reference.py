"""What a program means, in torch. It runs where a kernel cannot, as for a batch of gradients."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gdldsl.kernels.programs.program import OWN, SHARED, Matrix, Node, Place, Program, Tied
from gdldsl.kernels.programs.rows import Rows

_POINTWISE: dict[str, Callable[..., Tensor]] = {
    **{op: getattr(torch, op) for op in ("neg", "exp", "sqrt", "tanh", "sigmoid", "erf")},
    **{op: getattr(torch, op) for op in ("add", "sub", "mul", "div", "detach")},
    "if_less": lambda a, b, x, y: torch.where(a < b, x, y),
}


def evaluate(program: Program, operands: Sequence[Tensor], rows: Rows) -> tuple[Tensor, ...]:
    like = operands[0]
    results = [like.new_full(rows.shape_of(x), x.start).flatten() for x in program.results]
    flat = [x.reshape(-1) for x in operands]
    for chosen in _turns(program, rows, like.device):
        turn = _Turn(program, flat, results, rows, chosen)
        for node in program.nodes:
            turn.values.append(turn.value(node))
    return tuple(x.view(rows.shape_of(a)) for x, a in zip(results, program.results, strict=True))


def _tied(x: Tensor, coordinates: Tensor, matrix: Tied, width: int) -> Tensor:
    reads, writes, blocks, signs = torch.tensor(matrix.terms, device=x.device).T
    factors = coordinates.view(-1, matrix.height, matrix.width)[blocks] * signs[:, None, None]
    terms = torch.einsum("rti,tij->rtj", x.unflatten(1, (-1, matrix.height))[:, reads], factors)
    total = x.new_zeros(len(x), width // matrix.width, matrix.width)
    return total.index_add(1, writes, terms).flatten(1)


def _turns(program: Program, rows: Rows, device: torch.device) -> Sequence[Tensor]:
    """All rows at once; for a fold the first row of each owner, then the second, and so on."""
    folded = [program.results[node.data.array] for node in program.nodes if node.op == "set"]
    everyone = torch.arange(rows.count, device=device)
    if not folded:
        return [everyone]
    owners, order = rows.indices[folded[0].index - 1].index.sort(stable=True)
    ranks = everyone - torch.searchsorted(owners, owners)
    return order[ranks.argsort(stable=True)].split(ranks.bincount().tolist())


class _Turn:
    """The nodes on the `chosen` rows, each as [rows, width]. Arrays are flat."""

    def __init__(
        self,
        program: Program,
        operands: list[Tensor],
        results: list[Tensor],
        rows: Rows,
        chosen: Tensor,
    ) -> None:
        self.program, self.operands, self.results = program, operands, results
        self.owners = {SHARED: torch.zeros_like(chosen), OWN: chosen}
        self.owners |= {k: each.index[chosen] for k, each in enumerate(rows.indices, 1)}
        self.values: list[Tensor] = []

    def _steps(self, count: int, step: int) -> Tensor:
        return torch.arange(count, device=self.owners[OWN].device) * step

    def _places(self, node: Node, row: Sequence[Tensor] = ()) -> Tensor:
        place: Place = node.data
        array = (self.program.operands if node.op == "load" else self.program.results)[place.array]
        first = self.owners[array.index][:, None] * array.size + place.offset
        return sum(
            (x.long() * place.stride for x in row), first + self._steps(node.width, place.step)
        )

    def _entries(self, matrix: Matrix, height: int, width: int) -> Tensor:
        starts = matrix.offset + self._steps(height, matrix.down)
        return starts[:, None] + self._steps(width, matrix.across)

    def value(self, node: Node) -> Tensor:
        op, _, width, data = node
        args = [self.values[arg] for arg in node.args]
        match op:
            case "constant":
                return self.operands[0].new_full((), data).expand(len(self.owners[OWN]), width)
            case "load" | "current":
                x = (self.operands if op == "load" else self.results)[data.array]
                return x.index_select(0, self._places(node, args).flatten()).view(-1, width)
            case "spread":
                return args[0].expand(-1, width)
            case "total":
                return args[0].sum(1, keepdim=True)
            case "part":
                return args[0].narrow(1, data, width)
            case "join":
                return torch.cat(args, 1)
            case "row":
                return args[0].detach().nan_to_num(0).floor().clamp(0, data - 1)
            case "dense":
                entries = self._entries(data, args[0].shape[1], width).flatten()
                return args[0] @ self.operands[data.array].index_select(0, entries).view(-1, width)
            case "tied":
                return _tied(args[0], self.operands[data.array], data, width)
            case "add_to":
                self._add(data.array, self._places(node, args[1:]), args[0])
            case "outer_to":
                entries = self._entries(data, args[0].shape[1], width)
                self._add(data.array, entries, args[0].T @ args[1])
            case "set":
                places, result = self._places(node).flatten(), self.results[data.array]
                self.results[data.array] = result.index_copy(0, places, args[0].flatten())
            case _:
                return _POINTWISE[op](*args)
        return args[0]

    def _add(self, result: int, places: Tensor, x: Tensor) -> None:
        self.results[result] = self.results[result].index_add(0, places.flatten(), x.reshape(-1))
