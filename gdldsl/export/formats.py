"""Writes a program in each format, and runs what was written as a user without gdlc would."""

import io
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.export import ExportedProgram

from gdldsl.blueprint.model import Blueprint
from gdldsl.export.onnx_files import onnx_decompositions, read_onnx, write_onnx

Runner = Callable[[Mapping[str, Any]], dict[str, Tensor]]


class Format(NamedTuple):
    """`decompositions` gives other operations for those that the format lacks."""

    write: Callable[[ExportedProgram, Blueprint], bytes]
    read: Callable[[bytes], Runner]
    decompositions: Callable[[], Mapping[Any, Callable[..., Any]]] = dict


def _write_pt2(program: ExportedProgram, _: Blueprint) -> bytes:
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


def _read_pt2(content: bytes) -> Runner:
    module = torch.export.load(io.BytesIO(content)).module()
    return lambda given: module(**given)


FORMATS = {
    "pt2": Format(_write_pt2, _read_pt2),
    "onnx": Format(write_onnx, read_onnx, onnx_decompositions),
}
