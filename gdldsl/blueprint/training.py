"""The options of a spec's `train` block."""

from typing import Annotated

from pydantic import Field

from gdldsl.blueprint.base import Node

Count = Annotated[int, Field(ge=1)]


class TrainOptions(Node):
    """Where `epochs` or `batch_size` is None, training derives it from the size of the data."""

    epochs: Count | None = None
    batch_size: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] = 0.002
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
