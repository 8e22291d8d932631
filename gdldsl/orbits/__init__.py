"""The orbits of a data set's samples, and what they say about a spec's symmetries."""

from gdldsl.orbits.check import check_data
from gdldsl.orbits.partition import find_orbits
from gdldsl.orbits.report import DataReport

__all__ = ["DataReport", "check_data", "find_orbits"]
