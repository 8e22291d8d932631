"""Tools for writing specs: the formatter, the starters and the language server."""
