"""Builds LLVM text for this processor, keeps the machine code on disk, and links it in."""

import ctypes
import functools
import itertools
import json
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from gdldsl.kernels import cache
from gdldsl.kernels.cpu.assembly import Target

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_lock, _names = threading.Lock(), itertools.count()
_FEATURES = llvm.get_host_cpu_features()
_HOST = llvm.get_process_triple(), llvm.get_host_cpu_name(), _FEATURES.flatten()


class Compiled(NamedTuple):
    """`call` takes the bytes of an int64 array. The code lives as long as its `library`."""

    call: Callable[[bytes], None]
    facts: Any
    library: object


def host(itemsize: int) -> Target:
    if _FEATURES.get("avx512f"):
        return Target(itemsize, 64, 32)
    if _FEATURES.get("avx"):
        return Target(itemsize, 32, 16)
    return Target(itemsize, 16, 16 if "x86" in _HOST[0] else 32)


@functools.cache
def _machine() -> Any:
    triple, cpu, features = _HOST
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(
        cpu, features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@functools.cache
def _linker() -> Any:
    return llvm.create_lljit_compiler()


def machine_code(text: str, machine: Any) -> bytes:
    """The text is vectorized as it is, so few passes are left to run, and they are quick."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_object(module)


def compiled(description: object, write: Callable[[], tuple[str, Any]]) -> Compiled:
    """The function `kernel` of the text that `write` gives, with any facts about it as JSON.

    The `repr` of `description` must decide both.
    """

    def build() -> bytes:
        text, facts = write()
        return json.dumps(facts).encode() + b"\n" + machine_code(text, _machine())

    with _lock:
        facts, _, code = cache.kept((description, _HOST, llvmlite.__version__), build).partition(
            b"\n"
        )
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = builder.export_symbol("kernel").link(_linker(), f"gdlc{next(_names)}")
    call = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(library["kernel"])
    return Compiled(call, json.loads(facts), library)
