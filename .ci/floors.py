"""Prints the lowest version that pyproject.toml allows of each package, as `name==version`."""

import re
import sys
import tomllib
from pathlib import Path

settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
project = settings["project"]
extras = project["optional-dependencies"]
tools = [*extras.pop("dev"), *extras.pop("benchmarks")]
needed = [*settings["build-system"]["requires"], *project["dependencies"]]
needed += [each for extra in extras.values() for each in extra if not each.startswith("gdldsl[")]

if open_ended := [each for each in needed if not re.fullmatch(r"[\w-]+>=[\d.]+", each)]:
    sys.exit(f"pyproject.toml: write {', '.join(open_ended)} as `name>=version`")
print("\n".join(each.replace(">=", "==") for each in [*needed, *tools] if ">=" in each))
