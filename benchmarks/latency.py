"""Small models on samples of a fixed size: one call, a batch, and a training step.

Each runs with its row-wise methods as kernels and as torch operations, beside a plain network of
2 x 256 on as many samples. Outputs and gradients must first agree with those of the plain module.
"""

import functools
from collections.abc import Callable
from statistics import median

import torch
from torch import Tensor, nn

from benchmarks.checkout import SPECS
from benchmarks.report import Figure, machine, parser_for, positive, print_table, publish
from benchmarks.timing import CPU, Step, interleaved_seconds, seconds
from gdldsl.check.samples.draws import ORDINARY, draw_batch
from gdldsl.compiler import Compiled, compile_file
from gdldsl.loading import model_class
from tests.kernels.support import class_of

MODELS = ("policy", "quadruped", "tictactoe", "poker", "deep_set", "chess")
_TURNS = 15
Inputs = dict[str, Tensor]


def variants(compiled: Compiled) -> dict[str, nn.Module]:
    """With the same weights: all kernels, all but those of row-wise methods, and none."""
    name, code = compiled.blueprint.name, compiled.code
    unmarked = code.replace("    @rowwise\n", "")
    models = {"fused": model_class(code, name)(), "torch": model_class(unmarked, name)()}
    models["plain"] = class_of(code, name, kernels=False)()
    for model in models.values():
        model.load_state_dict(models["plain"].state_dict())
    return models


def drawn(compiled: Compiled, samples: int) -> Inputs:
    batch = draw_batch(compiled.blueprint, ORDINARY, samples)
    fields = {name: x.float() if x.is_floating_point() else x for name, x in batch.fields.items()}
    return fields | {f"{name}_batch": owners for name, owners in batch.parents.items()}


def outputs_of(model: nn.Module, inputs: Inputs) -> list[Tensor]:
    result = model(**inputs)
    return list(result) if isinstance(result, tuple) else [result]


def gradients_of(model: nn.Module, inputs: Inputs) -> list[Tensor]:
    model.zero_grad()
    # A masked logit is the lowest float.
    torch.stack(
        [y.clamp(min=-99).square().mean() for y in outputs_of(model, inputs)]
    ).sum().backward()
    return [x.grad for x in model.parameters() if x.grad is not None]


def assert_agreement(models: dict[str, nn.Module], inputs: Inputs, learns: bool) -> None:
    work = gradients_of if learns else outputs_of
    for found, expected in zip(*(work(models[k], inputs) for k in ("fused", "plain")), strict=True):
        # By the norm, since rounding can take a single number across an activation's kink.
        error, size = (found - expected).norm(), expected.clamp(min=-99).norm()
        assert error <= (1e-3 if learns else 1e-4) * size + 1e-6, f"{error=} of {size=}"


def median_seconds(steps: dict[str, Step], budget: float) -> dict[str, float]:
    """Each is called several times in a row, as a control loop would, and they take turns."""

    def repeated(step: Step, count: int) -> None:
        for _ in range(count):
            step()

    counts = {}
    for name, step in steps.items():
        repeated(step, 2)
        counts[name] = max(1, round(budget / _TURNS / seconds(step, CPU)))
    bursts = {name: functools.partial(repeated, step, counts[name]) for name, step in steps.items()}
    return {k: median(x) / counts[k] for k, x in interleaved_seconds(bursts, _TURNS, CPU).items()}


def timed(
    compiled: Compiled, models: dict[str, nn.Module], samples: int, learns: bool
) -> list[float]:
    """The seconds with kernels, with torch operations, and of the plain network."""
    inputs = drawn(compiled, samples)
    network = nn.Sequential(
        nn.Linear(17, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 13)
    )
    rivals = {name: (models[name], inputs) for name in ("fused", "torch")}
    rivals["network"] = network, {"input": torch.randn(samples, 17)}
    steps: dict[str, Callable[[], object]] = {}
    for name, (model, given) in rivals.items():
        model.train(learns)
        call, step = (
            functools.partial(model, **given),
            functools.partial(gradients_of, model, given),
        )
        steps[name] = step if learns else call
    with torch.set_grad_enabled(learns):
        assert_agreement(models, inputs, learns)
        return list(median_seconds(steps, 0.15).values())


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names of example specs")
    parser.add_argument("--calls", type=positive, nargs="*", default=[1, 16, 256])
    parser.add_argument("--steps", type=positive, nargs="*", default=[32, 256])
    parser.add_argument("--threads", type=positive, default=1)
    args, rows, figures = parser.parse_args(), [], []
    if args.device != CPU:
        print("Latency is measured on the CPU alone.")
        return
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    for name in args.models:
        compiled = compile_file(SPECS / f"{name}.gdl")
        models = variants(compiled)
        for work, sizes in (("call", args.calls), ("training step", args.steps)):
            for samples in sizes:
                fused, unfused, network = times = timed(compiled, models, samples, work != "call")
                ratios = f"{unfused / fused:.1f}", f"{fused / network:.1f}"
                shown = (f"{each * 1e6:,.0f} us" for each in times)
                rows.append([name, work, str(samples), *shown, *ratios])
                if (work, samples) == ("call", 1):
                    figures.append(Figure(f"One call: {name}", fused, network, "2 x 256"))
    print(machine(CPU))
    header = ["Model", "Work", "Samples", "Fused", "Unfused", "2 x 256"]
    print_table([*header, "Times as fast as unfused", "Times the latency of 2 x 256"], rows)
    publish(figures, args.figures)


if __name__ == "__main__":
    main()
