import itertools
import json

import numpy as np
import pytest

from gdldsl.cli import main
from gdldsl.studies.ablation import bound, timed
from tests.support import spec

PERIODIC = """domain line = space(1) symmetry translate(line, by=[3]) input x: point(line)
output above: category(2) = local(x, width=8, depth=1) train { learning_rate = 0.05 }"""


@pytest.fixture
def ablate(tmp_path, monkeypatch, capsys):
    """Each step takes 10 ms by this clock, so the results depend on no machine's speed."""
    ticks = itertools.count()
    monkeypatch.setattr(timed, "clock", lambda device: next(ticks) / 100)
    monkeypatch.setattr(bound, "DRAWS", 60)
    monkeypatch.setattr(bound, "FITTING_STEPS", 10)
    monkeypatch.chdir(tmp_path)
    for name, low, high in (("near", -15, 15), ("far", 100, 400)):
        x = np.random.default_rng(0).uniform(low, high, (400, 1))
        np.savez(name, x=x, above=(x[:, 0] % 3 > 1).astype(int))

    def run(arguments, body=PERIODIC):
        (tmp_path / "m.gdl").write_text(spec(body))
        monkeypatch.setattr("sys.argv", ["gdlc", "ablate", "m.gdl", *arguments.split()])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run


def test_only_the_model_works_far_from_its_data(ablate, tmp_path):
    code, out, _ = ablate("--data near.npz --test far.npz --seconds 0.595 --seeds 1 --sizes 300")
    found = json.loads((tmp_path / "ablations/m/ablation.json").read_text())
    accuracy = {run["variant"]: run["test"]["above"]["accuracy"] for run in found["runs"]}
    assert code == 0 and accuracy.pop("model") > 0.93 and max(accuracy.values()) < 0.75
    assert [run["steps"] for run in found["runs"]] == [60] * 4
    vacuous = [each["bound"]["vacuous"] for each in found["certificates"].values()]
    assert vacuous == [False, True, True, True] and out.count("(vacuous)") == 3
    assert "a sample of 16 moves" in out
    assert (tmp_path / "ablations/m/curves.png").read_bytes().startswith(b"\x89PNG")


def test_numbers_on_sets_get_curves_and_no_bound(ablate):
    x = np.random.default_rng(0).normal(size=(100, 3))
    np.savez("sets", x=x.ravel(), y=x.sum(1), items_batch=np.arange(300) // 3)
    body = "domain items = set() input x: scalar on items output y: scalar"
    code, out, _ = ablate("--data sets.npz --seconds 0.03 --seeds 2 --json", body)
    found = json.loads(out)
    runs = {(run["variant"], run["size"], run["seed"]) for run in found["runs"]}
    assert (code, len(runs), found["certificates"]) == (0, 4 * 2 * 2, {})
    assert "each element's place in `items`" in found["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--sizes 9999", "samples to train on, not 9,999"),
        ("--sizes many", "not a list of whole numbers"),
        ("--seconds 0", "`--seconds` is 0"),
        ("--seconds nan", "`--seconds` is nan"),
        ("--test none.npz", "cannot read"),
        ("-o near.npz", "cannot write"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(ablate, arguments, message):
    code, _, err = ablate(f"--data near.npz {arguments}")
    assert code == 2 and message in err and "[1/" not in err
