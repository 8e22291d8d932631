"""Builds each Triton kernel that the examples use for a GPU, and needs none.

It shows the time to build, and the registers and spills of each thread. It says nothing of speed.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import torch
import triton

from benchmarks.checkout import SPECS
from benchmarks.report import print_table
from gdldsl.check.harness.model_under_test import ModelUnderTest
from gdldsl.check.samples import draws
from gdldsl.check.samples.sizes import sized_blueprints
from gdldsl.compiler import compile_file
from gdldsl.kernels.cpu import launch as on_cpu
from gdldsl.kernels.cuda.launch import kernel_of
from gdldsl.kernels.programs.reference import evaluate


def programs_of(path):
    """Those that a training step launches in float32: forward, and each derivative."""
    compiled, programs = compile_file(path), {}

    def launch(program, operands, rows):
        programs[program.operands, program.results, program.nodes] = program
        return list(evaluate(program, operands, rows))

    torch.manual_seed(0)
    batch = draws.draw_batch(sized_blueprints(compiled.blueprint, {})[0], draws.ORDINARY, 2)
    model = ModelUnderTest(compiled.blueprint, compiled.model_class()(), dtype=torch.float32)
    with mock.patch.object(on_cpu, "launch", launch):
        sum(x.sin().sum() for x in model.differentiable(batch).values()).backward()
    return list(programs.values())


def processor_seconds():
    """With those of ptxas, which is another process."""
    return time.process_time() + os.times().children_user + os.times().children_system


def built(function, capability, folder):
    """Seconds, registers, bytes spilled, and bytes of shared memory."""
    start = processor_seconds()
    kernel = function.built_for(capability)
    seconds, cubin = processor_seconds() - start, Path(folder, "kernel.cubin")
    cubin.write_bytes(kernel.asm["cubin"])
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin]
    usage = re.search(r"REG:(\d+) STACK:(\d+)", subprocess.check_output(command, text=True))
    return seconds, *map(int, usage.groups()), kernel.metadata.shared


def row(path, capability, folder, known):
    """`known` has the figures of each kernel that an earlier spec has built."""
    programs, refused, texts = programs_of(path), 0, set()
    for program in programs:
        try:
            passes = kernel_of(program, 4).passes
        except ValueError as reason:
            print(f"{path.stem}: {len(program.nodes)} nodes: {reason}", file=sys.stderr)
            refused += 1
            continue
        for function in (function for each in passes for function in each.functions):
            if function.text not in known:
                known[function.text] = built(function, capability, folder)
            texts.add(function.text)
    if not texts:
        return [path.stem, len(programs), refused, 0, *[""] * 6]
    seconds, registers, spills, shared = zip(*map(known.get, texts), strict=True)
    times = f"{sum(seconds):.0f}", f"{max(seconds):.1f}"
    most = max(registers), sum(map(bool, spills)), max(spills), max(shared) // 1024
    return [path.stem, len(programs), refused, len(texts), *times, *most]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", type=Path, default=sorted(SPECS.glob("*.gdl")))
    parser.add_argument("--capability", type=int, default=90, help="90 for sm_90")
    args, known, rows = parser.parse_args(arguments), {}, []
    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = folder  # so that nothing is found built
        for path in args.specs:
            rows.append(list(map(str, row(path, args.capability, folder, known))))
            print(*rows[-1], file=sys.stderr)
    print(f"sm_{args.capability}, float32, Triton {triton.__version__}")
    titles = ["Spec", "Programs", "Too long to build", "Kernels", "Build, s", "Longest, s"]
    titles += ["Most registers", "Kernels that spill", "Most spilled, B", "Most shared, KiB"]
    print_table(titles, rows)


if __name__ == "__main__":
    main()
