"""Which files of a folder belong to the run in it. Its user may keep others there."""

from pathlib import Path

from gdldsl.training.runs import run

# Importing `logs` for its names would load TensorBoard's writer.
LOGS = ("log.csv", "curves.png")
FOLDERS = (run.FOLDS, "tensorboard", "replacement")


def run_files(folder: Path) -> list[Path]:
    """With those that an unfinished run has yet to write. None if `folder` holds no run."""
    if run.read_manifest(folder) is None:
        return []
    names = [run.MANIFEST, run.SPEC, run.BLUEPRINT, run.MODULE, run.READING, run.SPLITS]
    names += [run.METRICS, run.WEIGHTS]
    below = [file for name in FOLDERS for file in folder.glob(f"{name}/**/*") if file.is_file()]
    return [*(folder / name for name in (*names, run.CHECKPOINT, *LOGS)), *below]
