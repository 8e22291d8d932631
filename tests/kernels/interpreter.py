"""Runs the Triton kernels on the CPU, in a process that can also build them for a device.

`TRITON_INTERPRET=1` would have to be set before Triton is first imported, and would hold for good.
"""

import dataclasses
import functools
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

import triton.language as tl
from triton.runtime import interpreter

from gdldsl.kernels import running
from gdldsl.kernels.cuda import launch
from gdldsl.kernels.cuda.jit import Function
from gdldsl.kernels.gate import calls
from gdldsl.kernels.rowwise import methods


@functools.cache
def _interpreted(function):
    return interpreter.InterpretedFunction(function.python)


def _reduction(combine):
    return lambda x, axis=None: tl.reduce(x, axis, combine)


@contextmanager
def interpreted():
    builder = interpreter.interpreter_builder
    quicker = dataclasses.replace(builder.options, sanitize_overflow=False)
    # Each launch would swap the whole language anew, which takes longer than a small kernel.
    language = interpreter._patch_lang(_reduction)
    try:
        with (
            mock.patch.object(interpreter, "_patch_lang", lambda _: interpreter._LangPatchScope()),
            mock.patch.object(builder, "options", quicker),
            mock.patch.object(Function, "jitted", property(_interpreted)),
            # These two are kernels themselves, which only the variable would have interpreted.
            mock.patch.object(tl, "sum", _reduction(tl.standard._sum_combine)),
            mock.patch.object(tl, "max", _reduction(tl.standard._elementwise_max)),
            np.errstate(all="ignore"),  # lanes that are masked hold anything
        ):
            yield
    finally:
        language.restore()


@contextmanager
def without_the_gate():
    """The CPU has the back end of a CUDA device, and nothing stands in for a kernel that fails."""
    with (
        interpreted(),
        mock.patch.object(running, "_back_end", lambda _: launch),
        mock.patch.object(methods, "is_tying", lambda _: False),  # `tied` is for the CPU
    ):
        yield


@contextmanager
def behind_the_gate():
    """Kernels on the CPU must prove themselves, and none has yet."""
    with (
        mock.patch.object(calls, "DEVICES", {"cpu"}),
        mock.patch.object(calls, "is_needed", lambda: not torch.compiler.is_compiling()),
        mock.patch.object(calls, "_verdicts", {}),
    ):
        yield
