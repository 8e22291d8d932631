"""Optional libraries, which the package's extras install."""

from importlib.util import find_spec

from gdldsl.diagnostics import Code, Span, error

MODULES = {
    "atoms": ("ase",),
    "lsp": ("pygls",),
    "molecules": ("rdkit",),
    "netcdf": ("xarray", "netCDF4"),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
}


def require_extra(extra: str, purpose: str, span: Span) -> None:
    """Raises GdlError unless `extra` is installed. `purpose` reads as in "`purpose` needs x"."""
    for module in MODULES[extra]:
        if find_spec(module) is None:
            remedy = f'in a clone of gdlc, run `pip install ".[{extra}]"`'
            raise error(Code.MISSING_EXTRA, f"{purpose} needs `{module}`", span, remedy)
