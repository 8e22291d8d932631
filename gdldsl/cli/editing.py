"""`gdlc fmt`."""


def fmt() -> None:
    raise NotImplementedError


def lsp() -> None:
    raise NotImplementedError


def new() -> None:
    raise NotImplementedError
