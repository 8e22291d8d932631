"""Numbers as a reader takes them in."""

from collections.abc import Iterable


def rounded(number: float) -> str:
    """Three digits, as in 768, 12.3k and 4.1G."""
    number = float(f"{number:.3g}")
    for suffix in ("", "k", "M", "G", "T"):
        if number < 1000:
            return f"{number:.3g}{suffix}"
        number /= 1000
    return f"{number * 1e15:.2e}"


def box(sides: Iterable[int]) -> str:
    return " x ".join(f"{side:,}" for side in sides)
