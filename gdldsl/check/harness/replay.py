"""Replays a failure that gdlc found, from `case.safetensors` in this folder.

    python replay.py [FILE.py:NAME]

`NAME()` builds the model. The exit code is 1 while the failure is there, and 0 once it is gone.
This needs only torch and the model.
"""

import importlib.util
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "C64": torch.complex64,
    "BOOL": torch.bool,
}


class Data(dict[str, Any]):
    """All arguments in one, for a `forward` that reads `data.x` or `data["x"]`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the data has no `{name}`, only {', '.join(self)}")
        return self[name]


class _Promotion(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        def wide(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(wide, value))
            if isinstance(value, Tensor) and value.dtype == torch.float32:
                return value.double()
            return torch.float64 if value is torch.float32 else value

        func = Tensor.double if func is Tensor.float else func
        return func(*wide(args), **{key: wide(value) for key, value in (kwargs or {}).items()})


@contextmanager
def promoted() -> Iterator[None]:
    """Gives float64 to code that asks for float32, or holds a tensor that `.double()` missed."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Promotion():
            yield
    finally:
        torch.set_default_dtype(default)


def in_order(result: Any, names: Sequence[str]) -> list[Any]:
    """What `forward` returned for each output."""
    if hasattr(result, "_asdict") and set(result._asdict()) == set(names):
        result = result._asdict()
    if isinstance(result, Mapping):
        return [result.get(name) for name in names]
    return list(result) if isinstance(result, tuple | list) else [result]


def run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_checked_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))  # as for a script, so that it finds its siblings
    spec.loader.exec_module(module)
    return module


def read(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Tensor]]]:
    """The description in a safetensors file, and its tensors `GROUP/NAME` by group."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    case = json.loads(header.pop("__metadata__")["case"])
    groups: dict[str, dict[str, Tensor]] = {}
    for key, entry in header.items():
        (group, name), (low, high) = key.split("/", 1), entry["data_offsets"]
        raw, dtype = bytearray(content[start + low : start + high]), DTYPES[entry["dtype"]]
        values = torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0, dtype=dtype)
        groups.setdefault(group, {})[name] = values.reshape(entry["shape"])
    return case, groups


def _fitting(module: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those that still fit, since a repair may have changed a layer."""
    own = module.state_dict()
    shapes = {key: v.shape for key, v in own.items() if not nn.parameter.is_lazy(v)}
    return {key: v for key, v in weights.items() if shapes.get(key, v.shape) == v.shape}


def load(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    with suppress(RuntimeError):  # fitted scalings take their shapes from what they load
        module.load_state_dict(weights, strict=False)
    if changed := {*module.load_state_dict(_fitting(module, weights), strict=False).missing_keys}:
        print(f"no saved weights fit {', '.join(sorted(changed))}")


def change_weights(module: nn.Module, weights: Mapping[str, Tensor], how: str) -> None:
    """Of a module in evaluation mode: "loaded", "retrained", "edited" or "swapped"."""
    if how == "loaded":
        load(module, weights)
    elif how == "retrained":
        load(module.train(), weights)
        module.eval()
    else:
        own, fitting = module.state_dict(keep_vars=True), _fitting(module, weights)
        for name in own.keys() & fitting.keys():
            if how == "edited":  # as an optimizer does
                own[name].detach().copy_(fitting[name])
            else:  # as `vector_to_parameters` does
                own[name].data = fitting[name].to(own[name].device, copy=True)


def replay(build: Callable[[], nn.Module], path: Path) -> bool:
    """Whether the model now passes the saved case."""
    case, saved = read(path)

    def model(weights: str) -> nn.Module:
        torch.manual_seed(case["seed"])
        module = build().double()
        load(module, saved.get(weights, {}))
        module.train(case["training"])
        for name, child in module.named_modules():
            child.training = case["modes"].get(name, child.training)
        return module

    def call(module: nn.Module, group: str, tensors: Mapping[str, Tensor] | None = None) -> Tensor:
        tensors = tensors or {name: values.clone() for name, values in saved[group].items()}
        arguments = {**tensors, **case["numbers"][group]}
        precision = promoted() if case["promoted"] else nullcontext()
        with torch.set_grad_enabled(case["gradients"]), precision:
            result = module(Data(arguments)) if case["packed"] else module(**arguments)
        values: Tensor = in_order(result, case["outputs"])[case["outputs"].index(case["output"])]
        return values.detach().where(~(values <= case["masked"]), 0.0) if case["masked"] else values

    print(case["title"])
    expected = None
    if "reference" in saved:
        # The move takes each entry of the result to a combination of a few others.
        move, reference = saved["move"], call(model("weights"), "reference").flatten()
        expected = (move["factors"] * reference[move["sources"]]).sum(0) + move["offsets"]

    module, tensors = model("earlier weights" if "earlier weights" in saved else "weights"), None
    if "earlier" in saved:
        earlier = {name: values.clone() for name, values in saved["earlier"].items()}
        call(module, "earlier", earlier)
        if case["in place"]:
            with torch.no_grad():
                tensors = {k: v.copy_(saved["input"][k]) for k, v in earlier.items()}
    if "earlier weights" in saved:
        change_weights(module, saved["weights"], case["change"])
    found = call(module, "input", tensors).detach()

    print(f"found {case['output']} = {found}")
    if found.numel() != torch.Size(case["shape"]).numel() or not found.isfinite().all():
        print(f"FAILS: it should be finite, with the shape {case['shape']}")
        return False
    if expected is None:
        print("holds")
        return True
    expected = expected.detach()
    gaps = (found.reshape(expected.shape) - expected).where(saved["move"]["compared"], 0.0)
    error = float(gaps.abs().max()) / max(case["scale"], float(found.abs().max()))
    holds: bool = error <= case["tolerance"]
    print(f"expected {expected}\n{'holds' if holds else 'FAILS'}: relative error {error:.1e}")
    return holds


def main() -> int:
    path = Path(__file__).with_name("case.safetensors")
    reference = sys.argv[1] if len(sys.argv) > 1 else read(path)[0]["module"]
    file, _, name = (reference or "").rpartition(":")
    source = Path(file) if len(sys.argv) > 1 else path.parent / file
    if not source.is_file():
        print("usage: replay.py FILE.py:NAME, where NAME() builds the model", file=sys.stderr)
        return 2
    return 0 if replay(getattr(run_file(source), name), path) else 1


if __name__ == "__main__":
    sys.exit(main())
