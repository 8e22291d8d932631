"""Writing a figure into a run folder."""

import io
import warnings
from pathlib import Path

from matplotlib.figure import Figure

from gdldsl.files import write_whole


def save_picture(figure: Figure, path: Path) -> None:
    image = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
        figure.savefig(image, format="png")
    write_whole(path, image.getvalue())
