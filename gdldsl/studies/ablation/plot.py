"""The curves of an ablation."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from gdldsl.studies.ablation.results import PARTS, VARIANTS, Ablation

# Colours that stay apart under colour blindness, and a marker and a dash for each.
STYLES = (("#0072B2", "o-"), ("#777777", "s:"), ("#E69F00", "^--"), ("#009E73", "D-."))


def curves(ablation: Ablation) -> bytes:
    """A PNG with a row for each output. Bars reach from the lowest seed to the highest."""
    figures, sizes = ablation.figures, ablation.sizes
    figure = Figure(figsize=(9, 0.8 + 2.8 * len(figures)), layout="constrained")
    panels = figure.subplots(len(figures), len(PARTS), sharey="row", squeeze=False)
    for row, (output, metric) in zip(panels, figures.items(), strict=True):
        for axes, (part, title) in zip(row, PARTS.items(), strict=True):
            for place, (variant, (colour, style)) in enumerate(zip(VARIANTS, STYLES, strict=True)):
                values = [ablation.values(variant, n, part, output) or [np.nan] for n in sizes]
                mean, low, high = (np.array(list(map(f, values))) for f in (np.mean, min, max))
                bars = np.abs([mean - low, high - mean])
                beside = np.array(sizes) * 1.02 ** (place - 1.5)  # so that none hides another
                axes.errorbar(beside, mean, bars, fmt=style, color=colour, label=variant, ms=5)
            axes.set(xscale="log", xlabel="training samples", title=title)
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes.xaxis.set_minor_locator(NullLocator())
            axes.grid(alpha=0.3)
        row[0].set_ylabel(f"{metric} of {output}")
        if metric == "accuracy":
            row[0].yaxis.set_major_formatter(PercentFormatter(1))
        else:
            row[0].set_ylim(bottom=0)
    figure.suptitle(f"{ablation.model}, {ablation.seconds:g} s of training each")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside right center")
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=90)
    return image.getvalue()
