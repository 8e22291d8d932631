"""How much a frame counts in the loss of each output, by the keys that MACE reads."""

from collections.abc import Sequence

import numpy as np

from gdldsl.blueprint.derivatives import Gradient
from gdldsl.blueprint.derived import derived_outputs
from gdldsl.blueprint.field_types import Point
from gdldsl.blueprint.model import Blueprint
from gdldsl.data.fields import LARGEST_NUMBER, sources
from gdldsl.data.formats.atoms.frames import Frame
from gdldsl.data.formats.atoms.stresses import derived_stresses
from gdldsl.data.formats.atoms.xyz_fields import canonical, numbers
from gdldsl.diagnostics import Code

OF_VIRIALS = ("virials", "virial")


def weight_words(blueprint: Blueprint, output: str) -> list[str]:
    """What may stand for X in `config_X_weight`: the output's name, its source, or its role."""
    key = str(sources(blueprint, output)[0]).casefold()
    words = [output, key, key.removeprefix("ref_")]
    points = {field.name for field in blueprint.inputs if isinstance(field.typed.type, Point)}
    for each in derived_outputs(blueprint):
        if each.by in points and each.of == output:
            words.append("energy")
        if each.by in points and each.name == output and isinstance(each.operation, Gradient):
            words += ["forces", "force"]
    return [*words, "stress"] if output in derived_stresses(blueprint) else words


def frame_weight(frame: Frame, words: Sequence[str]) -> float:
    """`config_weight`, times the first `config_X_weight` that the frame has for one of `words`."""
    if not any(str(key).casefold().endswith("_weight") for key in frame.own):
        return 1.0
    return _factor(frame, ["config_weight"]) * _factor(frame, [f"config_{x}_weight" for x in words])


def _factor(frame: Frame, keys: Sequence[str]) -> float:
    for key in (canonical(key, frame.own) for key in keys):
        if key in frame.own:
            value = numbers(frame, key, frame.own[key])
            if value.size != 1 or not 0 <= value.item() <= np.sqrt(LARGEST_NUMBER):
                message = f"`{key}` must be one number, 0 or more, but is {value}"
                raise frame.fault(Code.DATA_VALUE, message, "correct it; 0 leaves the frame out")
            return float(value.item())
    return 1.0
