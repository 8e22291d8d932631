"""Which terms of the runtime are row-wise: each row of the result is from that row alone."""

from gdldsl.ir.terms import Apply, Attribute, Name, Term
from gdldsl.ir.values import Member

# Functions, the classes of members, and after a dot the methods of tensors. Only those without
# chance belong here, and none whose sense depends on an axis that the caller names.
ROWWISE = frozenset(
    {"check_numbers", "check_positions", "mask_logits"}
    | {"by_channel", "by_component", "fold_half", "waves"}
    | {"damped", "soft_length_norm", "unit_length_norm"}
    | {"Average", "Copies", "FixedMap", "OneHot", "PartOfTurn", "nn.Embedding"}
    | {"Rescale", "RescaleAlike", "torch.ones_like", ".expand", ".tile"}
)


def is_rowwise(term: Term) -> bool:
    """Whether it is a call of one of `ROWWISE`, and so is each call among its arguments."""
    if not isinstance(term, Apply) or _name(term.function) not in ROWWISE:
        return False
    return all(is_rowwise(each) for each in term.arguments if isinstance(each, Apply))


def _name(function: Term) -> str | None:
    match function:
        case Name(text) | Member(constructor=Apply(Name(text))):
            return text
        case Attribute(_, method):
            return f".{method}"
    return None
