"""Generated modules, and the runtime's definitions as they have them, with or without kernels."""

import os
import sys
from functools import cache
from unittest import mock

from gdldsl.codegen import linker
from gdldsl.loading import model_class


def class_of(code, name, kernels):
    """The class `name` of a module that is imported with GDLC_KERNELS set or not."""
    with mock.patch.dict(os.environ, GDLC_KERNELS=str(int(kernels))):
        return model_class(f"{code}\n# {kernels=}\n", name)


@cache
def linked(*names, kernels=True):
    """A module that holds `names` and all that they need."""
    definitions, imports = linker.link(names)
    code = "\n\n".join([linker.import_lines(imports), *definitions.values(), "class Marker: ..."])
    return sys.modules[class_of(code, "Marker", kernels).__module__]
