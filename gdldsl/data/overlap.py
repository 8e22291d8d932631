"""An input that holds a target, from which a model would only learn to copy."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product

from gdldsl.data.fields import Field
from gdldsl.diagnostics import Code, Refusal, listing


def check_overlap(read: Mapping[Field, Sequence[Hashable]], names: Sequence[str] = ()) -> None:
    """`read` has the columns or arrays that fill each field; `names` is a table's header.

    An input and an output may have the very same ones, as in an autoencoder.
    """
    fields = [field for field in read if not field.is_annotation]
    inputs, outputs = ([f for f in fields if f.is_target == kind] for kind in (False, True))
    for given, target in product(inputs, outputs):
        own, other = set(read[given]), set(read[target])
        if own != other and (shared := [source for source in read[target] if source in own]):
            called = [(names[s] or s) if names and isinstance(s, int) else s for s in shared]
            raise Refusal(
                Code.DATA_SPLIT,
                f"the input `{given.name}` and the target `{target.name}` both read "
                f"{'column ' if isinstance(shared[0], int) else ''}{listing(called)}, so the "
                "model would be given its answer",
                f"leave that out of the source of `{given.name}`; `range(a, b)` ends before `b`",
            )
