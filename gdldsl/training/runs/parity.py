"""The parity plot: each output's results on the test frames, against their targets."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gdldsl.training.checkpoint import State
from gdldsl.training.runs.pictures import save_picture
from gdldsl.training.runs.run import PARITY

COLUMNS = 3
COLOURS = ("C0", "C1", "C2", "C3", "C4", "C5", "C6", "C8", "C9")  # for the commonest types
OF_OTHERS = "C7"


def draw_parity(folder: Path, folds: Sequence[Mapping[str, State]]) -> None:
    """`folds` has the `FrameErrors.parity` of each."""
    names = list(dict.fromkeys(name for fold in folds for name in fold))
    counts = Counter(each for fold in folds for own in fold.values() for each in own["types"])
    colours = dict(zip((name for name, _ in counts.most_common()), COLOURS, strict=False))
    rows, columns = -(-len(names) // COLUMNS), min(len(names), COLUMNS)
    figure = Figure((4 * columns, 4 * rows + 0.4), layout="constrained")
    for place, name in enumerate(names, 1):
        parts = [fold[name] for fold in folds if name in fold]
        points = np.hstack([part["points"].numpy() for part in parts])
        shades = [colours.get(each, OF_OTHERS) for part in parts for each in part["types"]]
        axes = figure.add_subplot(rows, columns, place, xlabel="test target", ylabel="prediction")
        axes.plot(*[[points.min(), points.max()]] * 2, color="black", linewidth=0.5)
        axes.scatter(points[0], points[1], s=8, c=shades, alpha=0.6, linewidths=0, zorder=3)
        remark = " per atom, less a fit by species" if parts[0]["is_per_atom"] else ""
        axes.set_title(name + remark, fontsize="medium")
        axes.locator_params(nbins=5)
        axes.grid(alpha=0.3)
    if len(counts) > 1:
        keys = [*colours.items(), ("others", OF_OTHERS)][: len(counts)]
        marks = [Line2D([], [], color=colour, marker="o", linestyle="") for _, colour in keys]
        legend = figure.legend(
            marks,
            ["type"] * len(keys),
            loc="outside lower center",
            ncols=2 * columns,
            frameon=False,
        )
        # As labels, a leading `_` would hide a name, and `$` would begin a formula.
        for text, (name, _) in zip(legend.get_texts(), keys, strict=True):
            text.set(text=name[:24], parse_math=False)
    save_picture(figure, folder / PARITY)
