"""Which outputs are derivatives of which others, as forces are of an energy."""

from gdldsl.blueprint.derived import Derived as Derived
from gdldsl.blueprint.derived import derived_outputs as derived_outputs
