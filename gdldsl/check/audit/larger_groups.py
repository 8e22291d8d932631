"""Moves of the groups that shared weights and products of vectors take for the declared one."""

from collections.abc import Iterator

import torch
from torch import Tensor

from gdldsl.blueprint import moves
from gdldsl.blueprint.domains import Labels, Space
from gdldsl.blueprint.field_types import Category, Scalar
from gdldsl.check.audit.declared_flows import DeclaredFlows
from gdldsl.check.audit.declared_group import MOST_LABELS, DeclaredGroup
from gdldsl.check.audit.probe import Probe
from gdldsl.check.samples import draws
from gdldsl.check.samples.actions import Action, Motion
from gdldsl.check.samples.layout import first_component

TRIED_PERMUTATIONS = 4
SEARCHED_NODES = 2_000


def further_moves(probe: Probe, group: DeclaredGroup) -> Iterator[Action]:
    """None of them is declared. None of a space does to all samples what a declared one does."""
    blueprint = probe.blueprint
    flows = [move for move in blueprint.moves if moves.is_continuous(move, blueprint.domains)]
    for name, domain in blueprint.domains.items():
        if isinstance(domain, Labels) and 2 < domain.size <= MOST_LABELS:
            yield from _with_the_same_pairs(group, name, domain.size)
        elif isinstance(domain, Space) and any(getattr(m, "domain", "") == name for m in flows):
            yield from _on_space(probe, group, name, domain)


def _with_the_same_pairs(group: DeclaredGroup, name: str, size: int) -> Iterator[Action]:
    """A random permutation of labels that keeps each orbit of their pairs, by backtracking."""
    orbits, nodes = group.pair_orbits(name, size), iter(range(SEARCHED_NODES))

    def completed(start: list[int]) -> Iterator[list[int]]:
        if len(start) == size:
            yield start
        elif next(nodes, None) is not None:
            for label in torch.randperm(size).tolist():
                longer, own = [*start, label], orbits[len(start)]
                if all(own[i] == orbits[label][other] for i, other in enumerate(longer)):
                    yield from completed(longer)

    for _ in range(TRIED_PERMUTATIONS):
        if order := next(completed([]), None):
            action = Action(f"reordering `{name}` to {order}", (Motion(name, torch.tensor(order)),))
            if not group.may_hold(action):
                yield action
                return


def _on_space(probe: Probe, group: DeclaredGroup, name: str, space: Space) -> Iterator[Action]:
    """One from each further component that a mirror reaches, and one along a further flow."""
    blueprint, unit = probe.blueprint, torch.eye(space.dimensions, dtype=torch.float64)
    declared = DeclaredFlows(blueprint, name, space)
    lines = ({getattr(move, "domain", None) for move in s.moves} for s in blueprint.symmetries)
    is_joined = any(name in line and len(line) > 1 for line in lines)
    matrices = {
        f"mirror({name})": unit - 2 * unit[-1].diag(),
        f"mirror({name}, axis=0)": unit - 2 * unit[0].diag(),
        f"negating the vectors of `{name}`": -unit,
    }
    if any(isinstance(move, moves.Flow) and move.domain == name for move in blueprint.moves):
        matrices[f"a further flow of `{name}`"] = _unnoticed_flow(probe, name, unit).matrix_exp()
    tried = [unit]
    for title, matrix in matrices.items():
        action = Action(title, (Motion(name, matrix=matrix),))
        if is_joined and matrix.det() < 0 and group.may_hold(action):
            continue
        if not any(declared.imitate(matrix @ each.inverse()) for each in tried):
            tried.append(matrix)
            yield action


def _unnoticed_flow(probe: Probe, name: str, unit: Tensor) -> Tensor:
    """A random A with grad f(x) . A x = 0 on many samples, for a sum f of the invariant outputs."""
    blueprint, size = probe.blueprint, len(unit)
    style = draws.ORDINARY if size < 4 else draws.Style("a generic sample", sizes=(size, size + 2))
    batch = draws.draw_batch(blueprint, style, size**2 + 4)
    fields = [f for f in blueprint.inputs if getattr(f.typed.type, "space", None) == name]
    values = {field.name: batch.fields[field.name].clone().requires_grad_() for field in fields}
    outputs = probe.differentiable(batch.with_fields(values))
    kept = [
        outputs[o.name] for o in blueprint.outputs if isinstance(o.typed.type, Scalar | Category)
    ]
    if not values or not (kept := [y for y in kept if y.requires_grad]):
        return 0 * unit
    weights = [torch.randn_like(y) for y in kept]
    slopes = torch.autograd.grad(kept, list(values.values()), weights, materialize_grads=True)
    rates = unit.new_zeros(batch.count(None), size, size)
    for field, slope in zip(fields, slopes, strict=True):
        first = first_component(blueprint.lookup, field)
        for index, _ in enumerate(blueprint.lookup.components(field.typed.type), first):
            a, b = (
                x.movedim(index, 1)[..., None].flatten(2) for x in (slope, batch.fields[field.name])
            )
            rates.index_add_(0, batch.sample_of(field.site.rows), a @ b.mT)
    _, sizes, rows = torch.linalg.svd(rates.flatten(1))
    unnoticed = rows[sizes <= 1e-9 * sizes[0]]
    return (torch.randn_like(unnoticed[:, 0]) @ unnoticed).view_as(unit) / size
