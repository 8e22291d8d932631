"""Text that a spreadsheet would run as a formula."""

from gdldsl.blueprint.base import Label

FORMULA_STARTS = ("=", "+", "-", "@")


def inert(label: Label) -> Label:
    """`label`, behind an apostrophe where a spreadsheet would run it as a formula."""
    if isinstance(label, str) and label.lstrip().startswith(FORMULA_STARTS):
        return f"'{label}"
    return label


def without_apostrophe(text: str) -> str:
    """What a cell that was made `inert` stands for."""
    return text[1:] if inert(text[1:]) == text else text
