"""The command `gdlc`. Each command imports the heavy parts only once it needs them."""

import gc
import os
import sys


def main() -> None:
    # Importing makes many lasting objects and no garbage; collecting often would double its time.
    gc.set_threshold(500_000)
    # No plugin applies, and looking for one reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    from gdldsl.cli.app import app
    from gdldsl.diagnostics import GdlError

    try:
        app(prog_name="gdlc")
    except GdlError as failure:
        print(failure, file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # spares a last collection at exit
