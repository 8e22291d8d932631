"""What a tensor of the model holds, and how the group acts on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gdldsl.algebra import permutations
from gdldsl.algebra.naming import identify
from gdldsl.blueprint.field_types import Category, Tensor, may_be_absent
from gdldsl.blueprint.model import Stage
from gdldsl.blueprint.networks import working_site
from gdldsl.blueprint.parts import Part, Typed
from gdldsl.diagnostics import counted
from gdldsl.explain.symmetry import group_words
from gdldsl.ir import Content
from gdldsl.lowering.descriptions import part_shape
from gdldsl.lowering.program import Program
from gdldsl.runtime.layouts import Index, Layout


@dataclass(frozen=True)
class Features:
    """One part of a field or stage. `shape` is the tensor's; `numbers` are one element's."""

    on: tuple[str, ...]
    type: str
    representation: str
    shape: str
    numbers: int


def features_of(program: Program, name: str, part: Part) -> Features:
    contents = program.module.contents[name, part.site]
    declared = [field.typed for field in program.blueprint.inputs if field.name == name]
    held = declared or part.contents
    types = (_type(each) if isinstance(each, Typed) else "learned features" for each in held)
    words = _representation(program, contents)
    shape = part_shape(program, part, contents)
    return Features(
        part.site.domains, " + ".join(types), words, shape, sum(each.features for each in contents)
    )


def state_of(program: Program, stage: Stage) -> str | None:
    """The representation between the layers of a `local`."""
    if (state := program.module.states.get(stage.name)) is None:
        return None
    wanted = [working_site(part) for part in stage.built_parts]
    site = next(site for site in [*wanted, *state.layouts] if site in state.layouts)
    words = _representation(program, map(Content, state.layouts[site]))
    return words + (
        f", once for each of {state.copies:,} group elements" if state.copies > 1 else ""
    )


def _type(typed: Typed) -> str:
    kind, arguments = typed.type, []
    if isinstance(kind, Category):
        classes = kind.classes
        arguments = [str(len(classes) if isinstance(classes, tuple) else classes)]
        arguments += ["other=true"] * kind.other
    elif kind.call != "scalar":
        arguments = [kind.space, *([str(kind.rank)] if isinstance(kind, Tensor) else [])]
    arguments += ["missing=true"] * may_be_absent(kind)
    channels = f"[{typed.channels}]" if typed.channels else ""
    return (f"{kind.call}({', '.join(arguments)})" if arguments else kind.call) + channels


def _representation(program: Program, contents: Iterable[Content]) -> str:
    terms = []
    for content in contents:
        terms.append(_layout(program, content.layout, content.typed is None))
        if content.extra:
            terms.append(counted(content.channels * content.extra, "invariant"))
    return " + ".join(terms)


def _layout(program: Program, layout: Layout, is_learned: bool) -> str:
    moved = [index for index in layout.fibre if permutations.is_moved(index)]
    signed = [f"signs along `{axis.name}`" for axis in layout.axes if axis.signs]
    if not moved and not signed:
        return counted(layout.features, "invariant")
    factors = " ⊗ ".join([*(_index(program, index, is_learned) for index in moved), *signed])
    words = f"{layout.channels:,} x {factors}"
    return f"{words} (symmetric)" if layout.symmetric else words


def _index(program: Program, index: Index, is_learned: bool) -> str:
    if index.flows:
        kind = program.group.kind_at(index)
        name = (
            f"degree-{kind.degree} harmonic"
            if kind.is_irreducible
            else f"rank-{kind.degree} tensor"
        )
        return f"{'vector' if kind.degree == 1 else name} ({index.size})"
    if index.name == "sign" and index.size == 1:
        return "sign"
    if is_learned and not index.free:
        return _permuted(index.images)
    if index.name in program.blueprint.domains:
        return f"permutation representation on `{index.name}`"
    return f"vector ({index.size})"


def _permuted(images: Sequence[tuple[int, ...]]) -> str:
    (name, order), size = identify(images), len(images[0])
    if order == size and len(permutations.point_orbits(images)) == 1:
        return f"regular representation of {group_words(name, order)} ({size})"
    return f"permutation representation of {group_words(name, order)} ({size})"
