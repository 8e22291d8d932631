"""Reads the files that `gdlc check` is given."""

from pathlib import Path

from torch import Tensor

from gdldsl.check.harness.model_under_test import describe
from gdldsl.check.harness.replay import run_file
from gdldsl.check.harness.weights import Build
from gdldsl.diagnostics import Code, Span, error, suggest

RUN_WEIGHTS = "weights.safetensors"


def load_builder(reference: str) -> Build:
    """Runs the Python file of `FILE.py:NAME`, and returns its class or function `NAME`."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        remedy = "write `--module FILE.py:NAME`, where `NAME()` builds the model"
        raise error(Code.ARGUMENT, "this names no model", Span(reference), remedy)
    path, where = Path(file), Span(file)
    if not path.is_file():
        raise error(Code.FILE, "there is no such file", where)

    try:
        module = run_file(path)
    except (Exception, SystemExit) as failure:
        raise error(Code.FILE, f"running this file raised {describe(failure)}", where) from failure

    build = getattr(module, name, None)
    if not callable(build):
        choices = [k for k, v in vars(module).items() if callable(v) and not k.startswith("_")]
        message = f"this file defines no class or function `{name}`"
        raise error(Code.ARGUMENT, message, where, suggest(name, choices))
    return build


def load_weights(path: Path) -> dict[str, Tensor]:
    """From a safetensors file, or from the folder of a run."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    if path.is_dir():
        if not (path / RUN_WEIGHTS).is_file():
            remedy = "give the `--out` of a finished `gdlc train`, or a safetensors file"
            raise error(Code.FILE, f"this folder has no `{RUN_WEIGHTS}`", Span(str(path)), remedy)
        path /= RUN_WEIGHTS
    if not path.is_file():
        raise error(Code.FILE, "there is no such file", Span(str(path)))
    try:
        return load_file(path)
    except (OSError, SafetensorError) as failure:
        remedy = "save a `state_dict` with `safetensors.torch.save_file`"
        message = f"cannot read this as safetensors: {failure}"
        raise error(Code.FILE, message, Span(str(path)), remedy) from None
