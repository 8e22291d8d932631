"""Makes tests/fixtures/released/ from a checkout of commit ae3c428. It is never made from another.

    git worktree add /tmp/release ae3c428
    PYTHONPATH=/tmp/release python tests/released/make.py NEW_FOLDER

It and its two parts, `make_models.py` and `make_runs.py`, use that commit's internals.
"""

import sys
from pathlib import Path

from make_models import make_models, make_narrowed
from make_runs import make_runs

import gdldsl
from gdldsl.compiler import analyse_text

if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    make_models(Path(gdldsl.__file__).parents[1] / "specs", folder / "models")
    jets = folder / "models" / "jets"  # its stages are others today
    (jets / "blueprint.json").write_text(analyse_text((jets / "spec.gdl").read_text()).to_json())
    make_narrowed(Path(__file__).parents[2] / "specs" / "policy.gdl", folder / "policy")
    make_runs(folder / "archives")
