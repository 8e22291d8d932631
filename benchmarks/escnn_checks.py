"""What the checker says of escnn's models, right and wrong. It needs escnn's environment."""

import argparse
from functools import partial

from escnn import gspaces
from escnn import nn as enn
from torch import Tensor, nn

from gdldsl.compiler import analyse_text
from gdldsl.verify import check_model

SPEC = """model Images {{
  domain pixels = grid({side}, {side})
  symmetry rotate(pixels)
  {mirror}
  input image: scalar[1] on pixels
  output y: scalar[4]
}}"""
SPACES = {
    "C4": partial(gspaces.rot2dOnR2, 4),
    "C8": partial(gspaces.rot2dOnR2, 8),
    "D4": partial(gspaces.flipRot2dOnR2, 4),
}
CASES = [("C4", 1, 28), ("D4", 1, 28), ("C8", 1, 28), ("C4", 2, 29), ("C4", 2, 28), ("D4", 2, 28)]


class Steerable(nn.Module):
    def __init__(self, group: str, stride: int) -> None:
        super().__init__()
        space = SPACES[group]()
        self.image = enn.FieldType(space, [space.trivial_repr])
        hidden = enn.FieldType(space, 2 * [space.regular_repr])
        self.lift = enn.R2Conv(self.image, hidden, 5, padding=2)
        self.norm, self.relu = enn.InnerBatchNorm(hidden), enn.ReLU(hidden)
        self.down = enn.R2Conv(hidden, hidden, 3, padding=1, stride=stride)
        self.pool, self.head = enn.GroupPooling(hidden), nn.Linear(2, 4)

    def forward(self, x: Tensor) -> Tensor:
        h = self.down(self.relu(self.norm(self.lift(self.image(x)))))
        return self.head(self.pool(h).tensor.mean((2, 3)))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(
        "| Group | Stride | Size | Worst error | Fails | First in | Warnings |\n" + "|---" * 7 + "|"
    )
    for group, stride, side in CASES:
        mirror = "symmetry mirror(pixels)" if group == "D4" else ""
        blueprint = analyse_text(SPEC.format(side=side, mirror=mirror))
        report = check_model(blueprint, partial(Steerable, group, stride), thorough=True)
        failures = ", ".join(dict.fromkeys(finding.property for finding in report.failures))
        places = ", ".join(f.submodule for f in report.failures if f.submodule)
        cells = [group, stride, side, f"{report.worst_error:.1e}", failures, places]
        print("|", " | ".join(map(str, [*cells, len(report.warnings)])), "|", flush=True)


if __name__ == "__main__":
    main()
