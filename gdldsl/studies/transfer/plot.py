"""A report's errors and bounds as a picture."""

import io
import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from gdldsl.diagnostics import Code, Span, error
from gdldsl.files import Writer, marked
from gdldsl.studies.transfer.report import Row, TransferReport

FORMATS = ("png", "svg", "pdf")
COLOURS = {
    "model": "#0072b2",
    "filter": "#d55e00",
    "control": "#000000",
    "laplacian": "#009e73",
    "consistency": "#cc79a7",
}
PANELS_IN_A_ROW = 3
CREATOR = "gdlc transfer --plot"  # each format stores it as plain text
PLOT = marked("a plot of `gdlc transfer`", CREATOR.encode())


def check_plot_path(path: Path, writer: Writer) -> None:
    if path.suffix[1:].lower() not in FORMATS:
        remedy = "end its name in `.png`, `.svg` or `.pdf`"
        raise error(Code.ARGUMENT, "this is no name for a plot", Span(str(path)), remedy)
    writer.check(path, PLOT)


def write_plot(report: TransferReport, path: Path, writer: Writer) -> None:
    panels = [
        (change or study.title, [row for row in study.rows if row.get("change") == change])
        for study in report.studies
        for change in dict.fromkeys(row.get("change") for row in study.rows)
    ]
    columns = min(len(panels), PANELS_IN_A_ROW)
    lines = -(-len(panels) // columns)
    figure = Figure((2 + 4 * columns, 0.4 + 3.8 * lines), layout="constrained")
    legend: dict[object, Line2D] = {}
    for place, (title, rows) in enumerate(panels, 1):
        axes = figure.add_subplot(lines, columns, place)
        _draw(axes, rows)
        axes.set_title(textwrap.fill(str(title), 40), fontsize="medium")
        legend |= {line.get_label(): line for line in axes.lines}
    figure.legend(handles=list(legend.values()), loc="outside right lower", frameon=False)
    figure.suptitle(report.heading, parse_math=False)
    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=130, metadata={"Creator": CREATOR})
    writer.write(path, picture.getvalue(), PLOT)


def _draw(axes: Axes, rows: list[Row]) -> None:
    across = "nodes" if "nodes" in rows[0] else "share"
    for name, colour in COLOURS.items():
        for kind, style in (("error", "o-"), ("bound", "--")):
            column = f"{name}_{kind}"
            # A logarithmic axis has no place for 0, nor rounding any interest.
            shown = [(r[across], r[column]) for r in rows if float(r.get(column, 0)) > 1e-13]
            if shown:
                label = f"{name} {kind}"
                axes.plot(*zip(*shown, strict=True), style, color=colour, label=label, markersize=4)
    ticks = [float(row[across]) for row in rows]
    axes.set(xscale="log", yscale="log", ylabel="error")
    axes.set_xlabel("nodes" if across == "nodes" else "share changed")
    axes.set_xticks(ticks, [f"{t:,.0f}" if across == "nodes" else f"{t:.0%}" for t in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(alpha=0.25)
