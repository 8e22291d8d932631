"""A stress is converted because the spec makes it one, whatever its key is called."""

from collections.abc import Iterable

from gdldsl.blueprint.derivatives import Stress
from gdldsl.blueprint.model import Blueprint
from gdldsl.blueprint.sources import Virial
from gdldsl.blueprint.sums import Combination
from gdldsl.data.fields import Field, sources
from gdldsl.diagnostics import Code, Refusal


def derived_stresses(blueprint: Blueprint) -> set[str]:
    """The outputs that are a `stress(...)`, or a sum or multiple of such."""
    stages: set[str] = set()
    for stage in blueprint.stages:
        operation = stage.operation
        is_sum = isinstance(operation, Combination) and not stages.isdisjoint(operation.operands)
        if is_sum or isinstance(operation, Stress):
            stages.add(stage.name)
    return {output.name for output in blueprint.outputs if output.source in stages}


def is_virial(blueprint: Blueprint, name: str) -> bool:
    return isinstance(blueprint.data.get(name), Virial)


def check_stresses(blueprint: Blueprint, fields: Iterable[Field], *, are_frames: bool) -> None:
    """Raises Refusal where a virial would be taken for a stress."""
    derived = derived_stresses(blueprint)
    for field in fields:
        key = str(sources(blueprint, field.name)[0])
        if is_virial(blueprint, field.name):
            if not are_frames:
                message = f"`virial` needs the volumes of frames of atoms, to give `{field.name}`"
                remedy = "give extended XYZ, or store -virial / volume here and bind that"
                raise Refusal(Code.DATA_FORMAT, message, remedy)
        elif _says_virial(key) and (field.name in derived or field.name.casefold() == "stress"):
            raise Refusal(
                Code.DATA_VALUE,
                f"`{field.name}` is a stress, but its source `{key}` names a virial, which is "
                "minus the stress times the volume",
                f'write `{field.name} = virial("{key}")` in the `data` block or with `--bind`; '
                "if it holds a stress, rename it",
            )


def _says_virial(key: str) -> bool:
    """A `virial_stress` is a stress."""
    return "virial" in key.casefold() and "stress" not in key.casefold().rpartition("virial")[2]
