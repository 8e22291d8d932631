"""The commented specs in `starters/`, from which `gdlc new` begins a file."""

import re
from pathlib import Path

from gdldsl.analysis import analyse
from gdldsl.diagnostics import Code, GdlError, Span, error, suggest
from gdldsl.files import Writer
from gdldsl.syntax.parser import parse
from gdldsl.syntax.source import Source

STARTERS = {path.stem: path for path in sorted(Path(__file__).with_name("starters").glob("*.gdl"))}
# So that each domain's own name is a kind too.
ALIASES = {"edges": "graph", "queries": "links", "grid": "image", "space": "points"}


def starter(kind: str) -> str:
    path = STARTERS.get(ALIASES.get(kind.lower(), kind.lower()))
    if path is None:
        remedy = suggest(kind, [*STARTERS, *ALIASES])
        raise error(Code.ARGUMENT, f"there is no starter `{kind}`", Span("gdlc new"), remedy)
    return path.read_text(encoding="utf-8")


def write_starter(kind: str, path: Path, overwrite: bool) -> None:
    """The model is named after the file, where that gives a name which a model can have."""
    text = starter(kind)
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", path.stem))
    named = re.sub(r"(?m)^model \w+", f"model {name}", text)
    try:
        analyse(parse(Source(named, str(path))))
    except GdlError:
        named = text
    Writer(overwrite=overwrite).write(path, named.encode())
