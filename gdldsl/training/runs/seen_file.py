"""`seen.npz`: what a run's first model was trained on, and the runs that it started from."""

import io
import json
from collections.abc import Sequence

import numpy as np

from gdldsl.blueprint.model import Blueprint
from gdldsl.check.orbits.seen import VERSION, Seen
from gdldsl.data.formats.npz.archive import write_arrays


def packed_seen(lineage: Sequence[Seen]) -> bytes:
    """`about` is JSON with an entry for each run, and `N/...` has the hashes of entry N."""
    entries = [
        {"name": s.name, "blueprint": s.blueprint and s.blueprint.to_json(), "values": s.values}
        for s in lineage
    ]
    about = json.dumps({"version": VERSION, "runs": entries}).encode()
    arrays = {f"{n}/{key}": x for n, seen in enumerate(lineage) for key, x in seen.hashes.items()}
    file = io.BytesIO()
    write_arrays(file, {"about": np.frombuffer(about, np.uint8), **arrays})
    return file.getvalue()


def unpacked_seen(content: bytes, name: str) -> list[Seen]:
    """`name` is what the run itself is called now."""
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        arrays = dict(file)
    about, lineage = json.loads(arrays["about"].tobytes()), []
    for number, entry in enumerate(about["runs"]):
        if about["version"] != VERSION or not entry["blueprint"]:
            lineage.append(Seen(entry["name"] or name))
            continue
        prefix, values = f"{number}/", {k: tuple(own) for k, own in entry["values"].items()}
        hashes = {k.removeprefix(prefix): x for k, x in arrays.items() if k.startswith(prefix)}
        blueprint = Blueprint.from_json(entry["blueprint"])
        lineage.append(Seen(entry["name"] or name, blueprint, values, hashes))
    return lineage
