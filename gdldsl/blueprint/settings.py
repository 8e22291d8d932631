"""A spec's `train` block."""

from typing import Annotated, Literal

from pydantic import Field

from gdldsl.blueprint.base import Name, Node

Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]


class TrainOptions(Node):
    """Training derives an option that is None from the data and the outputs.

    `weight_decay` shrinks the weights beside each step; `penalty` adds that multiple of half their
    squares to the loss. `weights` has those of outputs in the loss, written as `OUTPUT_weight`.
    """

    epochs: Count | None = None
    batch_size: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    optimizer: Literal["adam", "soap"] | None = None
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    penalty: Annotated[float, Field(ge=0)] = 0.0
    weights: dict[Name, Weight] = Field(default_factory=dict)


OPTIONS = [name for name in TrainOptions.model_fields if name != "weights"]
"""Those that a spec writes under their own name."""
