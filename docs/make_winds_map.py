"""Draws the gallery's map of the winds, and scores them beside each cell's mean.

python docs/make_winds_map.py RUN mpi_wind.npz docs/gallery/winds.png
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import gdldsl

TRAINING, TEST = slice(0, 8), slice(9, 12)
ARROWS = np.s_[3::6, ::6]

run, path, picture = sys.argv[1:]
data = np.load(path)
truth = np.stack([data["vas"], data["uas"]], 1)
predicted = gdldsl.open_run(run).predict(path)["wind"].numpy()

areas = np.polynomial.legendre.leggauss(len(data["lat"]))[1]
for name, answer in (("model", predicted[TEST]), ("each cell's mean", truth[TRAINING].mean(0))):
    by_row = np.square(answer - truth[TEST]).mean((0, 1, 3))
    weighted, alike = np.average(by_row, weights=areas) ** 0.5, by_row.mean() ** 0.5
    print(f"{name}: RMSE {weighted:.3f} by area, {alike:.3f} with all cells alike")

figure, panels = plt.subplots(2, figsize=(7, 6.4), sharex=True, layout="constrained")
east, north = np.meshgrid(data["lon"], data["lat"])
titles = "December 2005 in MPI-ESM-LR", "Predicted from that month's temperature"
for panel, (v, u), title in zip(panels, (truth[-1], predicted[-1]), titles, strict=True):
    speed = panel.pcolormesh(east, north, np.hypot(u, v), cmap="YlGnBu", vmin=0, vmax=12)
    panel.quiver(east[ARROWS], north[ARROWS], u[ARROWS], v[ARROWS], scale=280, width=0.0022)
    panel.set(title=title, ylabel="degrees north", yticks=range(-60, 61, 30), aspect=1)
panels[1].set(xlabel="degrees east", xticks=range(0, 360, 60))
figure.colorbar(speed, ax=panels, label="wind speed, m/s", shrink=0.6)
figure.savefig(picture, dpi=100)
Image.open(picture).convert("RGB").quantize(64).save(picture, optimize=True)
