"""Options of the commands that read data and write files."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    Path, typer.Option(help="A data file, a folder of graphs, or a folder of NPZ shards.")
]
Device = Annotated[
    str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: CUDA if present.")
]
Effort = Annotated[
    float,
    typer.Option(min=0.01, max=1e6, help="Multiplies the work that each step of the check may do."),
]
Overwrite = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace a file that this command did not write."),
]


def weight_files(weights: Path | None) -> list[Path]:
    """The inputs that `--weights` stands for."""
    if weights is None:
        return []
    from gdldsl.training.runs.run import run_files

    return [weights, *run_files(weights if weights.is_dir() else weights.parent)]
