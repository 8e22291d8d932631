"""From the options of a training to the processes that run it."""

import torch

from gdldsl.diagnostics import Code, Span, error
from gdldsl.training.devices import WITHOUT_FLOAT64, choose_device
from gdldsl.training.team import Team, launched

# The names that a run stores, by the ways in which people write them.
PRECISIONS = {
    **dict.fromkeys(["32", "32-true", "float32"], "32-true"),
    **dict.fromkeys(["64", "64-true", "float64"], "64-true"),
    **dict.fromkeys(["bf16", "bf16-mixed", "bfloat16"], "bf16-mixed"),
    "tf32": "tf32",
}


def assemble(
    device: str | None = None, devices: int | str | None = None, precision: int | str = 32
) -> Team:
    """Starts the processes that `devices` asks for, or joins those of torchrun or SLURM."""
    if (mode := PRECISIONS.get(str(precision).lower())) is None:
        message = f"`{precision}` is not a precision to train in"
        remedy = "choose 32, 64, tf32 or bf16, which has the range that float16 lacks"
        raise error(Code.ARGUMENT, message, Span("--precision"), remedy)
    chosen = choose_device(device)
    if chosen.type in WITHOUT_FLOAT64 and mode == "64-true":
        raise error(Code.ARGUMENT, "MPS has no float64", Span("--precision"), "use `--device cpu`")
    if chosen.type == "cuda" and mode == "bf16-mixed" and not torch.cuda.is_bf16_supported():
        raise error(Code.ARGUMENT, "this GPU has no bfloat16", Span("--precision"), "choose 32")
    if devices in (None, 1, "1") and launched()[0] == 1:
        return Team(chosen, mode)  # spares importing Fabric, and with it torch's compiler
    from gdldsl.training.fabric import FabricTeam

    return FabricTeam(chosen, devices, mode)
