"""A spec's `train` block."""

from typing import Annotated, Literal

from pydantic import Field

from gdldsl import limits
from gdldsl.blueprint.base import Column, Label, Name, Node

Count = Annotated[int, Field(ge=1)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Columns = Column | Annotated[tuple[Column, ...], Field(min_length=1)]
Fanout = Count | Literal["all"]

Loss = Literal["squared", "absolute", "huber", "relative", "poisson", "cross_entropy"]

ANNOTATIONS = ("split_by", "order_by", "weight_by")
"""The options that name a source. The blueprint's `data` has it too, under the option's name."""


class TrainOptions(Node):
    """Training derives an option that is None from the data and the outputs.

    `weight_decay` shrinks the weights beside each step; `penalty` adds that multiple of half their
    squares to the loss. `weights`, `losses` and `balanced` have the `OutputOptions`.
    `input_dropout` is the share of each input `scalar[k]` that a step hides. With it and
    `self_training`, the rows of one graph that have no role learn the model's confident classes.
    On `queries`, a step draws so many `negatives`, 1, for each edge that it scores.
    Rows with the same `split_by` stay on one side of every split. The end of `order_by` goes to
    validation and test. `hold_out="smallest"` leaves the largest groups to training. A drawn split
    has the `test_share` of the data, 0.2, and the `valid_share` of the rest, 0.1.
    `weight_by` holds each sample's weight in the loss. `monitor`, as "OUTPUT/METRIC", chooses the
    epoch. Training stops after `patience` epochs without gain. `ensemble` trains so many models on
    one split, and predicts their mean.
    `split` chooses one of several that a file states, from 0. With a `fanout`, `batch_size` counts
    targets, and a step reads so many neighbours of each element at each hop, or "all".
    A series is trained and judged through `rollout` steps, in which each output at offset 1 feeds
    the inputs of its series.
    """

    epochs: Count | None = None
    batch_size: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    optimizer: Literal["adam", "soap"] | None = None
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    penalty: Annotated[float, Field(ge=0)] | None = None
    input_dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    self_training: bool = True
    negatives: Annotated[int, Field(ge=1, le=1000)] | None = None
    split_by: Columns | None = None
    order_by: Columns | None = None
    hold_out: Literal["random", "smallest"] = "random"
    test_share: Share | None = None
    valid_share: Share | None = None
    weight_by: Column | None = None
    monitor: str | None = None
    patience: Count | None = None
    ensemble: Annotated[int, Field(ge=1, le=1000)] = 1
    split: Annotated[int, Field(ge=0)] | None = None
    rollout: Annotated[int, Field(ge=1, le=limits.TRAINED_STEPS)] = 1
    fanout: Fanout | Annotated[tuple[Fanout, ...], Field(min_length=1)] | None = None
    weights: dict[Name, Weight] = Field(default_factory=dict)
    losses: dict[Name, Loss] = Field(default_factory=dict)
    balanced: tuple[Name, ...] = ()

    @property
    def drawn(self) -> tuple[int | None, ...]:
        """The entries of `fanout`, with None for "all"."""
        entries = self.fanout if isinstance(self.fanout, tuple) else filter(None, [self.fanout])
        return tuple(None if entry == "all" else entry for entry in entries)

    @property
    def annotations(self) -> dict[str, Label | tuple[Label, ...]]:
        """The sources of those `ANNOTATIONS` that are set."""
        return {n: source for n in ANNOTATIONS if (source := getattr(self, n)) is not None}


class OutputOptions(Node):
    """What a spec writes as `OUTPUT_NAME`.

    `weight` is the factor of the output in the loss. `loss` compares it with its targets; the
    default follows its type. With `balance`, each class weighs the same in the loss.
    """

    weight: Annotated[float, Field(ge=0, le=1e30)] = 1.0
    loss: Loss | None = None
    balance: bool = False


OPTIONS = [n for n in TrainOptions.model_fields if n not in ("weights", "losses", "balanced")]
"""Those that a spec writes under their own name."""
