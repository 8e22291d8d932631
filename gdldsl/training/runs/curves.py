"""The plot of a run's learning curves."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gdldsl.training.runs.logs import Row
from gdldsl.training.runs.pictures import save_picture
from gdldsl.training.runs.run import CURVES

COLUMNS = 3
DRAWN = ("/accuracy", "/iou", "/auc", "/mae", "/rmse")


def draw_curves(
    folder: Path, history: Sequence[Row], chosen: Sequence[int], noun: str, monitor: str | None
) -> None:
    """A panel for the loss and for each main metric. `chosen` has each finished fold's epoch."""
    logged = dict.fromkeys(name for row in history for name in row)
    names = ["loss", *(n for n in logged if n.endswith(DRAWN) or n == f"valid/{monitor}")]
    folds = sorted({int(row["fold"]) for row in history})
    columns = 2 if len(names) == 4 else min(len(names), COLUMNS)
    rows = math.ceil(len(names) / columns)
    figure = Figure((4 * columns, 3 * rows + 0.4), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(rows, columns, place, xlabel="epoch")
        for fold in folds:
            curve = {r["epoch"]: r[name] for r in history if r["fold"] == fold and name in r}
            colour, label = f"C{fold - 1}", f"{noun} {fold}" if len(folds) > 1 else None
            axes.plot(list(curve), list(curve.values()), color=colour, linewidth=1, label=label)
            for epoch in (epoch for epoch in chosen[fold - 1 : fold] if epoch in curve):
                axes.plot(epoch, curve[epoch], "o", color=colour, mec="black", zorder=3)
        values = [row[name] for row in history if name in row]
        if name.endswith(("loss", "/mae", "/rmse")) and 0 < 10 * min(values) < max(values):
            axes.set_yscale("log")
        title = (
            "training loss" if name == "loss" else "validation: {1}, {2}".format(*name.split("/"))
        )
        axes.set_title(title, fontsize="medium")
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    if chosen:
        figure.axes[0].plot([], "o", color="white", mec="black", label="chosen epoch")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=3 * columns, frameon=False)
    save_picture(figure, folder / CURVES)
