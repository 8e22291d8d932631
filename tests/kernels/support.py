"""The runtime's definitions as a generated module has them: copies, with or without kernels."""

import os
import sys
from functools import cache
from unittest import mock

from gdldsl.codegen import linker
from gdldsl.loading import model_class


@cache
def linked(*names, kernels=True):
    """A module that holds `names` and all that they need."""
    definitions, imports = linker.link(names)
    marker = f"class Marker:\n    kernels = {kernels}\n"
    code = "\n\n".join([linker.import_lines(imports), *definitions.values(), marker])
    with mock.patch.dict(os.environ, GDLC_KERNELS=str(int(kernels))):
        return sys.modules[model_class(code, "Marker").__module__]
