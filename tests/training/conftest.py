import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from gdldsl.cli.predict import predict
from gdldsl.cli.training import train


@pytest.fixture
def gdlc(tmp_path, monkeypatch):
    """Runs a command line in an empty folder. A GdlError comes through as it is."""
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(train)
    app.command()(predict)

    def run(line):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run


@pytest.fixture
def fit(gdlc, tmp_path):
    """Trains `spec` on `arrays` into `run`, and returns the content of metrics.json."""

    def fit(spec, arrays, options=""):
        (tmp_path / "spec.gdl").write_text(spec)
        np.savez(tmp_path / "data.npz", **arrays)
        gdlc(f"train spec.gdl --data data.npz --out run --device cpu {options}")
        return json.loads((tmp_path / "run/metrics.json").read_text())

    return fit
