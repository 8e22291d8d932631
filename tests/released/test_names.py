"""The Python names that the released docs show."""

import pkgutil

import pytest

DOCUMENTED = {
    "gdldsl": "GdlError Run assert_symmetric calculator compile load open_run symmetrize train",
    "gdldsl.compiler": "compile_file model_of",
    "gdldsl.export": "export_run",
    "gdldsl.verify": "check_model save_counterexample",
}


@pytest.mark.parametrize("module", DOCUMENTED)
def test_a_documented_name_is_where_it_was(module):
    for name in DOCUMENTED[module].split():
        assert callable(pkgutil.resolve_name(f"{module}:{name}"))
