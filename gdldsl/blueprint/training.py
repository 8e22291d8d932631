"""The options of a spec's `train` block."""

from typing import Annotated

from pydantic import Field

from gdldsl.blueprint.base import Node


class TrainOptions(Node):
    epochs: Annotated[int, Field(ge=1)] = 100
    batch_size: Annotated[int, Field(ge=1)] = 32
    learning_rate: Annotated[float, Field(gt=0)] = 0.002
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
