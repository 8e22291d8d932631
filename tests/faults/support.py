"""These tests use only what the manual shows, so they can be run on any release."""

from pathlib import Path

import pytest

import gdldsl
from tests.editor.pages import gdlc

__all__ = ["gdlc", "refusal", "train", "write"]


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def train(spec, data, out="run", **options):
    return gdldsl.train(spec, data, out, **{"epochs": 1, "device": "cpu", **options})


def refusal(function, *arguments, **options):
    """The text of the GdlError that the call raises."""
    with pytest.raises(gdldsl.GdlError) as caught:
        function(*arguments, **options)
    return str(caught.value)
