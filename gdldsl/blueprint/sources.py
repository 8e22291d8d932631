"""Where a field's data is."""

from typing import Literal

from gdldsl.blueprint.base import Construct, Label


class Virial(Construct):
    """For a stress: minus the property `key` of each XYZ frame, over its volume."""

    call: Literal["virial"] = "virial"
    key: str


DataSource = Label | tuple[Label, ...] | Virial
"""A name, a column number, several of these in the field's row-major order, or a call."""
